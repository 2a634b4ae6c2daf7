"""What a session's workflow makes of its arguments. This is workflow code."""

import json
from collections.abc import Sequence
from typing import Any, cast

from temporalio import workflow
from temporalio.common import RawValue, SearchAttributeKey

from threadline.edges.steps import messages as m

_SCHEDULED_BY = SearchAttributeKey.for_keyword("TemporalScheduledById")


def read_start(arguments: Sequence[RawValue]) -> tuple[m.Start | None, bool]:
    """The run's input, and whether threadline sent it. With None, the run waits for signals.

    Anyone else's argument is an agent's message or a graph's input, for one turn.
    """
    schedule = workflow.info().typed_search_attributes.get(_SCHEDULED_BY)
    if not arguments and not (schedule and workflow.patched("run-scheduled-without-input")):
        return None, False
    given = [workflow.payload_converter().from_payload(argument.payload) for argument in arguments] or [None]
    if isinstance(given[0], dict) and type(given[0].get("threadline")) is int:
        return cast(m.Start, given[0]), True
    signal = _first_signal(given[0] if len(given) == 1 else given, schedule)
    # A firing that stayed open after a failure would have its schedule skip all that follow.
    return m.Start(threadline=1, inbox=[signal], once=True, raises=schedule is not None), False


def _first_signal(given: Any, schedule: str | None) -> m.SignalFact:
    name, payload = "start", {"input": {} if given is None else given}
    if isinstance(given, str):
        name, payload = "message", {"text": given}
    try:
        text = json.dumps(payload | {"by": schedule and f"schedule {schedule}"})
    except TypeError:  # no program takes what isn't JSON
        raise unregistered_type() from None
    key = f"{m.CALLER}{workflow.info().original_execution_run_id}"
    return m.SignalFact(type="signal", name=name, text=text, key=key, at=workflow.time())


def unregistered_type() -> Exception:
    """Fails the task and not the workflow, as for any type that a worker lacks, so another worker can take it."""
    return RuntimeError(f"Workflow type {workflow.info().workflow_type} is not registered on this worker.")
