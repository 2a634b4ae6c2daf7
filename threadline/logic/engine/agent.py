"""An agent's loop: call the model, run its calls, and end the turn at an answer."""

from typing import Any

from pydantic import BaseModel, ValidationError

from threadline.errors import explain
from threadline.journal import entries as e
from threadline.journal.values import brief, clean, loads
from threadline.logic.engine import checks, limits
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.programs import items
from threadline.logic.programs.output import as_output, parse_output, repair_request
from threadline.logic.thread import Thread
from threadline.logic.typed.outside import own_json


def take_turns(draft: Draft) -> None:
    state = draft.state
    if state.pause_after:
        draft.ask(kind="question", cause="breakpoint", question=f"Paused after {state.pause_after[0]}.")
    if state.inbox and not state.active and not state.asks:
        draft.emit(e.TurnStarted())


def proceed(draft: Draft, id: str) -> None:
    state, thread = draft.state, draft.state.threads[id]
    reply = next((step for step in state.children(id) if step.traits.replies), None)
    if not state.active or (reply and reply.running) or state.check_step(id):
        return
    if reply:  # it waits to be tried again
        _steer(draft, id)
    elif thread.refusal:
        _refuse(draft, id, thread.refusal)
    elif thread.held:
        checks.plan(draft, id, thread.held[0])
    elif (last := thread.messages[-1]).tool_calls:
        draft.agent(thread.agent)  # without its code, a call to another agent would be planned as a plain tool
        # No more than can run, so that a decision costs the same however many calls are still to come.
        plan_calls(draft, id, draft.max_parallel - sum(not step.ask for step in draft.state.open_calls(id)))
    elif last.role == "assistant" and not thread.wants_another_reply:
        _conclude(draft, id, thread)
    elif _steer(draft, id) and limits.allow(draft, thread.model_calls, _max_calls(draft, id), id):
        draft.plan("model", "model", thread=id, agent=thread.agent)


def _max_calls(draft: Draft, id: str) -> dict[str | None, int]:
    """The limits of the agent that a thread began with, and of the one that has it now."""
    thread = draft.state.threads[id]
    declared = {name: steps for name in thread.checked_by if (steps := draft.agent(name).limits.steps)}
    return {
        None if id == e.MAIN and name == thread.first_agent else name: steps
        for name, steps in (declared or {thread.first_agent: limits.MODEL_CALLS}).items()
    }


def _steer(draft: Draft, id: str) -> bool:
    """Before a model call. Returns whether no message is left that has to go before it."""
    state = draft.state
    while (queued := state.first_urgent("steer", id)) and checks.clears(draft, queued):
        draft.emit(e.Joined(message=queued.number))
    return not state.check_step(id)


def _refuse(draft: Draft, id: str, reply: str) -> None:
    agent = draft.agent(draft.state.threads[id].agent)
    if id == e.MAIN:
        draft.emit(e.TurnEnded())
    elif agent.output and draft.state.steps[id].planned.call_id is None:
        raise Stop(
            f'A check blocked agent "{agent.name}" ("{brief(reply, 200)}"), so it has no {agent.output.__name__} '
            "to give. Edit what its prompt is made from, or cancel the run."
        )
    else:
        draft.emit(e.Settled(step=id, cause="agent", value=reply))


def plan_calls(draft: Draft, id: str, count: int | None = None) -> None:
    """Make steps of the last reply's next calls, or all. A cancel does this too, so it can't rely on the code."""
    thread = draft.state.threads[id]
    first = len(thread.calls)
    for call in thread.messages[-1].tool_calls[first : None if count is None else first + max(count, 0)]:
        try:
            tool = draft.agent(thread.agent).tools.get(call.name)
        except Stop:
            tool = None
        draft.plan(
            "agent" if tool and tool.agent else "tool",
            call.name,
            thread=id,
            agent=thread.agent,
            call_id=call.id,
            arguments=_arguments(call.arguments),
        )


def _arguments(text: str) -> dict[str, Any] | None:
    try:
        arguments = loads(text.strip() or "{}")
    except ValueError:
        return None
    return {} if arguments is None else arguments if isinstance(arguments, dict) else None


def _conclude(draft: Draft, id: str, thread: Thread) -> None:
    agent, text, output = draft.agent(thread.agent), thread.messages[-1].content, None
    if agent.output:
        with user_code(f'Checking the answer of agent "{agent.name}" failed'):
            try:
                answer = parse_output(agent.output, text)
            except ValidationError as error:
                draft.emit(e.Corrected(thread=id, text=repair_request(error)))  # where `resume` goes on
                if thread.corrections > agent.repairs:
                    raise Stop(
                        f'The answer of agent "{agent.name}" doesn\'t fit {agent.output.__name__} after '
                        f"{agent.repairs} repairs ({clean(explain(error))})."
                    ) from None
                return
            output = as_output(answer, text) if id == e.MAIN else _for_caller(draft, id, answer)
    if id == e.MAIN:
        draft.emit(e.TurnEnded(output=output))
    else:
        draft.emit(e.Settled(step=id, cause="agent", value=output if agent.output else text))


def _for_caller(draft: Draft, id: str, answer: BaseModel) -> Any:
    """An inner agent's typed answer, as a tool's result or as a write to a graph's state."""
    step = draft.state.steps[id]
    if step.planned.call_id is not None:
        return own_json(answer)
    code = draft.around(step)
    shape, into = code.graph.shape, code.graph_step(step.name).into
    if step.planned.map:
        return items.save_result(shape, into, answer)
    return shape.recorded(code.frame.values, {into or "": answer})[into or ""]
