"""Chat Completions, as OpenAI and the servers that copy it speak it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from threadline.edges.models.profiles import Profile
from threadline.edges.models.wire import (
    NO_REPLY,
    CallIds,
    Json,
    ReplyBuilder,
    Request,
    data_url,
    native_data,
    output_mode,
    received_calls,
    sendable,
    sent_call,
    sent_file,
    sent_instructions,
    sent_tool,
    with_native,
)
from threadline.edges.models.written import Conversations, Written
from threadline.journal.records import Attachment, Message
from threadline.journal.values import clean
from threadline.logic.programs import files
from threadline.logic.thinking import split_thought

# Any other field of a message or a call is the provider's own, and goes back with it.
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call"}
_STREAM_FIELDS = {"index", "channel", "token_id"}
_CALL_FIELDS = {"id", "type", "function", "index"}
_SIGNED = re.compile(r"thought_signature|reasoning_details|__thought__")  # by Google, OpenRouter and LiteLLM
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Google's word for another's call
_FILES_FOLLOW = "These files are part of the tool results above, and not from the user. In order:"


def request_body(request: Request, profile: Profile, kept: Conversations) -> tuple[Json, set[str]]:
    """The body, and the names of the provider fields in it."""
    body: Json = {"model": request.model.name, "stream": request.model.stream}
    instructions = sent_instructions(request, profile)
    if request.model.stream and profile.usage_option:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = [{"type": "function", "function": sent_tool(spec)} for spec in request.tools]
    if mode := output_mode(request, profile):
        kind = mode.pop("type")
        body["response_format"] = {"type": kind, kind: mode} if mode else {"type": kind}
    if profile.stores:
        body["store"] = False
    reasons = profile.reasoned_calls and any(message.tool_calls for message in request.messages)
    messages, native_names = kept.write(
        request.messages,
        ("chat", request.model.name, profile, reasons),
        CallIds(profile.call_id, profile.distinct_ids),
        partial(_items, request.model.name, profile, reasons),
        [{"role": "system", "content": instructions}] if instructions else [],
    )
    return body | {"messages": messages}, native_names


def _items(model: str, profile: Profile, reasons: bool, written: Written, new: Sequence[Message]) -> list[Json]:
    items: list[Json] = []
    previous = written.items[-1]["role"] if written.items else ""
    for message in _files_after_results(sendable(new)):
        if profile.reply_after_results and previous == "tool" and message.role == "user":  # as after a cancel
            items.append({"role": "assistant", "content": NO_REPLY.content})
        items.append(_sent(message, model, written.ids, written.native_names))
        previous = message.role
    _stand_in_for_reasoning([sent for sent in items if sent["role"] == "assistant"], profile, reasons)
    return items


def _files_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """A tool's message is text alone, and nothing may come between one reply's results."""
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        yield from (neighbours := list(group))
        if is_result and (returned := [file for message in neighbours for file in message.files]):
            listed = "\n".join(map(files.describe, returned))
            yield Message(role="user", content=f"{_FILES_FOLLOW}\n{listed}", files=returned)


def _stand_in_for_reasoning(replies: list[Json], profile: Profile, reasons: bool) -> None:
    """Some servers want their own reasoning back with each call, and another model's calls have none."""
    calling = [reply for reply in replies if "tool_calls" in reply]
    for reply in replies if reasons else ():
        reply["reasoning_content"] = reply.get("reasoning_content") or reply.get("reasoning") or " "
    for reply in calling if profile.signed_calls else ():
        first = reply["tool_calls"][0]
        if not _SIGNED.search(str([list(reply), first | {"function": None}])):
            first["extra_content"] = _UNSIGNED


def _sent(message: Message, model: str, ids: CallIds, native_names: set[str]) -> Json:
    sent: Json = {"role": message.role, "content": clean(message.content)}
    if message.role == "tool":
        sent["tool_call_id"] = ids.of_result(message.tool_call_id or "")
    elif message.role == "user" and (message.images or message.files):
        text = [{"type": "text", "text": sent["content"]}] if message.content else []
        sent["content"] = [*text, *map(_image_part, message.images), *map(_file_part, message.files)]
    elif message.tool_calls:
        sent["content"] = sent["content"] or None
        sent["tool_calls"] = [
            {"id": ids.of_call(call.id), "type": "function", "function": sent_call(call)} for call in message.tool_calls
        ]
    if native := native_data(message, "chat", model):
        sent |= native["fields"]
        if message.tool_calls and native.get("thought"):  # the model goes on from it
            sent["content"] = native["thought"] + (sent["content"] or "")
        native_names.update(native["fields"], *native["calls"])
        for call, fields in zip(sent.get("tool_calls", ()), native["calls"], strict=False):
            call |= fields
    return sent


