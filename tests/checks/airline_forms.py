"""How each framework words a conversation, with or without threadline. A request may differ in no other way."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]


def _distinct_ids(messages: list[Message]) -> list[Message]:
    """Some recorded conversations use a call's id again. A call's result comes straight after it."""
    changed = []
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            message = message | {"tool_call_id": f"{message['tool_call_id']}_{position - 1}"}
        elif calls := message.get("tool_calls"):
            message = message | {"tool_calls": [call | {"id": f"{call['id']}_{position}"} for call in calls]}
        changed.append(message)
    return changed


@dataclass(frozen=True)
class Form:
    instructions: Callable[[str], str] = str
    arguments: Callable[[str], str] = str
    result: Callable[[str], str] = str
    ids: Callable[[list[Message]], list[Message]] = list  # a change to the recording, which the model then follows

    def message(self, recorded: Message) -> Message:
        if recorded["role"] == "tool":
            return recorded | {"content": self.result(recorded["content"])}
        calls = [
            call | {"function": call["function"] | {"arguments": self.arguments(call["function"]["arguments"])}}
            for call in recorded.get("tool_calls") or ()
        ]
        return recorded | {"tool_calls": calls} if calls else recorded


FORMS = {
    "threadline": Form(),
    "langgraph": Form(arguments=lambda text: json.dumps(json.loads(text), ensure_ascii=False)),
    "openai-agents": Form(ids=_distinct_ids),
    "adk": Form(
        instructions=lambda text: f'{text}\n\nYou are an agent. Your internal name is "airline".',
        arguments=lambda text: json.dumps(json.loads(text)),
        result=lambda text: json.dumps({"result": text}),
    ),
}
