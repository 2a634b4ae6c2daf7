"""`ScriptedModel`: a model server on loopback whose replies a test writes."""

import base64
import contextlib
import itertools
import json
import re
import socket
import threading
import traceback
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from threadline.journal.records import Api
from threadline.logic.programs.files import File, from_data_url
from threadline.testing.model_replies import (
    Answer,
    ChatWording,
    HttpError,
    Json,
    Raw,
    ResponsesWording,
    ToolCall,
    Wording,
    call,
)

__all__ = ["Answer", "HttpError", "ModelRequest", "Raw", "ScriptedModel", "ToolCall", "call"]

Scripted = str | ToolCall | Sequence[ToolCall | str] | Answer | HttpError | Raw
Script = Sequence[Scripted] | Callable[["ModelRequest"], Scripted]

_SYSTEM = ("system", "developer")


@dataclass(frozen=True)
class ModelRequest:
    """One request that the model received.

    Attributes:
        api: The API that it came by.
        body: Its JSON.
        headers: Its headers, with names in lower case.
        path: Its URL's path.
    """

    api: Api
    body: Json
    headers: Mapping[str, str]
    path: str = ""

    @property
    def model(self) -> str:
        """The name of the model that it asked for."""
        return str(self.body.get("model"))

    @property
    def instructions(self) -> str | None:
        """The system prompt, whichever API was used."""
        if self.api == "responses":
            return self.body.get("instructions")
        return next((m["content"] for m in self.body["messages"] if m["role"] in _SYSTEM), None)

    @property
    def tools(self) -> list[str]:
        """The names of the tools that it offered."""
        described = (tool.get("function", tool) for tool in self.body.get("tools") or ())
        return [tool.get("name") or tool["type"] for tool in described]

    @cached_property
    def messages(self) -> list[Json]:
        """The conversation without the system prompt, in Chat Completions form whichever API was used."""
        messages = self.body["messages"] if self.api == "chat" else _as_chat(self.body["input"])
        return [message for message in messages if message["role"] not in _SYSTEM]

    @property
    def files(self) -> list[File]:
        """The files and the images that were sent as data, in order, whichever API was used."""
        found = []
        for part in (part for m in self.messages if isinstance(m.get("content"), list) for part in m["content"]):
            about = part.get("file") or part.get("image_url") or {}
            if file := from_data_url(about.get("file_data") or about.get("url", "")):
                found.append(File(base64.b64decode(file.data), file.media_type, about.get("filename")))
        return found


