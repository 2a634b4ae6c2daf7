"""LangChain's messages as ours, and ours as LangChain's."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import invalid_tool_call, tool_call

from threadline.journal.records import Attachment, Call, Message
from threadline.journal.values import dumps, plain


def shown(value: Any) -> Any:
    """As JSON, for readers. Nothing is made from it again."""
    try:
        return plain(value)
    except ValueError:
        if isinstance(value, dict):
            return {str(key): shown(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [shown(item) for item in value]
        return plain(value.tolist()) if hasattr(value, "tolist") else f"<{type(value).__qualname__}>"


def as_objects(items: Iterable[Any]) -> list[BaseMessage | None]:
    """A channel with no `add_messages` may hold dicts or pairs, and anything else, which is None here."""
    found: list[BaseMessage | None] = []
    for item in items:
        try:
            found.append(item if isinstance(item, BaseMessage) else convert_to_messages([item])[0])
        except (ValueError, NotImplementedError, KeyError, TypeError):
            found.append(None)
    return found


def ours(message: BaseMessage | None) -> Message | None:
    """None for instructions, which have no role in our conversations."""
    role = vars(message).get("role") if message else None
    if message is None or role in ("system", "developer") or isinstance(message, SystemMessage):
        return None
    text = message.content if isinstance(message.content, str) else str(message.text)
    if isinstance(message, AIMessage):
        calls = [Call(id=c["id"] or "", name=c["name"], arguments=dumps(shown(c["args"]))) for c in message.tool_calls]
        for bad in message.invalid_tool_calls:
            calls.append(Call(id=bad["id"] or "", name=bad["name"] or "", arguments=bad["args"] or ""))
        return Message(role="assistant", content=text, tool_calls=calls, images=[], files=[])
    images, files = ([], []) if isinstance(message.content, str) else _media(message)
    if isinstance(message, ToolMessage):
        return Message(role="tool", content=text, tool_call_id=message.tool_call_id, images=images, files=files)
    return Message(role="assistant" if role == "assistant" else "user", content=text, images=images, files=files)


def conversation(items: Iterable[Any]) -> list[Message]:
    return [message for item in as_objects(items) if (message := ours(item))]


def _media(message: BaseMessage) -> tuple[list[str], list[Attachment]]:
    images, files = [], []
    blocks: Sequence[Any] = message.content_blocks
    for block in blocks:
        kind, data = block.get("mime_type") or "application/octet-stream", block.get("base64")
        if block["type"] == "image" and (data or block.get("url")):
            images.append(block.get("url") or f"data:{kind};base64,{data}")
        elif data:
            name = block.get("filename") or block.get("extras", {}).get("filename")
            files.append(Attachment(media_type=kind, data=data, name=name))
    return images, files


def theirs(message: Message) -> BaseMessage:
    media: list[Any] = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
    for file in message.files:
        named = {"filename": file.name} if file.name else {}
        media.append({"type": "file", "base64": file.data, "mime_type": file.media_type} | named)
    text = [{"type": "text", "text": message.content}] if message.content else []
    content, id = text + media if media else message.content, str(uuid4())
    if message.role == "user":
        return HumanMessage(content, id=id)
    if message.role == "tool":
        return ToolMessage(content, tool_call_id=message.tool_call_id or "", id=id)
    reply = AIMessage(content, id=id)
    for call in message.tool_calls:
        try:
            reply.tool_calls.append(tool_call(name=call.name, args={**json.loads(call.arguments or "{}")}, id=call.id))
        except (ValueError, TypeError):
            reply.invalid_tool_calls.append(invalid_tool_call(name=call.name, args=call.arguments, id=call.id))
    return reply


def rewritten(items: Sequence[Any], wanted: Sequence[Message]) -> list[Any]:
    """The conversation that shows as `wanted`. An unchanged message stays the object that it was.

    What doesn't show stays too: at the start, or after the latest message before it that is kept.
    """
    views = [ours(item) for item in as_objects(items)]
    places: dict[str, deque[int]] = defaultdict(deque)
    for place, view in enumerate(views):
        if view:
            places[view.model_dump_json()].append(place)
    kept = [same.popleft() if (same := places[message.model_dump_json()]) else None for message in wanted]
    hidden: dict[int, list[Any]] = defaultdict(list)
    last, staying = -1, set(kept)
    for place, view in enumerate(views):
        if view is None:
            hidden[last].append(items[place])
        elif place in staying:
            last = place
    made = hidden[-1]
    for message, at in zip(wanted, kept, strict=True):
        made += [theirs(message)] if at is None else [items[at], *hidden[at]]
    return made


def latest_calls(state: Any, *, unanswered: bool = False) -> list[ToolCall]:
    """Those of the last reply in a node's input."""
    items = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    answered = set()
    for item in reversed(items if isinstance(items, list) else []):
        if isinstance(item, AIMessage):
            return [call for call in item.tool_calls if call["id"] not in answered]
        if unanswered and isinstance(item, ToolMessage):
            answered.add(item.tool_call_id)
    return []
