"""A hosted program's turn: one step after another runs its framework on, and its calls are steps inside those."""

from collections.abc import Sequence

from threadline.journal import deltas, entries as e
from threadline.journal.ids import split_attempt_id
from threadline.journal.kinds import INLINE_TRAITS
from threadline.journal.records import Fault
from threadline.logic.engine import faults, freshness, limits, steps
from threadline.logic.engine.closing import cancelled_call
from threadline.logic.engine.draft import Draft
from threadline.logic.engine.facts import CallEnded, Outcome, Reached
from threadline.logic.hosting import scope_of
from threadline.logic.state import State
from threadline.logic.step import TOGETHER, Step

_NAMED_NODES = 8


def proceed(draft: Draft) -> None:
    state, hosting = draft.state, draft.state.hosting
    if not state.active or any(step.traits.hosts for step in state.outer.values()):
        return
    if hosting.stopped and hosting.stopped.ends_turn:
        _end_turn(draft, hosting.stopped)
    elif (not hosting.waiting or any(_can_go_on(draft, id) for id in hosting.waiting)) and _allows(draft):
        nodes = [] if hosting.begins else hosting.next[:_NAMED_NODES]
        draft.plan("host", TOGETHER.join(nodes) or state.program)


def _allows(draft: Draft) -> bool:
    hosting = draft.state.hosting
    return _allow(draft, max(hosting.steps, hosting.model_calls))


def _can_go_on(draft: Draft, id: str) -> bool:
    step = draft.state.unfinished.get(id)
    return step is None or _is_due(draft, next_to_run(draft.state, step))


def next_to_run(state: State, step: Step) -> Step:
    """A read that has to run again before it, or else the call itself."""
    return next((read for read in freshness.guards(state, step) if not read.result), step)


def _is_due(draft: Draft, step: Step) -> bool:
    return steps.ready(draft.state, step) and not step.traits.pauses and (step.retry_at or draft.now) <= draft.now


def backs_off(draft: Draft, step: Step) -> bool:
    first = next_to_run(draft.state, step)
    return steps.ready(draft.state, first) and (first.retry_at or draft.now) > draft.now


def _end_turn(draft: Draft, stopped: e.Stopped) -> None:
    """Calls that the framework never came back to lapse. But only a person can say what a cut-off one did."""
    state = draft.state
    if any(ask.kind == "unknown_outcome" for ask in state.asks.values()):
        return
    for step in [step for step in state.outer.values() if step.traits.inline]:
        if step.ask:
            draft.emit(e.Decided(ask=step.ask, verdict="withdraw", reason="The turn has ended without it."))
        draft.emit(e.Settled(step=step.id, cause="cancelled", value=cancelled_call(step)))
    draft.emit(e.TurnEnded(output=stopped.output))


def plan_call(draft: Draft, reached: Reached) -> None:
    state, call, traits = draft.state, reached.call, INLINE_TRAITS[reached.kind]
    if state.hosted_call(call.key) or (traits.prompts and not _allows_model(draft)):
        return
    if (caller := split_attempt_id(reached.within)[0]) != reached.host:
        call = call.model_copy(update={"inside": caller})
    if call.instead_of and draft.hosted.tool(reached.name).idempotent:
        call = call.model_copy(update={"instead_of": None})
    if call.speaks and any(step.replies_to_user for step in state.under_way.values()):  # a stream has one reply
        call = call.model_copy(update={"speaks": False})
    if call.request and (delta := deltas.diff(state.hosting.requests.get(reached.agent or ""), call.request)):
        call = call.model_copy(update={"request": None, "delta": delta})
    call_id = (reached.call_id or f"s{state.step_count + 1}") if traits.calls_tool else None
    draft.plan(
        reached.kind, reached.name, agent=reached.agent, call_id=call_id, arguments=reached.arguments, inline=call
    )


def _allows_model(draft: Draft) -> bool:
    return _allow(draft, draft.state.hosting.model_calls)


