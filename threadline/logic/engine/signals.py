"""Each signal's effect. One that can't be followed is recorded and ignored, and never wedges the session."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from threadline.errors import Refused, explain
from threadline.journal import entries as e
from threadline.journal.values import brief, clean
from threadline.logic import labels
from threadline.logic.engine import asks, cancel, edits, events, facts, mending, messages
from threadline.logic.engine.draft import Draft
from threadline.logic.state import State

Stamp = dict[str, Any]  # the fields of `Signalled`


def take(draft: Draft, signal: facts.Signal) -> str | None:
    """Returns the reason for a refusal that is for its sender to read, and not for the journal."""
    stamp: Stamp = {"signal": signal.id, "by": signal.sender, "sent_at": signal.at}
    if signal.name not in ("approve", "reject", "answer", "notify"):  # which may be for one item of thousands
        draft.unfitted.add(e.MAIN)
    try:
        if signal.lost:
            raise Refused(f"Part of the {brief(signal.name)} signal is gone: {signal.lost} Send it again.")
        payload = parse(signal)
        stamp = stamp_of(signal, payload)
        labels.require(draft.state.session, draft.state.labels, labels.checked(payload.labels))
        draft.streamed |= signal.streamed
        _, handle = SIGNALS[signal.name]
        handle(draft, payload, stamp)
    except Refused as refusal:
        told = None if signal.receipt is None else clean(str(refusal))
        if told and signal.name != "notify":  # whose sender, such as a webhook's handler, may not stay to read it
            return told
        # A malformed message must not use up its message id.
        stamp["signal"] = None if signal.id.startswith(("message:", e.EVENT_ID)) else signal.id
        draft.emit(
            e.Ignored(name=brief(signal.name), reason=clean(str(refusal)), payload=brief(signal.payload, 500), **stamp)
        )
        return told
    return None


def stamp_of(signal: facts.Signal, payload: facts.Payload) -> Stamp:
    return {
        "signal": signal.id,
        "by": payload.by or signal.sender,
        "sent_at": signal.at,
        "verified": payload.verified and bool(payload.by),
        "traceparent": payload.traceparent,
    }


def parse(signal: facts.Signal) -> facts.Payload:
    """Raises Refused for a signal that this release doesn't have, or whose payload doesn't fit it."""
    if signal.name not in SIGNALS:
        raise Refused(f"There is no such signal. The signals are: {', '.join(SIGNALS)}.")
    model, _ = SIGNALS[signal.name]
    try:
        return model.model_validate({} if signal.payload is None else signal.payload)
    except ValidationError as error:
        problem = explain(error) if isinstance(signal.payload, dict | None) else "it must be a JSON object"
        raise Refused(f"The {signal.name} signal is malformed: {problem}.") from None


def check(state: State, name: str) -> None:
    """Raise Refused if a session in this state can't take the signal. The client does this before sending."""
    session, said = state.session, f'Session "{state.session}"'
    at_work = state.active or bool(state.waits)
    if name == "message" and state.kind == "graph":
        raise Refused(f"{said} runs a graph, which takes no messages. Use: threadline start {session} {state.program}")
    if name == "start" and state.kind == "agent":
        raise Refused(f"{said} runs an agent. Talk to it with: threadline send {session} TEXT")
    if name == "start" and at_work:
        raise Refused(f"{said} hasn't finished. See what it needs with `threadline show {session}`, or cancel it.")
    if name == "edit" and state.busy:
        running = ", ".join(step.name for step in state.steps.values() if step.running)
        raise Refused(f"{said} can't be edited while a step runs ({running}). Wait until it rests, or cancel it.")
    if name == "cancel" and not (at_work or state.inbox or state.error):
        raise Refused(f"{said} has nothing to cancel.")
    if name == "cancel" and state.aborted:
        mend = f"Fix the one that failed and resume, or: threadline resume {session} --skip"
        way = mend if state.error else "Wait until it rests."
        raise Refused(f"{said} is being cancelled already, and its undos have to run first. {way}")
    if name == "resume" and not (state.error or state.status == "running" or _pauses(state) or _unanswered(state)):
        if state.asks:
            raise Refused(f"{said} waits for a decision on {asks.listed(state)}. See: threadline show {session}")
        raise Refused(f"{said} is {state.status}, and has nothing to resume.")


def _pauses(state: State) -> list[str]:
    return [ask.id for ask in state.asks.values() if ask.cause == "breakpoint"]


def _unanswered(state: State) -> bool:
    thread = state.threads.get(e.MAIN)
    if thread is None or state.active:
        return False
    if state.is_hosted and not state.cancelled:  # whose turn may well end at a tool's result
        return bool(thread.messages) and thread.messages[-1].role == "user" and state.hosting.is_changed(thread)
    return bool(thread.held or (thread.messages and thread.messages[-1].role != "assistant"))


def _breakpoints(draft: Draft, payload: facts.Breakpoints) -> e.BreakpointsSet:
    """Those that the payload names, and no others."""
    if (definition := draft.state.definition) is not None:
        known = [step.name for graph in (definition, *definition.graphs) for step in graph.steps]
        for agent in (definition, *definition.agents):
            known += ["model"] if agent.kind == "agent" and not agent.host else []
            known += [tool.name for tool in agent.tools]
        if unknown := [name for name in payload.pause_before + payload.pause_after if name not in known]:
            raise Refused(
                f'"{definition.name}" has no step "{unknown[0]}" to pause at. '
                f"Its steps are: {', '.join(dict.fromkeys(known))}."
            )
    return e.BreakpointsSet(before=payload.pause_before, after=payload.pause_after)


