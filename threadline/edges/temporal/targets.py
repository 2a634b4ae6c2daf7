"""A call's arguments as Temporal's payloads, and what comes back as an attempt's end."""

import dataclasses
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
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


class Targets:
    def __init__(self, converter: DataConverter) -> None:
        self._converter = converter

    @cached_property
    def _payloads(self) -> PayloadConverter:
        """The application's own, or one that writes the default's JSON and knows more types."""
        if self._converter.payload_converter_class is not DefaultPayloadConverter:
            return self._converter.payload_converter
        from temporalio.contrib.pydantic import PydanticPayloadConverter

        return PydanticPayloadConverter()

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
            raise ToolError(f'its {target.kind} would read "{unsent[0]}" as another value than was given.')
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
        )

    def _payload(self, step: Step, name: str, value: Any, kind: Any) -> Payload | None:
        """One that reads back as the value. Its own JSON may not: validators run again, and secrets are masked."""
        for wording in _wordings(step, name, value):
            with suppress(Exception):
                again = self._payloads.from_payload(payload := self._payloads.to_payload(wording), kind)
                if identical(again, value) or again == value:
                    return payload
        return None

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
        elif returned["error"] == ToolError.__name__:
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


def _wordings(step: Step, name: str, value: Any) -> Iterator[Any]:
    if not isinstance(value, bytes):
        with suppress(ValueError):
            yield as_it_is(value, unset=False)
    yield value
    exact = step.exact.get(name)
    yield exact[tags.VALUE] if exact and tags.tag_of(exact) == tags.GIVEN else (step.arguments or {}).get(name)


def _fault(returned: m.Returned, message: str) -> Fault:
    kind = clean(returned["error"])
    if "Unknown payload encoding binary/threadline-encrypted" in message:
        problem = f"Its worker can't decrypt the arguments. Give it {SETTING}, and `(await connect()).temporal`."
        return Fault(type=kind, message=problem, remedy="deploy")
    if returned["calls"] == "activity" and kind == "NotFoundError" and "is not registered on this worker" in message:
        return Fault(type=kind, message=message, remedy="deploy")
    final = returned.get("final") or returned["calls"] == "activity"  # Temporal has made its retries
    said = message if kind == "timeout" else f"{kind}: {message}"
    return Fault(type=kind, message=said, remedy="none" if final else "retry")
