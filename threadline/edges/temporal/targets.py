"""A call's arguments as Temporal's payloads, and what comes back as an attempt's end."""

import dataclasses
import threading
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, DefaultPayloadConverter, PayloadConverter

from threadline.credentials import masked
from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.runner import Prepared
from threadline.edges.store.cipher import SETTING
from threadline.errors import ToolError
from threadline.journal import entries as e, tags
from threadline.journal.ids import split_attempt_id
from threadline.journal.records import Fault
from threadline.journal.values import clean
from threadline.logic.engine.draft import Code, Stop, user_code
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.places import NO_TIMEOUT, Target, place_of
from threadline.logic.step import Step
from threadline.logic.typed.exact import identical
from threadline.logic.typed.outside import as_it_is, own_json

_MAX_ARGUMENT_BYTES = 256 * 1024  # history holds them twice, and a workflow task may have 4 MB
_SHORTEST = 0.001  # seconds. Temporal takes 0 for "not set".
_QUIET = threading.Lock()  # the filters of warnings are the whole process's


class Targets:
    def __init__(self, converter: DataConverter) -> None:
        self._converter = converter

    @cached_property
    def _converters(self) -> list[PayloadConverter]:
        """Those that the other worker may have: the application's own, or else either of the SDK's."""
        if self._converter.payload_converter_class is not DefaultPayloadConverter:
            return [self._converter.payload_converter]
        from temporalio.contrib.pydantic import PydanticPayloadConverter

        return [self._converter.payload_converter, PydanticPayloadConverter()]

    def divert(self, code: Code, prepared: Prepared) -> Prepared | m.StepResult:
        """An attempt as it is, or else the call that the workflow is to make for it, or why it can't be made."""
        entry, step = prepared.entry, code.state.steps[prepared.entry.step]
        if not (callable(prepared.job) and step.traits.calls_tool):
            return prepared
        end: dict[str, Any]
        try:
            tool = code.tool(step)
            if place_of(tool)["calls"] != entry.calls:
                raise Stop(f'Tool "{step.name}" has become another kind of tool since this call was planned.')
            return {"call": self._call(code, step, tool.target, entry)} if tool.target else prepared
        except Stop as stop:
            end = {"fault": Fault(type="definition_changed", message=str(stop), remedy="deploy")}
        except ToolError as error:
            end = {"value": f"the tool did not run: {error}", "error": True}
        return dataclasses.replace(prepared, job=end, blocks=False)

    def _call(self, code: Code, step: Step, target: Target, entry: e.Attempted) -> m.Call:
        values, retry = code.arguments(step), code.tool(step).retry
        with user_code(f'Writing the arguments of "{step.name}" failed'):
            payloads = {name: self._payload(step, name, values[name], kind) for name, kind in target.parameters.items()}
        if unsent := [name for name, payload in payloads.items() if payload is None]:
            raise ToolError(f'its {target.kind} could read "{unsent[0]}" as another value than was given.')
        encoded = [payload.SerializeToString() for payload in payloads.values() if payload is not None]
        if (size := sum(map(len, encoded))) > _MAX_ARGUMENT_BYTES:
            raise ToolError(f"its arguments of {size} bytes are over the limit of {_MAX_ARGUMENT_BYTES}.")
        return m.Call(
            name=target.name,
            arguments=[b64encode(data).decode() for data in encoded],
            timeout=None if (target.kind, entry.timeout) == ("workflow", NO_TIMEOUT) else max(entry.timeout, _SHORTEST),
            heartbeat=target.heartbeat_timeout,
            tries=retry.attempts if entry.idempotent and code.tool(step).idempotent else 1,
            delay=max(retry.wait(1), _SHORTEST),
            max_delay=max(retry.wait(retry.attempts), _SHORTEST),
            activity_queue=entry.task_queue if target.kind == "activity" else None,
        )

    def _payload(self, step: Step, name: str, value: Any, kind: Any) -> Payload | None:
        """One that no converter reads as another value. One that can't read it at all runs nothing.

        A value's own JSON may not do: validators run again, secrets are masked, and a union may take another class.
        """
        found: list[tuple[list[bool], Payload]] = []
        with _QUIET, warnings.catch_warnings(action="ignore"):  # the default converter's, about pydantic's models
            for wording, writer in product(_wordings(step, name, value), reversed(self._converters)):
                with suppress(Exception):
                    payload: Payload = writer.to_payload(wording)
                    read = [_reads_back(reader, payload, kind, value) for reader in self._converters]
                    if all(read):
                        return payload
                    if any(read) and False not in read:
                        found.append((list(map(bool, read)), payload))
        return max(found, key=lambda item: item[0])[1] if found else None  # the default converter's, by choice

    def as_outcome(self, fact: m.Fact) -> m.Fact:
        """A call's end as entries, and any other fact as it is."""
        if fact["type"] != "outcome" or "returned" not in fact:
            return fact
        returned, text = fact["returned"], fact["text"]
        step, attempt = split_attempt_id(returned["attempt"])
        started, ended = (datetime.fromtimestamp(at, UTC) for at in (returned["started"], returned["at"]))
        ended_as: dict[str, Any] = {"step": step, "attempt": attempt, "started_at": started, "ended_at": ended}
        end: e.Finished | e.Faulted
        if "error" not in returned:
            end = e.Finished(**ended_as, value=self._value(text))
        elif returned["error"] == ToolError.__name__ and not returned.get("inner"):
            end = e.Finished(**ended_as, value=clean(masked(text)), error=True)
        else:
            end = e.Faulted(**ended_as, fault=_fault(returned, clean(masked(text))))
        return intake.outcome_fact(Outcome(end))

    def _value(self, text: str) -> Any:
        """The call has done its work, so a result that can't be read must not look like a failure."""
        with suppress(Exception):
            payload = Payload.FromString(b64decode(text))
            return own_json(self._converter.payload_converter.from_payload(payload)) if text else None
        return "the tool ran, and returned something that this worker's data converter can't read."


def _reads_back(reader: PayloadConverter, payload: Payload, kind: Any, value: Any) -> bool | None:
    """None if it can't be read."""
    try:
        again = reader.from_payload(payload, kind)
    except Exception:
        return None
    return bool(identical(again, value) or again == value)


def _wordings(step: Step, name: str, value: Any) -> Iterator[Any]:
    if not isinstance(value, bytes):
        with suppress(ValueError):
            yield as_it_is(value, unset=False)
    yield value
    exact = step.exact.get(name)
    yield exact[tags.VALUE] if exact and tags.tag_of(exact) == tags.GIVEN else (step.arguments or {}).get(name)


def _fault(returned: m.Returned, message: str) -> Fault:
    kind, is_activity = clean(returned["error"]), returned["calls"] == "activity"
    # Only an activity is known to have done nothing. A child may have got these from the last of several.
    if is_activity and "Unknown payload encoding binary/threadline-encrypted" in message:
        problem = f"Its worker can't decrypt the arguments. Give it {SETTING}, and `(await connect()).temporal`."
        return Fault(type=kind, message=problem, remedy="deploy")
    if is_activity and kind == "NotFoundError" and "is not registered on this worker" in message:
        return Fault(type=kind, message=message, remedy="deploy")
    final = returned.get("final") or is_activity  # Temporal has made its retries
    said = message if kind == "timeout" else f"{kind}: {message}"
    if returned.get("inner"):
        said = f"Part of the workflow failed: {said}"
    if "tries" in returned:
        said += f" (after {returned['tries']} tries)"
    return Fault(type=kind, message=said, remedy="none" if final else "retry")
