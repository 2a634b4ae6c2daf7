"""A hosted call's exception, recorded so that its framework can be given the same one when its code runs again."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from threadline.credentials import masked
from threadline.edges.steps.failures import fault_of
from threadline.journal.records import Fault
from threadline.journal.values import ATOMS, clean, cut, plain

_MAX_TEXT = 100_000
_PASSING_STATUSES = (408, 409, 425, 429)
_PASSING_NAMES = ("Connect", "Timeout", "Transport", "Network")


def as_fault(error: Exception, may_pass: bool, is_refusal: bool) -> Fault:
    def text(words: str) -> str:
        return cut(clean(masked(words)), _MAX_TEXT)

    classes = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__[:-2]]
    raised: dict[str, Any] = {"classes": classes, "text": "", "repr": "", "attributes": {}, "refusal": is_refusal}
    with suppress(Exception):  # the error's own methods may fail
        raised |= {"text": text(str(error)), "repr": text(repr(error))}
        simple = {name: item for name, item in vars(error).items() if type(item) in ATOMS}
        raised["attributes"] = {
            name: text(item) if isinstance(item, str) else plain(item) for name, item in simple.items()
        }
        if isinstance(error, ValidationError):
            found = error.errors(include_url=False, include_context=False)
            raised["invalid"] = {"title": error.title, "errors": plain(found)}
    fault = fault_of(error)
    return fault.model_copy(update={"raised": raised, "remedy": fault.remedy if may_pass else "none"})


def is_passing(error: BaseException) -> bool:
    """Whether a model's client has raised it for something that a later call may get past."""
    for cause in causes(error):
        status = getattr(cause, "status_code", None) or getattr(cause, "code", None)
        if isinstance(status, int):
            return status >= 500 or status in _PASSING_STATUSES
        if any(word in kind.__name__ for kind in type(cause).__mro__ for word in _PASSING_NAMES):
            return True
    return False


def causes(error: BaseException) -> Iterator[BaseException]:
    """It, and those that led to it."""
    found = [error]
    for item in found:
        yield item
        inner = [item.__cause__, item.__context__, *(item.exceptions if isinstance(item, BaseExceptionGroup) else ())]
        found += [other for other in inner if other is not None and not any(other is known for known in found)]


def again(raised: dict[str, Any]) -> Exception:
    """Of the nearest class that this process has. Nothing is imported, and no constructor runs."""
    if invalid := raised.get("invalid"):
        details = [
            InitErrorDetails(
                type=PydanticCustomError(item["type"], item["msg"]), loc=tuple(item["loc"]), input=item["input"]
            )
            for item in invalid["errors"]
        ]
        return ValidationError.from_exception_data(invalid["title"], details)
    for name in raised["classes"]:
        module, _, path = name.partition(":")
        with suppress(LookupError, AttributeError, TypeError):
            return _like(reduce(getattr, path.split("."), sys.modules[module]), raised)
    return _like(Exception, raised)


def _like(kind: Any, raised: dict[str, Any]) -> Exception:
    if not issubclass(kind, Exception):
        raise TypeError
    wording = {"__str__": lambda _: raised["text"], "__repr__": lambda _: raised["repr"], "__module__": kind.__module__}
    made: Any = type(kind.__name__, (kind,), wording)
    error: Exception = made.__new__(made)
    error.args = (raised["text"],)
    vars(error).update(raised["attributes"])
    return error
