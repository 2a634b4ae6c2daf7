"""Messages in a replay. Attempts take no time there, so a message acts when the record says, not when it came."""

from typing import Any

from threadline.journal import entries as e
from threadline.journal.records import Message
from threadline.logic.conversation import Queued
from threadline.logic.state import State
from threadline.logic.step import Step


def payload(entry: e.Received) -> dict[str, Any]:
    """A message that is to steer or to answer is only queued, until `urge`."""
    interrupts = entry.if_busy == "interrupt" and not entry.answers
    return {
        "text": entry.message.content,
        "images": entry.message.images,
        "if_busy": "interrupt" if interrupts else "queue",
        "history": [_chat_form(message) for message in entry.history],
    }


def _chat_form(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": message.content}]
    parts += ({"type": "image_url", "image_url": url} for url in message.images)
    for file in message.files:
        data = f"data:{file.media_type};base64,{file.data}"
        parts.append({"type": "file", "file": {"file_data": data, "filename": file.name}})
    calls = [{"id": c.id, "function": {"name": c.name, "arguments": c.arguments}} for c in message.tool_calls]
    return {"role": message.role, "content": parts, "tool_calls": calls, "tool_call_id": message.tool_call_id}


def queued(state: State, number: int) -> Queued | None:
    return next((waiting for waiting in state.inbox if waiting.number == number), None)


def urge(state: State, message: Queued, if_busy: str, answers: str | None = None) -> None:
    """As if it had been sent so."""
    message.entry = message.entry.model_copy(update={"if_busy": if_busy, "answers": answers})
    state.urgent = dict(sorted((state.urgent | {message.number: message}).items()))


def checks_of(state: State, check: Step) -> list[str]:
    """The names of the functions that a check's step runs."""
    definitions = map(state.agent_definition, state.threads[check.planned.thread or e.MAIN].checked_by)
    return [name for definition in definitions if (name := getattr(definition, check.name, None))]