def _allow(draft: Draft, steps: int) -> bool:
    return limits.allow(draft, steps, {None: draft.hosted.limits.steps or limits.GRAPH_STEPS})


def begin_call(draft: Draft, reached: Reached) -> None:
    state = draft.state
    call = state.hosted_call(reached.call.key)
    if not (reached.runs and call and _is_due(draft, step := next_to_run(state, call))):
        return
    tool = draft.tool(step) if step.traits.calls_tool else None
    if not _may_run_here(draft, call, reached):
        return
    if step.raised:
        faults.take_up_inner(draft, step)
    draft.emit(
        e.Attempted(
            step=step.id,
            attempt=step.attempts + 1,
            idempotent=tool.idempotent if tool else True,
            timeout=tool.timeout if tool else draft.hosted.timeout,
            model=reached.model,
            within=reached.within,
        )
    )


def _may_run_here(draft: Draft, call: Step, reached: Reached) -> bool:
    """If not, the step pauses, and the next runs on the call's task queue. What is around or inside it goes along."""
    running = draft.state.steps[reached.host].running
    assert running
    wanted = draft.tool(call).task_queue if call.traits.calls_tool else None
    return wanted == running.entry.task_queue or (wanted is None and (_caller(call) is not None or call.paused))


def outcome_of(state: State, ended: CallEnded) -> Outcome | None:
    step = state.hosted_call(ended.key)
    if not (step and step.running):
        return None
    own = {"step": step.id, "attempt": step.attempts}
    before = [
        entry.model_copy(update=own) if isinstance(entry, e.MemoryUsed) else entry for entry in ended.outcome.before
    ]
    return Outcome(ended.outcome.end.model_copy(update=own), tuple(before))


def recall(draft: Draft, begun: Sequence[e.Entry]) -> None:
    """A store that has gone back may lack calls that a lost step had begun. They then count as cut off."""
    state = draft.state
    for planned, attempted in zip(begun[::2], begun[1::2], strict=True):
        assert isinstance(planned, e.Planned) and planned.inline and isinstance(attempted, e.Attempted)
        if state.hosted_call(planned.inline.key) is None:
            draft.emit(planned.model_copy(update={"step": f"s{state.step_count + 1}"}))
        step = state.hosted_call(planned.inline.key)
        if step and step.attempts < attempted.attempt and not (step.result or step.ask or step.running):
            draft.emit(attempted.model_copy(update={"step": step.id, "attempt": step.attempts + 1}))


def end_calls(draft: Draft, end: e.Finished | e.Faulted) -> None:
    """Before a hosted step's attempt ends: its calls end with it, and exceptions that it got past are results."""
    state = draft.state
    calls = [step for step in state.outer.values() if step.traits.inline]
    why = end.fault.message if isinstance(end, e.Faulted) else "The step that made the call has ended."
    for step in reversed(calls):
        if step.running:
            since, fault = step.running.since, Fault(type="worker_lost", message=why)
            ended_at = max(since, end.ended_at)
            draft.emit(e.Faulted(step=step.id, attempt=step.attempts, started_at=since, ended_at=ended_at, fault=fault))
    if state.hosting.has_paused or (isinstance(end, e.Faulted) and end.fault.cut_off):
        return
    held = faults.held_calls(state)
    causes = _causes(state, held, end.fault) if isinstance(end, e.Faulted) else []
    for step in held:
        if step.fault and step.id not in causes and _caller(step) not in causes:
            draft.emit(e.Settled(step=step.id, cause="exhausted", value=f"Error: {step.fault.message}"))


def _caller(step: Step) -> str | None:
    return step.planned.inline.inside if step.planned.inline else None


def _causes(state: State, held: list[Step], fault: Fault) -> list[str]:
    """The calls whose exceptions ended the step. Where that can't be told, any that its code has made no call after."""
    if fault.raised:
        return list(fault.raised["calls"])
    last = {scope_of(step): step.id for step in state.hosted_calls()}
    return [step.id for step in held if last[scope_of(step)] == step.id]
