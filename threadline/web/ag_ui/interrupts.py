"""Asks as interrupts, and a front end's answers to them as decisions. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ag_ui import core as ag
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from threadline.errors import Refused, explain
from threadline.journal.records import OpenAsk
from threadline.logic.narrate import caller_of
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.web.ag_ui.chat import id_of


class Confirmation(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    approved: bool
    reason: str | None = Field(None, description="Why it is rejected.")


class CallApproval(Confirmation):
    edited_args: dict[str, Any] | None = Field(None, alias="editedArgs", description="They replace the call's, whole.")


@dataclass(frozen=True)
class Rights:
    """What the person in the chat may decide, and write."""

    roles: Sequence[str] = ()
    decides: bool = False  # the asks that name no role
    writes_history: bool = False


@dataclass(frozen=True)
class Decision:
    ask: OpenAsk
    verdict: Literal["approve", "reject", "answer"]
    arguments: dict[str, Any] | None = None
    reason: str | None = None
    value: Any = None


def interrupt_id(ask: OpenAsk) -> str:
    """With the seal, so that an answer to an earlier ask of the same id decides nothing."""
    return f"{ask.id}.{ask.seal}"


def is_interrupt(state: State, ask: OpenAsk, rights: Rights) -> bool:
    """Whether the person in the chat is to decide it. A client sends nothing more until it answers each interrupt."""
    is_operators = ask.kind == "unknown_outcome" or ask.cause in ("limit", "breakpoint")
    decides = rights.decides and not _is_for_staff(state, ask)
    is_allowed = ask.count == 1 and (not set(ask.roles).isdisjoint(rights.roles) if ask.roles else decides)
    return is_allowed and not is_operators and not ask.by_message


def _is_for_staff(state: State, ask: OpenAsk) -> bool:
    """A tool gives its question an approval to keep it from the customer."""
    step = state.steps.get(ask.step or "")
    return bool(step and step.planned.call_id is not None and step.question and step.question.approvers is not None)


def interrupt(state: State, ask: OpenAsk) -> ag.Interrupt:
    form, step = _form(state, ask), state.steps.get(ask.step or "")
    is_shown = step is not None and step.planned.call_id is not None and _is_in_chat(state, step)
    about = {"ask": ask.id, "tool": ask.tool, "arguments": ask.arguments, "place": ask.place}
    return ag.Interrupt(
        id=interrupt_id(ask),
        reason="input_required" if form is None else "tool_call" if form is CallApproval else "confirmation",
        message=ask.question,
        tool_call_id=id_of(ask.step) if is_shown else None,
        response_schema=form.model_json_schema() if form else None,
        expires_at=ask.deadline.isoformat() if ask.deadline else None,
        metadata={name: value for name, value in about.items() if value is not None},
    )


def _is_in_chat(state: State, call: Step) -> bool:
    return state.kind == "agent" and caller_of(call.planned) is None


def decision(state: State, ask: OpenAsk, entry: ag.ResumeEntry) -> Decision:
    """Raises Refused for a payload that doesn't plainly say one thing."""
    if entry.status == "cancelled":
        return Decision(ask, "reject")
    if (form := _form(state, ask)) is None:
        if "payload" not in entry.model_fields_set:
            raise Refused(f"Interrupt {entry.interrupt_id} is a question. Give the answer as `payload`.")
        return Decision(ask, "answer", value=entry.payload)
    try:
        given = form.model_validate({"approved": entry.payload} if isinstance(entry.payload, bool) else entry.payload)
    except ValidationError as error:
        raise Refused(
            f'Interrupt {entry.interrupt_id} takes a payload such as {{"approved": true}}: {explain(error)}.'
        ) from None
    if not given.approved:
        return Decision(ask, "reject", reason=given.reason)
    return Decision(ask, "approve", arguments=given.edited_args if isinstance(given, CallApproval) else None)


def _form(state: State, ask: OpenAsk) -> type[Confirmation] | None:
    """None for a question, whose answer is any JSON."""
    step = state.steps.get(ask.step or "")
    if ask.into or (step and step.question):
        return None
    if step and step.is_fixed:
        return Confirmation
    return CallApproval if step and step.planned.call_id is not None else Confirmation
