"""The Responses API, used with nothing kept at the provider."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from threadline.edges.models.profiles import Profile
from threadline.edges.models.wire import (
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

_CALL_ID = r"(?s).{0,64}"
_BETWEEN_MESSAGES = "\n\n"
_TEXT_FIELD = {"output_text": "text", "refusal": "refusal"}
_CALL_FIELDS = ("call_id", "name", "arguments")
_ORDINARY_FIELDS = {"type", "id", "status", "role", "content"}


def request_body(request: Request, profile: Profile, kept: Conversations) -> tuple[Json, set[str]]:
    """The body, and the names of the provider's own items and fields in it."""
    model = request.model
    body: Json = {"model": model.name, "stream": model.stream, "store": False}
    if profile.encrypts_reasoning:
        body["include"] = ["reasoning.encrypted_content"]
    if instructions := sent_instructions(request, profile):
        body["instructions"] = instructions
    if request.tools:
        body["tools"] = [{"type": "function", **sent_tool(spec)} for spec in request.tools]
    if mode := output_mode(request, profile):
        body["text"] = {"format": mode}
    ids, write = CallIds(_CALL_ID, distinct=True), partial(_items, model.name)
    items, native_names = kept.write(request.messages, ("responses", model.name), ids, write)
    return body | {"input": items}, native_names


def _items(model: str, written: Written, new: Sequence[Message]) -> list[Json]:
    items: list[Json] = []
    for message in sendable(new):
        if native := native_data(message, "responses", model):
            items += _restored(message, native["items"])
            written.native_names.update(*map(_provider_names, native["items"]))
        else:
            items += _plain_items(message)
    _fit_call_ids(items, written.ids)
    return items


def _plain_items(message: Message) -> Iterator[Json]:
    content = clean(message.content)
    text = [{"type": "input_text", "text": content}] if content else []
    attached = [*map(_image_part, message.images if message.role == "user" else ()), *map(_file_part, message.files)]
    if message.role == "tool":
        output = text + attached if attached else content
        yield {"type": "function_call_output", "call_id": message.tool_call_id or "", "output": output}
    elif message.role == "user" and attached:
        yield {"role": "user", "content": text + attached}
    elif content:
        yield {"role": message.role, "content": content}
    for call in message.tool_calls:
        yield {"type": "function_call", "call_id": call.id, **sent_call(call)}


def _image_part(url: str) -> Json:
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _file_part(file: Attachment) -> Json:
    return _image_part(data_url(file)) if files.is_image(file) else {"type": "input_file", **sent_file(file)}


def _restored(message: Message, items: list[Json]) -> Iterator[Json]:
    """The items as they came, with the text and calls that the message holds put back in them."""
    calls = iter(message.tool_calls)
    for item in items:
        if item["type"] == "function_call":
            call = next(calls)
            yield item | {"call_id": call.id, **sent_call(call)}
        elif item["type"] == "message":
            parts = [_filled(part, message.content) for part in item["content"]]
            if any(part[_TEXT_FIELD[part["type"]]].strip() if part["type"] in _TEXT_FIELD else part for part in parts):
                yield item | {"content": parts}
        else:
            yield item


def _filled(part: Json, content: str) -> Json:
    name = _TEXT_FIELD.get(part["type"])
    return part | {name: content[slice(*part[name])]} if name else part


def _provider_names(item: Json) -> set[str]:
    if item["type"] in ("message", "function_call"):
        return item.keys() - _ORDINARY_FIELDS
    return {item["type"]}


def _fit_call_ids(items: list[Json], ids: CallIds) -> None:
    for item in items:
        if item.get("type") == "function_call":
            item["call_id"] = ids.of_call(item["call_id"])
        elif item.get("type") == "function_call_output":
            item["call_id"] = ids.of_result(item["call_id"])


@dataclass
class ResponsesReplyBuilder(ReplyBuilder):
    _items: list[Json] = field(default_factory=list)
    _writing: object = None  # the item that the last text belonged to

    def take_event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta" if event["delta"]:
                item = event.get("output_index", event.get("item_id"))
                if self._pieces and item != self._writing:
                    self.write(_BETWEEN_MESSAGES)
                self._writing = item
                self.write(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self.take_whole({"status": kind.removeprefix("response."), **event["response"]})
            case "error":
                self.error = event.get("error") or event
            case _:
                self.error = self.error or event.get("error")

    def take_whole(self, body: Json) -> None:
        self.note(body)
        if self.error:
            return
        status = body.get("status") or "completed"
        if status == "completed":
            self._items = body["output"] or self._items  # some servers give items only as events
        reason = (body.get("incomplete_details") or {}).get("reason")
        self.finish = "stop" if status == "completed" else f"incomplete: {reason or status}"

    def message(self, model: str) -> Message:
        """Native items hold where their text is in the message, so that it isn't stored twice."""
        text, kept, found = "", [], []
        for received in self._items:
            item = {name: value for name, value in received.items() if value is not None}
            if item["type"] == "function_call":
                found.append((item.get("call_id"), item.get("name"), item.get("arguments")))
                item = {name: value for name, value in item.items() if name not in _CALL_FIELDS}
            elif item["type"] == "message":
                text, item["content"] = self._moved_text(text, item.get("content", []))
            kept.append(item)
        if text.startswith(shown := "".join(self._pieces)):
            self._held = ""
            self.write(text[len(shown) :])
        thought, answer = split_thought(text)
        self._stream.end()
        for part in (part for item in kept if item["type"] == "message" for part in item["content"]):
            if name := _TEXT_FIELD.get(part["type"]):
                part[name] = [max(index - len(thought), 0) for index in part[name]]
        while kept and kept[-1]["type"] == "reasoning":  # one with nothing after it is refused as input
            kept.pop()
        message = Message(role="assistant", content=answer, tool_calls=received_calls(found))
        if thought or any(map(_provider_names, kept)):
            return with_native(message, "responses", model, {"items": kept} | ({"thought": thought} if thought else {}))
        return message

    def _moved_text(self, text: str, parts: list[Json]) -> tuple[str, list[Json]]:
        moved, gap = [], _BETWEEN_MESSAGES if text else ""
        for part in parts:
            if name := _TEXT_FIELD.get(part["type"]):
                self.refused |= name == "refusal"
                if piece := clean(part[name] or ""):
                    text, gap = text + gap + piece, ""
                part = part | {name: [len(text) - len(piece), len(text)]}
            moved.append(part)
        return text, moved
