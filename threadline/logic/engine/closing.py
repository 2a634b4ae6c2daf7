"""What a model is told of the calls of a turn that was cancelled."""

from collections.abc import Sequence
from itertools import takewhile

from threadline.journal import entries as e
from threadline.journal.records import Call, Message
from threadline.journal.values import dumps
from threadline.logic.state import State
from threadline.logic.step import Step

_TOLD_CALLS = 20


def cancelled_call(step: Step | None) -> str:
    began = step and (step.began or step.opened or step.inherited or step.running)
    outcome = "after it began, and may or may not have taken effect" if began else "and did not run"
    return f"This call was cancelled {outcome}."


def open_calls(messages: Sequence[Message]) -> list[Call]:
    """Those of the last reply that have no result."""
    results = list(takewhile(lambda message: message.role == "tool", reversed(messages)))
    if len(results) == len(messages):
        return []
    answered = {message.tool_call_id for message in results}
    return [call for call in messages[-1 - len(results)].tool_calls if call.id not in answered]


def closing_messages(state: State) -> list[Message]:
    """For a hosted conversation: a result for each open call, and then the calls with effects that it doesn't show."""
    messages = state.threads[e.MAIN].messages
    steps = [step for step in state.hosted_calls() if step.traits.calls_tool and not step.planned.guards]
    by_id = {step.planned.call_id: step for step in steps}
    closing = [_result(call.id, by_id.get(call.id)) for call in open_calls(messages)]
    turn = takewhile(lambda message: message.role != "user", reversed(messages))
    shown = {call.id for message in turn for call in message.tool_calls}
    unseen = [step for step in steps if step.attempts and not step.idempotent and step.planned.call_id not in shown]
    for step in unseen[-_TOLD_CALLS:]:
        call = Call(id=step.planned.call_id or step.id, name=step.name, arguments=dumps(step.arguments or {}))
        closing += [Message(role="assistant", tool_calls=[call]), _result(call.id, step)]
    return closing


def _result(call: str, step: Step | None) -> Message:
    """Never what a tool returned, since the framework's guardrails and middleware haven't seen that."""
    content = step.content() if step and step.result else cancelled_call(step)
    if step and isinstance(step.result, e.Finished):
        ended = "returned an error" if step.result.error else "took effect"
        content = f"This call ran and {ended}, and the turn was cancelled before its result was read."
    elif step and step.raised:
        content = "This call raised an error, and may or may not have taken effect."
    return Message(role="tool", tool_call_id=call, content=content)
