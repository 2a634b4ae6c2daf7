"""An exception, as the fault that is recorded."""

import traceback
from datetime import timedelta

from threadline.credentials import masked
from threadline.errors import DefinitionError, ModelFailure, ToolError, explain
from threadline.journal.records import Fault
from threadline.journal.values import clean, cut
from threadline.logic.programs.shape import Misfit


def fault_of(error: BaseException) -> Fault:
    try:
        return _read_fault(error)
    except Exception:  # the error's own methods have failed
        return Fault(type=type(error).__name__, message=clean(f"{type(error).__name__}, which can't be printed"))


def _read_fault(error: BaseException) -> Fault:
    # One that is raised again from a hosted call's record has only its text.
    if isinstance(error, ModelFailure) and isinstance(fault := vars(error).get("fault"), Fault):
        return fault
    if isinstance(error, Misfit | DefinitionError | ToolError):
        return Fault(type=type(error).__name__, message=cut(clean(masked(str(error))), 4000), remedy="none")
    delay = getattr(error, "next_retry_delay", None)  # Temporal's ApplicationError says whether to retry, and when
    stack = clean(masked("".join(traceback.format_exception(error, limit=-8))))
    return Fault(
        type=type(error).__name__,
        remedy="none" if getattr(error, "non_retryable", None) is True else "retry",
        retry_after=max(delay.total_seconds(), 0) if isinstance(delay, timedelta) else None,
        message=cut(clean(explain(error)), 4000),
        traceback=stack if len(stack) <= 4000 else f"…{stack[-3999:]}",
    )