def _as_chat(items: str | list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": _chat_content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                made = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(made)
            case "function_call_output":
                messages.append(
                    {"role": "tool", "tool_call_id": item["call_id"], "content": _chat_content(item["output"])}
                )
    return messages


def _chat_content(content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = list(map(_chat_part, content))
    return "".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _chat_part(part: Json) -> Json:
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    if part["type"] == "input_file":
        return {"type": "file", "file": {name: value for name, value in part.items() if name != "type"}}
    return {"type": "text", "text": part.get("text", part.get("refusal"))}


def _flaw(request: ModelRequest) -> str | None:
    """Why a provider would refuse this conversation."""
    waiting: list[str] = []
    for message in request.messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return f"The result for {message['tool_call_id']!r} follows no open call with that id."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        elif "tool_calls" in message:
            waiting = [made["id"] for made in message["tool_calls"]]
            if not all(waiting) or len(set(waiting)) < len(waiting):
                return f"Call ids must be distinct and not empty: {waiting}."
    return f"These calls have no result straight after them: {waiting}." if waiting else None


def _embed(text: str, dimensions: int) -> list[float]:
    """A unit vector of hashed words, so that texts which share words are near each other."""
    counts = Counter(zlib.crc32(word.encode()) % dimensions for word in re.findall(r"\w+", text.lower()) or [""])
    length = sum(count * count for count in counts.values()) ** 0.5
    return [counts[index] / length for index in range(dimensions)]


class ScriptedModel:
    """Serves Chat Completions, Responses and embeddings for as long as its `with` block lasts.

    A reply is text, a `ToolCall`, a list of those, an `Answer`, an `HttpError` or a `Raw`.

    Args:
        script: Replies to give in order, or a function from the request to the reply, which may block.
        record: Whether to keep `requests`. A long benchmark shouldn't, as each holds a whole conversation.

    Attributes:
        requests: Each `ModelRequest` that it has received.
    """

    def __init__(self, script: Script = (), *, record: bool = True) -> None:
        self.script = script
        self.requests: list[ModelRequest] = []
        self._record = record

    @property
    def script(self) -> Script:
        """The replies, or the function that gives them. Setting it starts from the first again."""
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        self._script, self._positions = script, itertools.count()

    @property
    def url(self) -> str:
        """Its base URL, for an OpenAI client."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a worker at this model."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "sk-scripted-model-key"}

    def __enter__(self) -> Self:
        self._server = _Server(self._reply)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    def _reply(self, request: ModelRequest) -> Scripted:
        if self._record:
            self.requests.append(request)
        if flaw := _flaw(request):
            return HttpError(400, flaw)
        script = self._script
        if callable(script):
            return script(request)
        position = next(self._positions)
        if position >= len(script):
            return HttpError(400, f"The script has {len(script)} replies, and this is request {position + 1}.")
        return script[position]


class _Server(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, reply: Callable[[ModelRequest], Scripted]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply = reply
        self.numbers = itertools.count(1)
        self.connections: set[socket.socket] = set()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # tests kill clients
            super().handle()

    def finish(self) -> None:
        self.server.connections.discard(self.connection)
        with contextlib.suppress(ConnectionError):
            super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        size = int(self.headers.get("content-length", 0))
        received = self.rfile.read(size)
        if len(received) < size:
            raise ConnectionResetError
        try:
            reply = self._route(received)
        except Exception as error:  # a mistake in the script should fail the session at once, and be seen
            traceback.print_exc()
            reply = HttpError(400, f"The scripted model raised {error!r}.")
        if isinstance(reply, HttpError):
            kind = "server_error" if reply.status >= 500 else "invalid_request_error"
            error_body = {"error": {"message": reply.message, "type": kind, "code": reply.code}}
            reply = Raw(error_body, reply.status, headers=reply.headers)
        if isinstance(reply, Raw):
            self._send(reply)
        else:
            self._stream(reply)

    def _route(self, received: bytes) -> Wording | HttpError | Raw:
        body, endpoint = json.loads(received), self.path.partition("?")[0].rpartition("/")[2]
        if endpoint == "embeddings":
            return _embeddings(body)
        if endpoint not in ("completions", "responses"):
            return HttpError(404, f"There is nothing at {self.path}.")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = ModelRequest("responses" if endpoint == "responses" else "chat", body, headers, self.path)
        reply = self.server.reply(request)
        if isinstance(reply, HttpError | Raw):
            return reply
        streamed, chat = body.get("stream"), request.api == "chat"
        with_usage = not (chat and streamed) or body.get("stream_options", {}).get("include_usage", False)
        wording = (ChatWording if chat else ResponsesWording)(
            _as_answer(reply), request.model, next(self.server.numbers), len(received), with_usage
        )
        if streamed:
            return wording
        for _ in wording.events():
            pass
        if wording.answer.finish != "dies":
            return Raw(wording.whole())
        self.close_connection = True
        return Raw(b'{"id":', headers={"content-length": "1000"})

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, raw: Raw) -> None:
        body = raw.body if isinstance(raw.body, str | bytes) else json.dumps(raw.body)
        data = body.encode() if isinstance(body, str) else body
        self._begin(raw.status, {"content-type": raw.content_type, "content-length": str(len(data)), **raw.headers})
        self.wfile.write(data)

    def _stream(self, wording: Wording) -> None:
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        paced = not isinstance(wording.answer.text, str)
        for event in wording.events():
            name = f"event: {event['type']}\n" if "type" in event else ""
            self._chunk(f"{name}data: {json.dumps(event)}\n\n".encode())
            if paced:
                self.wfile.flush()
        if wording.answer.finish == "dies":
            self.close_connection = True
            return
        if isinstance(wording, ChatWording):
            self._chunk(b"data: [DONE]\n\n")
        self._chunk(b"")

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _as_answer(reply: str | ToolCall | Sequence[ToolCall | str] | Answer) -> Answer:
    if isinstance(reply, Answer):
        return reply
    parts = [reply] if isinstance(reply, str | ToolCall) else reply
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str | ToolCall) for part in parts):
        raise TypeError(f"a reply is text, a call, a list of them, an Answer, an HttpError or a Raw, not {reply!r}")
    text = "".join(part for part in parts if isinstance(part, str))
    return Answer(text, [part for part in parts if isinstance(part, ToolCall)])


def _embeddings(body: Json) -> Raw:
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    data = [
        {"object": "embedding", "index": index, "embedding": _embed(text, body.get("dimensions") or 256)}
        for index, text in enumerate(texts)
    ]
    tokens = sum(len(text) // 4 + 1 for text in texts)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return Raw({"object": "list", "model": body.get("model"), "data": data, "usage": usage})
