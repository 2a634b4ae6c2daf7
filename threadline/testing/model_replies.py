"""What a scripted model can answer, and how each API words it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from threadline.journal.records import Usage

Json = dict[str, Any]

_WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class ToolCall:
    """A call exactly as the model writes it. `call` is the short way to make one.

    Attributes:
        name: The tool's name.
        arguments: The arguments as text, which needn't be JSON.
        id: The call's id. Default: one that this model hasn't used.
        fields: Provider fields, such as `extra_content`.
    """

    name: str
    arguments: str = "{}"
    id: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)


def call(name: str, /, **arguments: Any) -> ToolCall:
    """The reply that calls one tool. A list of them calls several at once.

    Args:
        name: The tool's name.
        **arguments: Its arguments.
    """
    return ToolCall(name, json.dumps(arguments, separators=(",", ":"), default=str))


@dataclass(frozen=True)
class Answer:
    """A reply in full.

    Attributes:
        text: Text, or its pieces. Each piece is sent when the iterator gives it, so a generator paces a stream.
        calls: The tool calls.
        usage: The usage to report. Default: a token for every four characters. None reports none.
        reasoning: Sent as `reasoning_content` on Chat Completions, and as a reasoning item on Responses.
        fields: Provider fields on the message, such as `phase`.
        finish: Why it ends. "dies" drops the connection after the text, and "error" follows it with an error inside the
            200.
    """

    text: str | Iterable[str] = ""
    calls: Sequence[ToolCall] = ()
    usage: Usage | Literal["estimate"] | None = "estimate"
    reasoning: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    finish: Literal["stop", "refusal", "length", "content_filter", "dies", "error"] = "stop"


@dataclass(frozen=True)
class HttpError:
    """An error status, with a body in OpenAI's form.

    Attributes:
        status: The HTTP status.
        message: The error's message.
        code: The error's code, such as "context_length_exceeded".
        headers: Response headers, such as `retry-after`.
    """

    status: int
    message: str = "The scripted model answered with an error."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """A response that is sent as it is.

    Attributes:
        body: Text or bytes. Anything else is sent as JSON.
        status: The HTTP status.
        content_type: Its media type.
        headers: Response headers, such as `retry-after`.
    """

    body: Any
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


_FAILURE = {"code": "server_error", "message": "The scripted model failed in the middle of its reply."}


@dataclass
class Wording:
    """One answer in one API's words. Run `events` to its end before asking for `whole`."""

    answer: Answer
    model: str
    number: int
    request_bytes: int
    with_usage: bool
    text: str = ""

    def events(self) -> Iterator[Json]:
        raise NotImplementedError

    def whole(self) -> Json:
        raise NotImplementedError

    def _pieces(self) -> Iterator[str]:
        text = self.answer.text
        for piece in _words(text) if isinstance(text, str) else text:
            self.text += piece
            yield piece

    def _calls(self) -> Iterator[tuple[str, ToolCall]]:
        for index, made in enumerate(self.answer.calls):
            yield f"call_{self.number}_{index}" if made.id is None else made.id, made

    def _usage(self, input_name: str, output_name: str) -> Json | None:
        usage = self.answer.usage
        if isinstance(usage, str):
            written = len(self.text) + sum(len(made.arguments) for made in self.answer.calls)
            usage = Usage(input_tokens=self.request_bytes // 4, output_tokens=1 + written // 4)
        if usage is None or not self.with_usage:
            return None
        return {
            input_name: usage.input_tokens,
            output_name: usage.output_tokens,
            "total_tokens": usage.tokens,
            f"{input_name}_details": {"cached_tokens": usage.cached_tokens},
            f"{output_name}_details": {"reasoning_tokens": usage.reasoning_tokens},
        }


def _words(text: str) -> list[str]:
    """Word by word, but in at most twenty pieces, so that a long reply stays cheap to serve."""
    words = _WORD.findall(text)
    size = len(words) // 20 + 1
    return ["".join(words[start : start + size]) for start in range(0, len(words), size)]


class ChatWording(Wording):
    def events(self) -> Iterator[Json]:
        answer = self.answer
        yield self._chunk({"role": "assistant", **self._provider_fields()})
        for piece in self._pieces():
            yield self._chunk({"refusal" if answer.finish == "refusal" else "content": piece})
        for index, made in enumerate(self._tool_calls()):
            arguments = made["function"]["arguments"]
            made["function"]["arguments"] = arguments[:4]
            yield self._chunk({"tool_calls": [{"index": index, **made}]})
            yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments[4:]}}]})
        if answer.finish == "error":
            yield {"error": _FAILURE}
        elif answer.finish != "dies":
            yield self._chunk({}, self._finish_reason())
            if usage := self._usage("prompt_tokens", "completion_tokens"):
                yield self._chunk({}) | {"choices": [], "usage": usage}

    def whole(self) -> Json:
        if self.answer.finish == "error":
            return {"error": _FAILURE}
        message = {"role": "assistant", "content": None, **self._provider_fields()}
        message["refusal" if self.answer.finish == "refusal" else "content"] = self.text or None
        if self.answer.calls:
            message["tool_calls"] = self._tool_calls()
        return self._envelope("chat.completion", {"message": message}, self._finish_reason()) | {
            "usage": self._usage("prompt_tokens", "completion_tokens")
        }

    def _provider_fields(self) -> Json:
        reasoning = {"reasoning_content": self.answer.reasoning} if self.answer.reasoning else {}
        return {**reasoning, **self.answer.fields}

    def _tool_calls(self) -> list[Json]:
        return [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": made.name, "arguments": made.arguments},
                **made.fields,
            }
            for call_id, made in self._calls()
        ]

    def _finish_reason(self) -> str:
        if self.answer.finish in ("length", "content_filter"):
            return self.answer.finish
        return "tool_calls" if self.answer.calls else "stop"

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        return self._envelope("chat.completion.chunk", {"delta": delta}, finish)

    def _envelope(self, kind: str, choice: Json, finish: str | None) -> Json:
        return {
            "id": f"chatcmpl-{self.number}",
            "object": kind,
            "created": 0,
            "model": self.model,
            "choices": [{"index": 0, **choice, "finish_reason": finish}],
        }


