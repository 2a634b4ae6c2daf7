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
    given = [_read(argument) for argument in arguments] or [None]
    if isinstance(given[0], dict) and type(given[0].get("threadline")) is int:
        return cast(m.Start, given[0]), True
    # A firing that stayed open after a failure would have its schedule skip all that follow.
    return m.Start(threadline=1, inbox=[_first_signal(given, schedule)], once=True, raises=schedule is not None), False


def caller_of(start: m.Start) -> str | None:
    """The key of the signal whose turn's result the workflow returns."""
    keys = (fact["key"] for fact in start.get("inbox", []) if fact["type"] == "signal")
    return start.get("caller") or next((key for key in keys if key.startswith(m.CALLER)), None)


def _read(argument: RawValue) -> Any:
    try:
        return workflow.payload_converter().from_payload(argument.payload)
    except Exception:  # the workflow may be another worker's, so only `advance` can refuse it
        return argument


def _first_signal(given: list[Any], schedule: str | None) -> m.SignalFact:
    key, first = f"{m.CALLER}{workflow.info().original_execution_run_id}", given[0]
    name, payload = "start", {"input": {} if first is None else first}
    if isinstance(first, str):
        name, payload = "message", {"text": first}
    signal = m.SignalFact(type="signal", name=name, text="", key=key, at=workflow.time())
    try:
        signal["text"] = json.dumps(payload | {"by": schedule and f"schedule {schedule}"})
    except TypeError:
        signal["misfit"] = "an argument that isn't JSON"
    if len(given) > 1:
        signal["misfit"] = f"{len(given)} arguments"
    elif isinstance(first, list | int | float):
        signal["misfit"] = "a list" if isinstance(first, list) else json.dumps(first)
    return signal


def unregistered_type() -> Exception:
    """Fails the task and not the workflow, as for any type that a worker lacks, so another worker can take it."""
    return RuntimeError(f"Workflow type {workflow.info().workflow_type} is not registered on this worker.")