def _changed_breakpoints(draft: Draft, payload: facts.Breakpoints) -> list[e.BreakpointsSet]:
    """Naming a step replaces them all. Otherwise an empty list clears its own kind, and the rest stay."""
    current, wanted = draft.state.breakpoints, _breakpoints(draft, payload)
    if not (wanted.before or wanted.after):
        cleared = [kind for kind in ("before", "after") if f"pause_{kind}" in payload.model_fields_set]
        wanted = current.model_copy(update={kind: [] for kind in cleared})
    return [] if wanted == current else [wanted]


def _message(draft: Draft, payload: facts.MessagePayload, stamp: Stamp) -> None:
    check(draft.state, "message")
    pauses = _changed_breakpoints(draft, payload)
    draft.emit(messages.received(draft.state, payload, stamp))
    context = draft.state.values.get("context", {})
    if payload.context and context | payload.context != context:
        draft.emit(e.Changed(field="context", op="set", value=context | payload.context, writer="input"))
    draft.emit_all(pauses)


def _start(draft: Draft, payload: facts.StartPayload, stamp: Stamp) -> None:
    check(draft.state, "start")
    pauses = _breakpoints(draft, payload)
    changes = edits.input_changes(draft, payload.input, payload.exact)
    draft.emit_all([e.TurnStarted(**stamp), *changes])
    if pauses != draft.state.breakpoints:
        draft.emit(pauses)


def _approve(draft: Draft, payload: facts.ApprovePayload, stamp: Stamp) -> None:
    _decide(draft, payload, stamp, verdict="approve", arguments=payload.arguments)


def _reject(draft: Draft, payload: facts.DecisionPayload, stamp: Stamp) -> None:
    _decide(draft, payload, stamp, verdict="reject")


def _answer(draft: Draft, payload: facts.AnswerPayload, stamp: Stamp) -> None:
    _decide(draft, payload, stamp, verdict="answer", value=payload.value)


def _decide(draft: Draft, payload: facts.DecisionPayload, stamp: Stamp, **fields: Any) -> None:
    decision = e.Decided(ask=payload.ask, reason=payload.reason, roles=payload.roles, **fields, **stamp)
    asks.decide(draft, decision, payload)


def _notify(draft: Draft, payload: facts.NotifyPayload, stamp: Stamp) -> None:
    receipt = stamp["signal"] if payload.message_id is None else payload.id
    event = e.Notified(event=payload.event, value=payload.value, exact=payload.exact, receipt=receipt, **stamp)
    events.notify(draft, event)


def _edit(draft: Draft, payload: facts.EditPayload, stamp: Stamp) -> None:
    check(draft.state, "edit")
    draft.emit_all(edits.edit_changes(draft, e.Edited(**stamp), payload.set, payload.exact))


def _fork(draft: Draft, payload: facts.ForkPayload, stamp: Stamp) -> None:
    if not (draft.entries and isinstance(draft.entries[0], e.Forked)):
        raise Refused(f'Session "{draft.state.session}" exists already. A fork needs an id that is not in use.')
    pauses = _breakpoints(draft, payload)
    if payload.set:
        draft.emit_all(edits.edit_changes(draft, e.Edited(**stamp), payload.set, payload.exact))
    if pauses.before or pauses.after:
        draft.emit(pauses)
    was_stopped = draft.state.cancelled or (draft.state.senders.latest.blocked and not payload.set)
    if _unanswered(draft.state) and not was_stopped:
        draft.emit(e.TurnStarted())


def _resume(draft: Draft, payload: facts.ResumePayload, stamp: Stamp) -> None:
    check(draft.state, "resume")
    skipped, resumed = mending.to_skip(draft) if payload.skip else [], e.Resumed(skip=payload.skip, **stamp)
    draft.emit_all([resumed, *_changed_breakpoints(draft, payload)])
    for step in skipped:
        mending.skip(draft, step, resumed)
    for id in _pauses(draft.state):
        draft.emit(e.Decided(ask=id, verdict="approve", **resumed.sender))
    if _unanswered(draft.state):
        draft.emit(e.TurnStarted())


def _import(draft: Draft, payload: facts.ImportPayload, stamp: Stamp) -> None:
    state = draft.state
    if not (draft.entries and isinstance(draft.entries[0], e.Opened)):
        raise Refused(f'Session "{state.session}" exists already. An import needs an id that is not in use.')
    if not (state.definition and state.definition.host == payload.framework):
        raise Refused(f'This worker hosts no program of {brief(payload.framework)} named "{state.program}".')
    draft.emit_all([e.TurnStarted(**stamp), e.Saved(framework=payload.framework, value=payload.saved, imported=True)])
    if payload.context and state.kind == "agent":
        draft.emit(e.Changed(field="context", op="set", value=payload.context, writer="input"))


def _cancel(draft: Draft, payload: facts.CancelPayload, stamp: Stamp) -> None:
    check(draft.state, "cancel")
    cancel.cancel(draft, e.Cancelled(reason=payload.reason, **stamp))


SIGNALS: dict[str, tuple[type[facts.Payload], Callable[[Draft, Any, Stamp], None]]] = {
    "message": (facts.MessagePayload, _message),
    "start": (facts.StartPayload, _start),
    "approve": (facts.ApprovePayload, _approve),
    "reject": (facts.DecisionPayload, _reject),
    "answer": (facts.AnswerPayload, _answer),
    "notify": (facts.NotifyPayload, _notify),
    "edit": (facts.EditPayload, _edit),
    "fork": (facts.ForkPayload, _fork),
    "resume": (facts.ResumePayload, _resume),
    "import": (facts.ImportPayload, _import),
    "cancel": (facts.CancelPayload, _cancel),
}
