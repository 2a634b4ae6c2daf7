"""A message to an agent: taking it in, and what it does to the turn that is under way."""

from datetime import datetime
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import Message
from threadline.logic.chat_form import read_conversation
from threadline.logic.engine import asks, cancel, checks
from threadline.logic.engine.draft import Draft
from threadline.logic.engine.facts import MessagePayload
from threadline.logic.state import State
from threadline.logic.step import Step


def received(state: State, payload: MessagePayload, stamp: dict[str, Any]) -> e.Received:
    """Raises Refused."""
    if not payload.text.strip() and not payload.images:
        raise Refused("The message is empty.")
    if payload.if_busy == "steer" and state.is_hosted:
        raise Refused(f'Session "{state.session}" runs a hosted program, which can\'t be steered. Queue or interrupt.')
    history = read_conversation(payload.history)
    thread = state.threads[e.MAIN]
    if history and (thread.messages or thread.held or state.inbox or state.active):
        raise Refused(
            f'Session "{state.session}" has a conversation already, so it takes no `history`. '
            "Send the message alone, or choose another id."
        )
    return e.Received(
        message=Message(role="user", content=payload.text, images=payload.images),
        history=history,
        if_busy=payload.if_busy if state.active or state.inbox or state.waits or state.error else "queue",
        answers=_question(state, stamp["sent_at"]),
        **stamp,
    )


def _question(state: State, sent_at: datetime) -> str | None:
    """The oldest that was open when the message was sent. It stands in line behind an answer that may be blocked."""
    open = [a.id for a in state.asks.values() if a.by_message and a.asked_at <= sent_at <= (a.deadline or sent_at)]
    return min(open, key=state.is_answered, default=None)


def answer(draft: Draft) -> None:
    state = draft.state
    for queued in list(state.urgent.values()):
        if (ask := state.asks.get(queued.entry.answers or "")) and checks.clears(draft, queued):
            sent, text = queued.entry, queued.message.content
            draft.emit(e.Joined(message=queued.number, ask=ask.id))
            asks.act(draft, ask, e.Decided(ask=ask.id, verdict="answer", value=text, **sent.sender))


def interrupt(draft: Draft) -> None:
    state = draft.state
    if not (queued := state.first_urgent("interrupt")) or not (state.active or state.waits or state.error):
        return
    if not any(_is_seen_through(state, step) for step in state.unfinished.values()):
        sent, reason = queued.entry, "A new message interrupted it."
        cancel.end_turn(draft, e.Cancelled(reason=reason, interrupted=True, **sent.sender))


def _is_seen_through(state: State, step: Step) -> bool:
    """A tool that has begun. Cut off, it may have taken effect, and the next turn might well call it again."""
    if not step.traits.calls_tool or step.planned.guards or step.question or step.gave_up:
        return False
    if step.paused or (step.raised and step.fault):  # only its framework would take it up
        return False
    return bool(step.running) or (step.began and bool(step.ask or not state.halted))
