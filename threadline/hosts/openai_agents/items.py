"""The SDK's conversation items as messages, and back."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from threadline.journal.records import Attachment, Call, Message
from threadline.journal.values import as_text, dumps, plain
from threadline.logic.programs import files

Item = dict[str, Any]

NATIVE_ARGUMENTS = ("action", "operation", "operations", "input")
_SYSTEM = ("system", "developer")
_CALLS = ("function_call", "shell_call", "apply_patch_call", "custom_tool_call")
_RESULTS = tuple(f"{kind}_output" for kind in _CALLS)


def as_item(item: Any) -> Item:
    form: Item = plain(item.model_dump(exclude_unset=True, by_alias=True) if isinstance(item, BaseModel) else item)
    return form


def native_arguments(call: Item) -> dict[str, Any]:
    """Of a call to a shell, apply_patch or custom tool."""
    given = {key: call[key] for key in NATIVE_ARGUMENTS if call.get(key) is not None}
    return {key: part for key, part in given.get("action", given).items() if part is not None}


def as_messages(items: Sequence[Item]) -> list[Message]:
    """Without reasoning, system messages and the calls that the provider ran."""
    return [message for message, _ in _grouped(items)]


def as_conversation(items: Sequence[Item]) -> list[Message]:
    """Also without a call that has no result, which the SDK doesn't send either."""
    return as_messages(_paired(items))


def as_items(messages: Sequence[Message]) -> list[Item]:
    return [item for message in messages for item in _items(message)]


def replaced(items: Sequence[Item], messages: Sequence[Message]) -> list[Item]:
    """The items of an edited conversation. A message that is unchanged keeps its own, reasoning included."""
    known: dict[str, list[list[Item]]] = {}
    for message, own in _grouped(_paired(items)):
        known.setdefault(message.model_dump_json(), []).append(own)
    kept = []
    for message in messages:
        same = known.get(message.model_dump_json())
        kept += same.pop(0) if same else _items(message)
    native = {item["call_id"] for item in items if item.get("type") in _CALLS[1:]}
    if any(item.get("type") in (_CALLS[0], _RESULTS[0]) and item["call_id"] in native for item in kept):
        raise ValueError("a shell, apply_patch or custom call and its result can be removed, but not changed")
    # Nobody is shown these, so nobody has chosen to remove them.
    return [item for item in items if item.get("role") in _SYSTEM and item not in kept] + kept


def output_text(output: Any) -> str:
    """A tool's result as a person reads it."""
    return files.in_words(_message("tool", output))


def _paired(items: Sequence[Item]) -> list[Item]:
    made, answered = ({i.get("call_id") for i in items if i.get("type") in kinds} for kinds in (_CALLS, _RESULTS))
    whole = made & answered
    return [item for item in items if item.get("type") not in _CALLS + _RESULTS or item.get("call_id") in whole]


def _grouped(items: Sequence[Item]) -> list[tuple[Message, list[Item]]]:
    """Each message with its items. An item that isn't shown goes with the next that is."""
    groups: list[tuple[Message, list[Item]]] = []
    own: list[Item] = []
    for item in items:
        own.append(item)
        if (message := _read(item)) is None:
            continue
        last = groups[-1][0] if groups else None
        if last and last.role == message.role == "assistant" and (last.tool_calls or message.tool_calls):
            content = "\n".join(filter(None, [last.content, message.content]))
            message = Message(role="assistant", content=content, tool_calls=last.tool_calls + message.tool_calls)
            own = groups.pop()[1] + own
        groups.append((message, own))
        own = []
    return groups


def _read(item: Item) -> Message | None:
    match item.get("type", "message"):
        case "message" if item.get("role") in ("user", "assistant"):
            return _message(item["role"], item.get("content"))
        case "function_call":
            name = ".".join(filter(None, [item.get("namespace"), item["name"]]))
            call = Call(id=item["call_id"], name=name, arguments=item.get("arguments") or "")
            return Message(role="assistant", tool_calls=[call])
        case "shell_call" | "apply_patch_call" | "custom_tool_call":
            name = item.get("name") or item["type"].removesuffix("_call")
            call = Call(id=item["call_id"], name=name, arguments=dumps(native_arguments(item)))
            return Message(role="assistant", tool_calls=[call])
        case "shell_call_output":
            return _message("tool", as_text(item.get("output")), item["call_id"])
        case kind if kind in _RESULTS:
            return _message("tool", item.get("output", item.get("status")), item["call_id"])
    return None


def _message(role: Any, content: Any, call_id: str | None = None) -> Message:
    if not isinstance(content, list):
        return Message(role=role, content=as_text("" if content is None else content), tool_call_id=call_id)
    texts, images, attached = [], [], []
    for part in content:
        data = part.get("image_url") or part.get("file_data") or ""
        if (text := part.get("text", part.get("refusal"))) is not None:
            texts.append(text)
        elif part.get("image_url") and role == "user":
            images.append(data)
        elif file := files.from_data_url(data, part.get("filename")):
            attached.append(file)
        else:
            source = part.get("image_url") or part.get("file_url") or part.get("file_id") or part.get("filename")
            texts.append(f"[{part.get('type')}{f': {source}' if source else ''}]")
    joined = ("" if role == "assistant" else "\n").join(texts)
    return Message(role=role, content=joined, images=images, files=attached, tool_call_id=call_id)


def _items(message: Message) -> list[Item]:
    message = files.with_texts(message)
    content = list(_parts(message)) if message.images or message.files else message.content
    if message.role == "tool":
        return [{"call_id": message.tool_call_id, "output": content, "type": "function_call_output"}]
    said = [{"content": content, "role": message.role}] if content or not message.tool_calls else []
    return [*said, *map(_call_item, message.tool_calls)]


def _call_item(call: Call) -> Item:
    namespace, _, name = call.name.rpartition(".")
    item = {"arguments": call.arguments, "call_id": call.id, "name": name, "type": "function_call"}
    return item | {"namespace": namespace} if namespace else item


def _parts(message: Message) -> Iterator[Item]:
    if message.content:
        yield {"type": "input_text", "text": message.content}
    for url in [*message.images, *(_data_url(file) for file in message.files if files.is_image(file))]:
        yield {"type": "input_image", "image_url": url, "detail": "auto"}
    for file in message.files:
        if not files.is_image(file):
            yield {"type": "input_file", "file_data": _data_url(file), "filename": file.name or "file"}


def _data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{file.data}"
