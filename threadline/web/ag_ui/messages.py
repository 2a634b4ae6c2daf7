"""Messages, from AG-UI's form to a session's and back."""

from collections.abc import Sequence
from typing import Any

from ag_ui import core as ag

from threadline.errors import Refused
from threadline.journal.records import Message
from threadline.journal.values import brief

OWN = "threadline:"  # how the ids that are made here begin
ROLES = ("user", "assistant", "tool")  # those that a session's conversation has


def is_own(id: str) -> bool:
    return id.startswith(OWN)


def text_of(message: ag.Message) -> str:
    if isinstance(message.content, list):
        return "\n".join(part.text for part in message.content if isinstance(part, ag.TextPart) and part.text)
    return message.content if isinstance(message.content, str) else ""


def images_of(message: ag.Message) -> list[str]:
    """Raises Refused if it has media of another kind."""
    parts = message.content if isinstance(message.content, list) else []
    return [_image_url(message, part) for part in parts if not isinstance(part, ag.TextPart)]


def _image_url(message: ag.Message, part: ag.ContentPart) -> str:
    if not isinstance(part, ag.ImagePart):
        raise refusal(message, f"has a part of type {part.type}, and a session takes only text and images")
    if isinstance(part.source, ag.DataSource):
        return f"data:{part.source.mime_type};base64,{part.source.value}"
    if isinstance(part.source, ag.UrlSource) and part.source.value.startswith(("https://", "http://", "data:")):
        return part.source.value
    raise refusal(message, "has an image that is neither data nor an https: URL")


def refusal(message: ag.Message, problem: str) -> Refused:
    return Refused(f'Message "{brief(message.id, 60)}" {problem}. Change it or take it out, and run again.')


def calls_of(message: ag.Message) -> list[ag.ToolCall]:
    return message.tool_calls or [] if isinstance(message, ag.AssistantMessage) else []


def substance(message: ag.Message) -> tuple[Any, ...]:
    """What a reader sees of it, without ids and whatever a front end has added."""
    calls = [(call.function.name, call.function.arguments) for call in calls_of(message)]
    return message.role, text_of(message), calls


def as_chat_completions(message: ag.Message) -> dict[str, Any]:
    """Raises Refused."""
    text = text_of(message)
    if isinstance(message, ag.ToolMessage) and message.error:
        text = f"Error: {message.error}\n{text}".strip()
    images = [{"type": "image_url", "image_url": {"url": url}} for url in images_of(message)]
    given: dict[str, Any] = {"role": message.role, "content": [{"type": "text", "text": text}, *images]}
    if isinstance(message, ag.ToolMessage):
        given["tool_call_id"] = message.tool_call_id
    if calls := calls_of(message):
        given["tool_calls"] = [call.model_dump(include={"id", "type", "function"}) for call in calls]
    return given


def user_message(id: str, message: Message) -> ag.UserMessage:
    if not message.images:
        return ag.UserMessage(id=id, content=message.content)
    parts: list[ag.ContentPart] = [ag.TextPart(text=message.content)] if message.content else []
    parts += [ag.ImagePart(source=ag.UrlSource(value=url)) for url in message.images]
    return ag.UserMessage(id=id, content=parts)


def conversation(name: str, messages: Sequence[Message]) -> list[ag.Message]:
    """Messages that were given whole, and so have no steps to take their ids from. A model's call ids may repeat."""
    made: list[ag.Message] = []
    caller = ""
    for index, message in enumerate(messages):
        id = f"{OWN}{name}.{index}"
        if message.role == "user":
            made.append(user_message(id, message))
        elif message.role == "tool":
            made.append(ag.ToolMessage(id=id, tool_call_id=f"{caller}.{message.tool_call_id}", content=message.content))
        else:
            calls = [tool_call(f"{id}.{call.id}", call.name, call.arguments) for call in message.tool_calls]
            made.append(ag.AssistantMessage(id=id, content=message.content, tool_calls=calls or None))
            caller = id
    return made


def tool_call(id: str, name: str, arguments: str) -> ag.ToolCall:
    return ag.ToolCall(id=id, function=ag.FunctionCall(name=name, arguments=arguments))
