"""Reading an existing conversation in Chat Completions form, and the rule that any conversation must keep."""

import mimetypes
from collections.abc import Iterable
from typing import Any

from threadline.errors import Refused
from threadline.journal.records import Attachment, Call, Message
from threadline.journal.values import brief, dumps, plain
from threadline.logic.programs import files

_PARTS = {
    "user": ("text", "image_url", "file"),
    "assistant": ("text", "refusal"),
    "tool": ("text", "image_url", "file"),
}
# Other keys, such as `annotations` or `reasoning_content`, hold nothing that the next model call needs.
_UNREAD = {
    "audio": "Give its transcript as `content`",
    "function_call": "Give it in `tool_calls`",
    "toolCalls": "Give them in `tool_calls`",
    "images": "Give them as image_url parts of `content`",
    "files": "Give them as file parts of `content`",
    "attachments": "Give them as file parts of `content`",
    "parts": "Give them as `content`",
}


def read_conversation(given: object) -> list[Message]:
    """The messages, without system and developer ones, since the instructions are the agent's.

    Raises:
        Refused: for anything that would be misread or lost. It names the message by its index in `given`.
    """
    if not isinstance(given, list):
        raise Refused(f"a conversation is a list of Chat Completions messages, not a {type(given).__name__}")
    numbered: list[tuple[int, Message]] = []
    for index, item in enumerate(given):
        try:
            if message := _message(plain(item)):
                numbered.append((index, message))
        except ValueError as problem:
            raise Refused(f"message {index} can't be read: {problem}") from None
    check_pairing(numbered)
    return [message for _, message in numbered]


def check_pairing(numbered: Iterable[tuple[int, Message]], may_end_open: bool = False) -> None:
    """Raises Refused unless each call has exactly one result straight after it, which every provider demands."""
    awaited: list[str] = []
    caller = 0
    for index, message in numbered:
        if message.tool_calls and message.role != "assistant":
            raise Refused(f"message {index} has calls, which only the assistant makes")
        if message.role == "tool" and message.tool_call_id in awaited:
            awaited.remove(message.tool_call_id)
        elif message.role == "tool" or awaited:
            raise Refused(f"every call needs one result straight after it, and message {index} breaks that")
        else:
            caller, awaited = index, [call.id for call in message.tool_calls]
    if awaited and not may_end_open:
        raise Refused(f"call {awaited[0]} has no result, and message {caller} makes it")


def _message(item: Any) -> Message | None:
    if not isinstance(item, dict):
        raise ValueError("it is not an object with `role` and `content`")
    if (role := _text(item, "role")) in ("system", "developer"):
        return None
    if role not in _PARTS:
        raise ValueError(f'its role is "{brief(role)}", and not user, assistant, tool, system or developer')
    for key, way_out in _UNREAD.items():
        if item.get(key):
            raise ValueError(f"its `{key}` would be lost. {way_out}")
    if role == "user" and item.get("name"):
        raise ValueError("its `name` would be lost. Put it in `content`, or leave it out")
    if role != "assistant" and item.get("content") is None:
        raise ValueError("it has no `content`")
    if role != "tool" and item.get("tool_call_id"):
        raise ValueError('it has a `tool_call_id`, so its role must be "tool"')
    texts, images, attached = _content(role, item.get("content"))
    if item.get("refusal"):
        texts.append(_text(item, "refusal"))
    return Message(
        role=item["role"],
        content="\n".join(filter(None, texts)),
        images=images,
        files=attached,
        tool_calls=_calls(item.get("tool_calls") or []),
        tool_call_id=_text(item, "tool_call_id") if role == "tool" else None,
    )


def _content(role: str, content: Any) -> tuple[list[str], list[str], list[Attachment]]:
    if content is None or isinstance(content, str):
        return [content or ""], [], []
    if not isinstance(content, list):
        raise ValueError("its `content` must be text or a list of parts")
    texts, images, attached = [], [], []
    for part in content:
        if (kind := _text(part, "type", "a part")) not in _PARTS[role]:
            raise ValueError(f'it has a part of type "{brief(kind)}", and its role takes {", ".join(_PARTS[role])}')
        if kind == "file":
            attached.append(_file(part.get("file")))
        elif kind != "image_url":
            texts.append(_text(part, kind, "a part"))
        elif role == "user":
            images.append(_image_url(part))
        elif image := files.from_data_url(_image_url(part)):
            attached.append(image)
        else:
            raise ValueError("an image in a tool's result must be a base64 data: URL")
    files.check(attached)
    return texts, images, attached


def _image_url(part: dict[str, Any]) -> str:
    url = given if isinstance(given := part.get("image_url"), str) else _text(given, "url", "an `image_url`")
    if not url.startswith(("https://", "http://", "data:")):
        raise ValueError("an image must be an https: or data: URL")
    return url


def _file(file: Any) -> Attachment:
    if isinstance(file, dict) and file.get("file_id") and not file.get("file_data"):
        raise ValueError("a `file_id` means something to one provider only. Give the file as `file_data`")
    data = _text(file, "file_data", "a `file`")
    name = _text(file, "filename", "a `file`") if file.get("filename") else None
    if found := files.from_data_url(data, name):
        return found
    media_type, packed = mimetypes.guess_type(name or "")
    if media_type is None or packed:
        raise ValueError("a file's type is unknown. Give `file_data` as a URL, such as data:application/pdf;base64,...")
    return Attachment(media_type=media_type, data=data, name=name)


def _calls(given: Any) -> list[Call]:
    if not isinstance(given, list):
        raise ValueError("its `tool_calls` must be a list")
    calls: dict[str, Call] = {}
    for call in given:
        if not (id := _text(call, "id", "a call")) or id in calls:
            raise ValueError("each of its calls needs an `id` of its own")
        if not isinstance(function := call.get("function"), dict):
            raise ValueError(f"call {brief(id)} has no `function` with a `name` and `arguments`")
        owner, arguments = f"call {brief(id)}", function.get("arguments")
        text = dumps(arguments) if isinstance(arguments, dict) else _text(function, "arguments", owner)
        calls[id] = Call(id=id, name=_text(function, "name", owner), arguments=text)
    return list(calls.values())


def _text(holder: Any, key: str, owner: str = "it") -> str:
    if not isinstance(holder, dict) or not isinstance(value := holder.get(key), str):
        raise ValueError(f"{owner} needs `{key}`, as text")
    return value
