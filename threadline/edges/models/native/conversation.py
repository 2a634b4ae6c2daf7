"""The journal's messages as Pydantic AI's, and its reply as a message."""

import base64
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from pydantic_ai import messages as ai

from threadline.edges.models.wire import Json, sent_call
from threadline.journal.records import Attachment, Call, Message
from threadline.journal.values import clean, dumps, fingerprint, plain
from threadline.logic.programs import files

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what all three take
_EMPTY_RESULT = "(empty)"  # Bedrock refuses blank text
_OPENING = Message(role="user", content="(start of the conversation)")  # Bedrock wants the user to speak first
_PART_FIELDS = ("id", "signature", "provider_name", "provider_details")


def sent_messages(messages: Sequence[Message], has_tools: bool) -> list[ai.ModelMessage]:
    """Neighbours on one side become one message, since Bedrock insists that the sides take turns."""
    sent: list[ai.ModelMessage] = []
    calls: dict[str | None, ai.ToolCallPart] = {}  # the latest with each of the journal's ids
    used: set[str] = set()
    if messages and messages[0].role == "assistant":
        messages = [_OPENING, *messages]
    for message in messages if has_tools else map(_in_words, messages):
        made: ai.ModelMessage
        if message.role == "assistant":
            calls |= {call.id: _call_part(call, used) for call in message.tool_calls}
            made = _response(message, [calls[call.id] for call in message.tool_calls])
        elif message.role == "tool" and (call := calls.get(message.tool_call_id)):
            result = clean(message.content) if message.content.strip() else _EMPTY_RESULT
            whole = [result, *map(_file, message.files)] if message.files else result
            made = ai.ModelRequest([ai.ToolReturnPart(call.tool_name, whole, call.tool_call_id)])
        else:
            made = ai.ModelRequest([ai.UserPromptPart(_user_content(message))])
        if sent and sent[-1].kind == made.kind:
            sent[-1].parts = [*sent[-1].parts, *made.parts]
        else:
            sent.append(made)
    return sent


def _in_words(message: Message) -> Message:
    """Bedrock refuses past calls in a request that offers no tool, as one may after a deploy."""
    if message.role == "tool":
        return Message(role="user", content=f"[The call returned: {message.content}]", files=message.files)
    if not message.tool_calls:
        return message
    told = [f"[Called {call.name} with {call.arguments}]" for call in message.tool_calls]
    return Message(role="assistant", content="\n".join(filter(None, [message.content, *told])))


def _call_part(call: Call, used: set[str]) -> ai.ToolCallPart:
    """Another provider's id may have a form that this one refuses, or come again in a later reply."""
    call_id = call.id
    if call_id in used or not _CALL_ID.fullmatch(call_id):
        call_id = f"call_{fingerprint(call.id, len(used))[:24]}"
    used.add(call_id)
    sent = sent_call(call)
    return ai.ToolCallPart(sent["name"], plain(json.loads(sent["arguments"])), call_id)


def _user_content(message: Message) -> str | list[ai.UserContent]:
    text = clean(message.content)
    attached = [*map(_image, message.images), *map(_file, message.files)]
    # Bedrock refuses a document with no text beside it.
    return [*filter(None, [text or files.in_words(message)]), *attached] if attached else text


def _file(file: Attachment) -> ai.BinaryContent:
    return ai.BinaryContent(files.content(file), media_type=file.media_type)


def _image(url: str) -> ai.UserContent:
    if not url.startswith("data:"):
        return ai.ImageUrl(url)
    header, _, data = url.removeprefix("data:").partition(",")
    raw, media_type = unquote_to_bytes(data), header.split(";")[0].lower()
    # Any other type would reach the model as a document that no check has read, or fail every later turn.
    with suppress(ValueError):
        if media_type in ("image/png", "image/jpeg", "image/gif", "image/webp", "image/heic", "image/heif"):
            return ai.BinaryContent(base64.b64decode(raw) if header.endswith(";base64") else raw, media_type=media_type)
    return "[An attachment is left out: it isn't an image that can be read.]"


def _response(message: Message, calls: list[ai.ToolCallPart]) -> ai.ModelResponse:
    text = clean(message.content)
    if message.native is None:
        return ai.ModelResponse([*([ai.TextPart(text)] if text else []), *calls])
    data = message.native.data
    return ai.ModelResponse(list(_restored(data["parts"], text, iter(calls))), **data["response"])


def _restored(parts: list[Json], text: str, calls: Iterator[ai.ToolCallPart]) -> Iterator[ai.ModelResponsePart]:
    blank = ""  # a part of nothing else is refused, so it goes with the next
    for part in parts:
        fields = {name: part[name] for name in _PART_FIELDS if name in part}
        if "thinking" in part:
            yield ai.ThinkingPart(part["thinking"], **fields)
        elif "text" not in part:
            yield dataclasses.replace(next(calls), **fields)
        elif (
            piece := blank + text[slice(*(max(len(text) - back, 0) for back in part["text"]))]
        ).strip() or "provider_details" in fields:
            blank = ""
            yield ai.TextPart(piece, **fields)
        else:
            blank = piece


def received(response: ai.ModelResponse) -> tuple[str, list[Call], Json | None]:
    """The text, the calls, and what must go back with them. That holds where its text is, not a second copy."""
    text, calls, parts = "", [], []
    for part in response.parts:
        kept: Json = {name: value for name in _PART_FIELDS if (value := getattr(part, name, None))}
        if isinstance(part, ai.TextPart):
            start, text = len(text), text + clean(part.content)
            parts.append(kept | {"text": [start, len(text)]})
        elif isinstance(part, ai.ThinkingPart):
            parts.append(kept | {"thinking": part.content})
        elif isinstance(part, ai.ToolCallPart):
            arguments = part.args if part.args and isinstance(part.args, str) else dumps(plain(part.args or {}))
            calls.append(Call(id=part.tool_call_id, name=part.tool_name, arguments=clean(arguments)))
            parts.append(kept)
    for kept in parts:
        if "text" in kept:  # counted from the end, since reasoning that the text begins with is cut off
            kept["text"] = [len(text) - index for index in kept["text"]]
    if not any(part.keys() - {"text", "provider_name"} for part in parts):
        return text, calls, None
    # Anthropic's note that it dropped stale thinking, which spares the next request a refusal.
    dropped = (response.provider_details or {}).get("input_transformations")
    source = {
        "provider_name": response.provider_name,
        "canonical_system": response.canonical_system,
        "provider_details": dropped and {"input_transformations": dropped},
    }
    return text, calls, {"parts": parts, "response": {name: value for name, value in source.items() if value}}


def turn_began_unsigned(messages: Sequence[ai.ModelMessage]) -> bool:
    """Whether the model is in the middle of a turn whose first reply has no signed thinking."""
    first = None
    for message in reversed(messages):
        if isinstance(message, ai.ModelResponse):
            first = message
        elif not any(isinstance(part, ai.ToolReturnPart) for part in message.parts):
            break
    return first is not None and not any(isinstance(part, ai.ThinkingPart) and part.signature for part in first.parts)
