"""A step's way from planned to running: breakpoints, argument checks and approval."""

from typing import Any

from threadline.errors import explain
from threadline.journal import entries as e
from threadline.journal.values import clean
from threadline.logic.engine import approvals, faults, freshness, inner, pauses, window
from threadline.logic.engine.draft import Draft, user_code
from threadline.logic.programs.places import place_of
from threadline.logic.state import State
from threadline.logic.step import Step

_HOOK_TIMEOUT = 60.0


def prepare(draft: Draft, step: Step) -> None:
    """Take the next action that stands between a step and its attempt, if there is one."""
    state = draft.state
    if step.fault:
        faults.recover(draft, step, step.fault)
    if not _idle(step) or step.traits.background:
        return
    if step.question:
        pauses.open_for_result(draft, step)
        return
    if step.unsettled_call:
        faults.ask_about_call(draft, step)
        return
    if step.planned.guards:
        return
    if step.traits.pauses and step.released:
        draft.emit(e.Settled(step=step.id, cause="answered"))
        return
    if step.traits.pauses:
        draft.ask(kind="question", cause="breakpoint", step=step.id, question=(step.arguments or {})["text"])
        return
    fresh = not step.attempts and not step.approved
    if fresh and step.is_among(state.breakpoints.before) and not step.released and not _goes_on(state, step):
        draft.ask(kind="question", cause="breakpoint", step=step.id, question=f"Paused before {step.name}.")
    elif step.traits.replies:
        window.fit(draft, step)
    elif fresh and step.planned.call_id is not None:
        _screen(draft, step)
    elif step.approved and not step.rechecked:
        freshness.recheck(draft, step)
    if step.traits.holds_steps and ready(state, step):
        inner.open(draft, step)


def _goes_on(state: State, step: Step) -> bool:
    """Whether it is a hosted step that takes up the work of one which had paused."""
    return step.traits.hosts and bool(state.hosting.waiting)


def _idle(step: Step) -> bool:
    return not (step.result or step.running or step.ask or step.fault or step.gave_up or step.opened)


def ready(state: State, step: Step) -> bool:
    """Whether nothing but time keeps a prepared step from starting."""
    if not _idle(step) or step.question or (step.calls and step.unsettled_call):
        return False
    if step.traits.background:
        return True
    if state.halted or state.pause_after or state.waits.causes["breakpoint"] or state.is_unconfirmed:
        return False
    if state.urgent and state.first_urgent("interrupt") and not (step.began or step.planned.guards):
        return False
    if step.traits.replies:
        thread = step.planned.thread or e.MAIN
        return not (state.summary_step(thread) or state.check_step(thread))
    return step.rechecked or not step.approved or not freshness.guards(state, step)


def _screen(draft: Draft, step: Step) -> None:
    """Give the model an error for a call that can't run, or ask a person about one that needs approval."""
    if step.traits.inline:
        return approvals.ask(draft, step) if approvals.is_needed_inline(draft, step) else None
    agent = draft.agent(step.planned.agent)
    if step.name not in agent.tools:
        return _invalid(draft, step, f'there is no tool "{step.name}". The tools are: {", ".join(agent.tools)}.')
    if step.arguments is None:
        return _invalid(draft, step, "the arguments are not a complete JSON object.")
    tool = draft.tool(step)
    with user_code(f'Checking the arguments of "{tool.name}" failed'):
        try:
            parsed = tool.parameters.parse(step.arguments)
        except ValueError as error:
            return _invalid(draft, step, f"the arguments are invalid: {explain(error)}")
    if tool.hands_to:
        _hand_off(draft, step, tool.hands_to.name)
    elif approvals.is_needed(tool, parsed):
        approvals.ask(draft, step)
    return None


def _hand_off(draft: Draft, step: Step, agent: str) -> None:
    thread = step.planned.thread or e.MAIN
    if taken := draft.state.threads[thread].next_agent:
        return _invalid(draft, step, f"the conversation is being handed to {taken} already.")
    draft.emit(e.HandedOff(thread=thread, agent=agent, step=step.id))
    return draft.emit(e.Settled(step=step.id, cause="handoff", value=f"The {agent} agent has the conversation now."))


def _invalid(draft: Draft, step: Step, problem: str) -> None:
    draft.emit(e.Settled(step=step.id, cause="invalid", value=clean(f"Error: {problem}")))


def place_for(draft: Draft, step: Step) -> dict[str, Any]:
    """A hosted step runs where the first call that it has to take up does."""
    if not step.traits.hosts:
        return place_of(draft.declaration(step))
    state = draft.state
    waiting = (state.unfinished.get(id) for id in state.hosting.waiting)
    tools = (draft.tool(call) for call in waiting if call and call.traits.calls_tool and ready(state, call))
    return place_of(next((tool for tool in tools if tool.task_queue), None))


def launch(draft: Draft, step: Step) -> None:
    draft.emit(next_attempt(draft, step))


def next_attempt(draft: Draft, step: Step) -> e.Attempted:
    idempotent, model, place = True, None, dict[str, Any]()
    if step.traits.hosts:
        timeout, place = draft.hosted.timeout, place_for(draft, step)
    elif step.traits.calls_model:
        timeout, model = draft.agent(step.planned.agent).timeout, draft.model(step).name
    elif step.traits.checks:
        timeout = draft.agent(step.planned.agent).timeout
    elif step.traits.runs_function:
        declared = draft.declaration(step)
        timeout, idempotent, place = declared.timeout, declared.idempotent, place_for(draft, step)
        if step.traits.calls_tool:
            draft.arguments(step)  # so that a call which today's tool refuses gets no attempt
    else:
        timeout = _HOOK_TIMEOUT
    number = step.attempts + 1
    return e.Attempted(step=step.id, attempt=number, idempotent=idempotent, timeout=timeout, model=model, **place)