class ResponsesWording(Wording):
    def events(self) -> Iterator[Json]:
        yield {"type": "response.created", "response": self._response("in_progress", [])}
        part = "refusal" if self.answer.finish == "refusal" else "output_text"
        place = {"item_id": f"msg_{self.number}", "output_index": int(bool(self.answer.reasoning)), "content_index": 0}
        for piece in self._pieces():
            yield {"type": f"response.{part}.delta", "delta": piece, **place}
        if self.answer.finish == "dies":
            return
        whole = self.whole()
        for index, item in enumerate(whole["output"]):
            if item["type"] == "function_call":  # some clients put a call together from these alone
                yield {"type": "response.output_item.added", "output_index": index, "item": item | {"arguments": ""}}
                place = {"item_id": item["id"], "output_index": index}
                yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{whole['status']}", "response": whole}

    def whole(self) -> Json:
        finish = self.answer.finish
        if finish == "error":
            return self._response("failed", []) | {"error": _FAILURE}
        response = self._response("completed", list(self._items()))
        response["usage"] = self._usage("input_tokens", "output_tokens")
        if finish in ("length", "content_filter"):
            reason = "max_output_tokens" if finish == "length" else finish
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return response

    def _items(self) -> Iterator[Json]:
        answer = self.answer
        if answer.reasoning:
            yield {
                "type": "reasoning",
                "id": f"rs_{self.number}",
                "summary": [],
                "encrypted_content": answer.reasoning,
            }
        if self.text or not answer.calls:
            part: Json = {"type": "output_text", "text": self.text, "annotations": []}
            yield {
                "type": "message",
                "id": f"msg_{self.number}",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "refusal", "refusal": self.text} if answer.finish == "refusal" else part],
                **answer.fields,
            }
        for index, (call_id, made) in enumerate(self._calls()):
            yield {
                "type": "function_call",
                "id": f"fc_{self.number}_{index}",
                "call_id": call_id,
                "name": made.name,
                "arguments": made.arguments,
                "status": "completed",
                **made.fields,
            }

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": 0,
            "model": self.model,
            "status": status,
            "error": None,
            "output": output,
        }
