"""Ending a turn, or one mapped item, early. A conversation is left valid for the next turn."""

from collections.abc import Iterator

from threadline.journal import entries as e
from threadline.journal.records import Call, Fault
from threadline.journal.values import brief
from threadline.logic.engine.agent import plan_calls
from threadline.logic.engine.closing import cancelled_call, closing_messages
from threadline.logic.engine.draft import Draft
from threadline.logic.state import State
from threadline.logic.step import Step

_TOLD_RESULTS = 20


def cancel(draft: Draft, entry: e.Cancelled, scope: str = e.MAIN) -> None:
    state = draft.state
    if scope or state.undos or any(_may_need_undo(state, step) for step in state.unfinished.values()):
        abort(draft, e.Aborted(scope=scope, **entry.model_dump(exclude={"type"})))
    else:
        end_turn(draft, entry)


def end_attempt(draft: Draft, end: e.Finished | e.Faulted) -> None:
    """Record it, and at once stop what an `Abort` stops."""
    state, step = draft.state, draft.state.steps[end.step]
    draft.emit(end)
    if isinstance(end, e.Finished) and end.abort is not None:
        if state.kind == "agent":
            end_turn(draft, e.Cancelled(by=step.name, reason=end.abort or None))
        else:
            abort(draft, e.Aborted(scope=scope_of(state, step.frame), by=step.name, reason=end.abort or None))


def scope_of(state: State, frame: str) -> str:
    """What stops with a graph: the innermost mapped graph that it is, or is part of, or else the session's own."""
    owners = (around.owner for around in reversed(state.frames_around(frame)))
    return next(owner for owner in owners if not owner or state.steps[owner].planned.map)


def abort(draft: Draft, entry: e.Aborted) -> None:
    state = draft.state
    if state.frame(entry.scope).aborted:
        return
    inside = [step for step in state.under(entry.scope) if step.id in state.unfinished and not step.traits.background]
    kept = {step.id: step for step in inside if _is_seen_through(state, step)}
    frames = [state.frame(entry.scope), *(state.frames[step.id] for step in inside if step.id in state.frames)]
    waits = [step.ask for step in inside if step.ask] if entry.scope else list(state.waits.open)
    waits += [wait.ask.id for frame in frames for wait in frame.pauses if wait.ask and not wait.answer]
    spared = {step.ask for step in kept.values()}
    stop(draft, entry, [id for id in dict.fromkeys(waits) if id not in spared], [s for s in inside if s.id not in kept])
    doubts = [step for step in inside if step.id not in kept and _may_need_undo(state, step)]
    labels = ["/".join(filter(None, (step.place, step.name))) for step in doubts]
    draft.emit(entry.model_copy(update={"keeps": list(kept), "not_undone": labels}))


def _is_seen_through(state: State, step: Step) -> bool:
    """An undo, or a step that has one and may have taken effect: only its result says what there is to undo."""
    return step.traits.undoes or (_may_need_undo(state, step) and not step.gave_up)


def _may_need_undo(state: State, step: Step) -> bool:
    return bool(step.running or step.began) and state.has_undo(step)


def stop(draft: Draft, entry: e.Aborted | e.Cancelled, waits: list[str], steps: list[Step]) -> None:
    what = "item was aborted" if isinstance(entry, e.Aborted) and entry.scope else "session was cancelled"
    what = "turn was interrupted" if isinstance(entry, e.Cancelled) and entry.interrupted else what
    fault = Fault(type="cancelled", message=f"The {what}.", remedy="none")
    for id in waits:
        draft.emit(e.Decided(ask=id, verdict="withdraw", **entry.sender))
    for step in steps:
        if step.running:
            kept = draft.streamed.get(step.id, "") if isinstance(entry, e.Cancelled) and entry.interrupted else ""
            end = e.Faulted(
                step=step.id, attempt=step.attempts, started_at=step.running.since, ended_at=draft.now, fault=fault
            )
            draft.emit(end.model_copy(update={"kept": kept}) if kept.strip() else end)


def end_turn(draft: Draft, entry: e.Cancelled) -> None:
    state = draft.state
    if state.is_hosted and state.kind == "agent" and (closing := closing_messages(state)):
        draft.emit(e.Given(messages=closing))
    stop(draft, entry, list(state.waits.open), sorted(state.steps.values(), key=_innermost_first))
    if (thread := state.threads.get(e.MAIN)) and thread.messages and not state.is_hosted:
        plan_calls(draft, e.MAIN)
        for step in [state.steps[id] for id in thread.calls]:
            if not step.result:
                done = list(_results(state, step))[-_TOLD_RESULTS:] if entry.interrupted else []
                told = " ".join([cancelled_call(step), *done])
                draft.emit(e.Settled(step=step.id, cause="cancelled", value=told))
    draft.emit(entry)


def _innermost_first(step: Step) -> tuple[bool, int]:
    """A hosted call ends before the attempt that it is part of. The other steps keep their order."""
    return not step.traits.inline, -step.number if step.traits.inline else 0


def _results(state: State, step: Step) -> Iterator[str]:
    """What an agent that is a tool had done, so that the next turn doesn't have it done again."""
    if (thread := state.threads.get(step.id)) is None:
        return
    calls: dict[str | None, Call] = {}
    said = "It had called {} with {}, and got: {}"
    for message in thread.messages:
        calls |= {call.id: call for call in message.tool_calls}
        if call := calls.get(message.tool_call_id):
            yield said.format(call.name, brief(call.arguments, 500), brief(message.content, 500))
    for inner in (state.steps[id] for id in thread.calls):
        if inner.result:
            yield said.format(inner.name, brief(inner.arguments, 500), brief(inner.content(), 500))
        yield from _results(state, inner)