def _image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def _file_part(file: Attachment) -> Json:
    return _image_part(data_url(file)) if files.is_image(file) else {"type": "file", "file": sent_file(file)}


@dataclass
class _Call:
    index: Any
    id: Any
    name: str = ""
    arguments: Any = ""
    fields: Json = field(default_factory=dict)

    def continues_in(self, part: Json) -> bool:
        """Some servers leave out the index or give every call the same one, so it can't decide alone."""
        if part.get("id") and self.id and part["id"] != self.id:
            return not _function(part).get("name")
        done = not isinstance(self.arguments, str) or self.arguments.rstrip().endswith("}")
        begins = _function(part).get("name") and str(_function(part).get("arguments")).startswith("{")
        return not (done and begins)


@dataclass
class ChatReplyBuilder(ReplyBuilder):
    _fields: Json = field(default_factory=dict)
    _calls: list[_Call] = field(default_factory=list)

    def take_event(self, event: Json) -> None:
        self.note(event)
        if "x_groq" in event:
            self.note(event["x_groq"] or {})
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._take(choice, choice.get("delta") or {}, streamed=True)

    def take_whole(self, body: Json) -> None:
        self.note(body)
        if not self.error:
            choice = body["choices"][0]
            self._take(choice, choice.get("message") or {}, streamed=False)
            self.finish = self.finish or ("stop" if choice["message"] else None)

    def _take(self, choice: Json, delta: Json, streamed: bool) -> None:
        self.note(choice)
        self.finish = choice.get("finish_reason") or self.finish
        if content := delta.get("content"):
            self.write(content if isinstance(content, str) else _text_of(content))
        if delta.get("refusal"):
            self.refused = True
            self.write(delta["refusal"])
        for part in delta.get("tool_calls") or ():
            self._take_call(part, streamed)
        for name, value in delta.items():
            if name not in _MESSAGE_FIELDS and name not in _STREAM_FIELDS and value not in (None, []):
                self._fields[name] = _joined(name, self._fields.get(name), value) if streamed else value

    def _take_call(self, part: Json, streamed: bool) -> None:
        index = part.get("index")
        call = next((call for call in reversed(self._calls) if index in (call.index, None)), None)
        if call is None or not streamed or not call.continues_in(part):
            self._calls.append(call := _Call(index, part.get("id")))
        call.id = call.id or part.get("id")
        name, arguments = _function(part).get("name"), _function(part).get("arguments")
        if name and name != call.name:
            call.name += name
        if arguments is not None:
            both_text = isinstance(arguments, str) and isinstance(call.arguments, str)
            call.arguments = call.arguments + arguments if both_text else arguments or call.arguments
        call.fields |= {k: v for k, v in part.items() if k not in _CALL_FIELDS and v is not None}

    def message(self, model: str) -> Message:
        calls = received_calls((call.id, call.name, call.arguments) for call in self._calls)
        thought, answer = split_thought(self.text())
        message = Message(role="assistant", content=answer, tool_calls=calls)
        data: Json = {"fields": self._fields, "calls": [call.fields for call in self._calls]}
        if thought:
            data["thought"] = thought
        return with_native(message, "chat", model, data) if thought or self._fields or any(data["calls"]) else message


def _function(part: Json) -> Json:
    return part.get("function") or {}


def _text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _joined(name: str, before: Any, piece: Any) -> Any:
    """A provider field after one more piece of a stream. Prose comes in pieces; a label is repeated whole."""
    if isinstance(before, str) and isinstance(piece, str):
        prose = name in ("text", "summary", "thinking") or name.startswith("reasoning")
        return before + piece if prose else piece or before
    if isinstance(before, dict) and isinstance(piece, dict):
        return before | {key: _joined(key, before.get(key), value) for key, value in piece.items()}
    if isinstance(piece, list):
        joined = list(before or ())
        for item in piece:
            if joined and _same_block(joined[-1], item):
                joined[-1] = _joined(name, joined[-1], item)
            else:
                joined.append(item)
        return joined
    return before if piece is None else piece


def _same_block(last: Any, item: Any) -> bool:
    """OpenRouter streams each block of `reasoning_details` in pieces. An encrypted one comes whole."""
    if not (isinstance(last, dict) and isinstance(item, dict)) or "index" not in item or "data" in item:
        return False
    return all(last.get(key) == item.get(key) for key in ("type", "index"))
