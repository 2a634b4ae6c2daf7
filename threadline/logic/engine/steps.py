"""A step's way from planned to running: breakpoints, argument checks and approval."""

from threadline.errors import explain
from threadline.journal import entries as e
from threadline.journal.records import Message
from threadline.journal.values import clean
from threadline.logic.engine import approvals, faults, freshness, window
from threadline.logic.engine.draft import Draft, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs.places import place_of
from threadline.logic.state import State
from threadline.logic.step import Step

_HOOK_TIMEOUT = 60.0


def prepare(draft: Draft, step: Step) -> None:
    """Take the next action that stands between a step and its attempt, if there is one."""
    state = draft.state
    if step.fault:
        faults.recover(draft, step, step.fault)
    if not _idle(step) or step.traits.background or step.planned.guards or step.id in state.threads:
        return
    fresh = not step.attempts and not step.approved
    if fresh and step.name in state.breakpoints.before and not step.released:
        draft.ask(kind="question", cause="breakpoint", step=step.id, question=f"Paused before {step.name}.")
    elif step.traits.replies:
        window.fit(draft, step)
    elif fresh and step.planned.call_id is not None:
        _screen(draft, step)
    elif step.approved and not step.rechecked:
        freshness.recheck(draft, step)
    if step.traits.opens_thread and ready(state, step):
        _open_thread(draft, step)


def _idle(step: Step) -> bool:
    return not (step.result or step.running or step.ask or step.fault or step.gave_up)


def ready(state: State, step: Step) -> bool:
    """Whether nothing but time keeps a prepared step from starting."""
    if not _idle(step) or step.id in state.threads:
        return False
    if step.traits.background:
        return True
    if state.error or state.pause_after or any(ask.cause == "breakpoint" for ask in state.asks.values()):
        return False
    if step.traits.replies:
        return not state.summary_step(step.planned.thread or e.MAIN)
    return step.rechecked or not step.approved or not freshness.guards(state, step)


def _screen(draft: Draft, step: Step) -> None:
    """Give the model an error for a call that can't run, or ask a person about one that needs approval."""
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
    if approvals.is_needed(tool, parsed):
        approvals.ask(draft, step)
    return None


def _invalid(draft: Draft, step: Step, problem: str) -> None:
    draft.emit(e.Settled(step=step.id, cause="invalid", value=clean(f"Error: {problem}")))


def _open_thread(draft: Draft, step: Step) -> None:
    if step.planned.call_id is not None:
        agent, prompt = draft.tool(step).agent, draft.arguments(step)["request"]
    else:
        declared = draft.graph_step(step.name)
        with user_code(f'The prompt for step "{step.name}" failed'):
            agent, prompt = declared.agent, declared.function(draft.graph.shape.state(fitted_values(draft)))
    with user_code(f'Step "{step.name}" can\'t start its agent'):
        if agent is None:
            raise TypeError("it is no longer an agent")
        message = Message(role="user", content=clean(str(prompt)))
    draft.emit(e.ThreadOpened(step=step.id, agent=agent.name, message=message))


def launch(draft: Draft, step: Step) -> None:
    idempotent, model, place = True, None, {}
    if step.traits.calls_model:
        timeout, model = draft.agent(step.planned.agent).timeout, draft.model(step).name
    elif step.traits.runs_function:
        declared = draft.declaration(step)
        timeout, idempotent, place = declared.timeout, declared.idempotent, place_of(declared)
        if step.traits.calls_tool:
            draft.arguments(step)  # so that a call which today's tool refuses gets no attempt
    else:
        timeout = _HOOK_TIMEOUT
    number = step.attempts + 1
    draft.emit(e.Attempted(step=step.id, attempt=number, idempotent=idempotent, timeout=timeout, model=model, **place))
