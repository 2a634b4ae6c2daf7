"""Anthropic's, Gemini's and Bedrock's APIs on loopback. Each refuses what its provider documents that it refuses."""

import base64
import hashlib
import itertools
import json
import re
import struct
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

KEY = "dummy-key-0123456789"
SESSION_TOKEN = "dummy-session-token-0123456789"
CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass
class Says:
    """A scripted reply. `calls` are pairs of a name and arguments. `ends` is the provider's finish reason."""

    text: str | list[str] = ""
    calls: list = field(default_factory=list)
    thinking: str | None = None
    redacted: bool = False
    ends: str | None = None
    tokens: tuple = (100, 20, 0, 0)  # uncached input, output, read from the cache, written to it
    then: object = None  # after the text of a stream: "stops", "dies", a `Fails`, or an event to wait for

    @property
    def pieces(self):
        return [self.text] if self.text and isinstance(self.text, str) else list(self.text)


@dataclass
class Fails:
    status: int
    code: str
    message: str
    headers: dict = field(default_factory=dict)
    details: list = field(default_factory=list)


class Invalid(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Invalid(message)


def signature(*signed):
    return base64.b64encode(hashlib.sha256(repr(signed).encode()).digest()).decode()


def check_schema(schema):
    require(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
    require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "input_schema does not support anyOf at the top level")


def check_enforced_schema(schema):
    text = json.dumps(schema)
    require(not re.search(r'"(minimum|maximum|minLength|maxLength)":', text), "Schema has unsupported constraints")
    require(text.count('"type": "object"') == text.count('"additionalProperties": false'), "An object must be closed")
    for name, part in schema.get("$defs", {}).items():
        require(f'"#/$defs/{name}"' not in json.dumps(part), "Recursive schemas are not supported")


def check_claude_turns(turns, thinking):
    """Each turn is a role and its blocks, as ("text", text), ("call", id), ("result", id) or ("thinking", signed)."""
    waiting, seen, opener = [], set(), None
    for role, blocks in turns:
        require(blocks, "all messages must have non-empty content")
        kinds = [kind for kind, _ in blocks]
        require(all(value.strip() for kind, value in blocks if kind == "text"), "text content blocks must be non-empty")
        require(all(value for kind, value in blocks if kind == "thinking"), "Invalid `signature` in `thinking` block")
        results = [value for kind, value in blocks if kind == "result"]
        require(sorted(results) == sorted(waiting), "`tool_use` ids must have `tool_result` blocks immediately after")
        require(set(kinds[: len(results)]) <= {"result"}, "`tool_result` blocks must come first")
        waiting = [value for kind, value in blocks if kind == "call"]
        for call_id in waiting:
            require(CALL_ID.fullmatch(call_id), "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
            require(call_id not in seen, "`tool_use` ids must be unique")
            seen.add(call_id)
        opener = (opener or kinds[0]) if role == "assistant" else opener if results else None
    require(turns[0][0] == turns[-1][0] == "user", "The conversation must start and end with a user message")
    if (thinking or {}).get("type") == "enabled":
        require(opener in (None, "thinking"), f"Expected `thinking` or `redacted_thinking`, but found `{opener}`.")


class Server:
    """`script` is a list of replies, or a function from the request's body. `refusals` has each broken rule."""

    def __init__(self):
        self.script, self.requests, self.headers, self.refusals = [], [], [], []
        self._ids = itertools.count(1)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def reply(self, path, headers, body):
        self.requests.append(body)
        self.headers.append(headers)
        try:
            require(any(KEY in value for value in headers.values()), "The request has no credentials")
            self.check(self.model_in(path, body), body)
        except Invalid as invalid:
            self.refusals.append(str(invalid))
            return Fails(400, self.invalid, str(invalid))
        if callable(self.script):
            return self.script(body)
        return self.script.pop(0) if self.script else Fails(400, self.invalid, "The script has no more replies.")


class Anthropic(Server):
    provider, model, invalid, stream_type = (
        "anthropic",
        "claude-haiku-4-5",
        "invalid_request_error",
        "text/event-stream",
    )

    @property
    def env(self):
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}

    def model_in(self, path, body):
        return body["model"]

    def streams(self, path, body):
        return body.get("stream")

    def check(self, model, body):
        require(body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens is below the budget")
        require(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control")
        require(sum(bool(tool.get("strict")) for tool in body.get("tools", [])) <= 20, "Too many strict tools")
        for tool in body.get("tools", []):
            check_schema(tool["input_schema"])
        if form := body.get("output_config", {}).get("format"):
            check_enforced_schema(form["schema"])
        turns = [(m["role"], [self._block(model, block) for block in m["content"]]) for m in body["messages"]]
        check_claude_turns(turns, body.get("thinking"))

    def _block(self, model, block):
        match block["type"]:
            case "text":
                return "text", block["text"]
            case "thinking":
                return "thinking", block["signature"] == signature("anthropic", model, block["thinking"])
            case "redacted_thinking":
                return "thinking", block["data"] == signature("anthropic", model)
            case "tool_use":
                require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
                return "call", block["id"]
            case "tool_result":
                return "result", block["tool_use_id"]
        return block["type"], None

    def whole(self, model, says):
        blocks = [{"type": "redacted_thinking", "data": signature("anthropic", model)}] * says.redacted
        if says.thinking is not None:
            signed = signature("anthropic", model, says.thinking)
            blocks.append({"type": "thinking", "thinking": says.thinking, "signature": signed})
        blocks += [{"type": "text", "text": "".join(says.pieces)}] * bool(says.pieces)
        blocks += [{"type": "tool_use", "id": f"toolu_{next(self._ids)}", "name": n, "input": a} for n, a in says.calls]
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": says.ends or ("tool_use" if says.calls else "end_turn"),
            "usage": dict(zip(names, says.tokens, strict=True)),
        }

    def events(self, model, says):
        """None marks the place where `Says.then` happens."""
        whole = self.whole(model, says)
        start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield self._event("message_start", message=start)
        for index, block in enumerate(whole["content"]):
            empty, deltas = {}, []
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in says.pieces]
            elif block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty]
            elif block["type"] == "tool_use":
                empty, text = {"input": {}}, json.dumps(block["input"]) if block["input"] else ""
                deltas = [{"type": "input_json_delta", "partial_json": half} for half in (text[:5], text[5:])]
            yield self._event("content_block_start", index=index, content_block=block | empty)
            yield from (self._event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield self._event("content_block_stop", index=index)
        yield None
        ended = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield self._event("message_delta", delta=ended, usage={"output_tokens": says.tokens[1]})
        yield self._event("message_stop")

    def _event(self, type, **fields):
        return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()

    def error(self, fails):
        return {}, {"type": "error", "error": {"type": fails.code, "message": fails.message}}

    def error_event(self, fails):
        return self._event(**self.error(fails)[1])


class Gemini(Server):
    provider, model, invalid, stream_type = "gemini", "gemini-3-flash-preview", "INVALID_ARGUMENT", "text/event-stream"

    @property
    def env(self):
        return {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": KEY}

    def model_in(self, path, body):
        return re.search(r"models/([^:]+):", path)[1]

    def streams(self, path, body):
        return ":streamGenerateContent" in path

    def check(self, model, body):
        for tool in body.get("tools", []):
            for declared in tool["functionDeclarations"]:
                require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", declared["name"]), "Invalid function name.")
                check_schema(declared.get("parametersJsonSchema") or declared["parameters_json_schema"])
        waiting, unsigned, before = [], False, None
        for content in body["contents"]:
            parts = content.get("parts")
            require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
            require(parts, "contents.parts must not be empty.")
            results = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
            require(results == waiting, "The number of function response parts must equal that of function calls.")
            calls = [part for part in parts if "functionCall" in part]
            waiting = [part["functionCall"]["name"] for part in calls]
            require(not calls or before == "user", "A function call turn must come after a user turn.")
            for part in parts:
                require(part.get("text") != "" or "thoughtSignature" in part, "A text part must not be empty.")
                if "thoughtSignature" in part:
                    own = base64.b64decode(signature("gemini", model))
                    given = base64.urlsafe_b64decode(part["thoughtSignature"])
                    require(given in (own, b"skip_thought_signature_validator"), "Corrupted thought signature.")
            began_turn = content["role"] == "user" and not results
            unsigned = not began_turn and (unsigned or bool(calls and "thoughtSignature" not in calls[0]))
            before = content["role"]
        require(not unsigned, "Function call is missing a thought_signature in functionCall parts.")
        require(before == "user", "Please ensure that the request ends with a user role.")

    def _parts(self, model, says):
        parts = [{"text": says.thinking, "thought": True}] if says.thinking else []
        parts += [{"text": piece} for piece in says.pieces]
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in says.calls]
        if calls:  # the first call bears the signature, or else an empty last part
            calls[0]["thoughtSignature"] = signature("gemini", model)
        elif says.thinking is not None:
            parts.append({"text": "", "thoughtSignature": signature("gemini", model)})
        return parts + calls

    def _chunk(self, model, parts, says=None):
        chunk = {"candidates": [{"content": {"role": "model", "parts": parts}}], "modelVersion": model}
        if says:
            fresh, output, cached, _ = says.tokens
            chunk["candidates"][0]["finishReason"] = says.ends or "STOP"
            thoughts = output // 2 if says.thinking else 0
            chunk["usageMetadata"] = {
                "promptTokenCount": fresh + cached,
                "cachedContentTokenCount": cached,
                "candidatesTokenCount": output - thoughts,
                "thoughtsTokenCount": thoughts,
                "totalTokenCount": fresh + cached + output,
            }
        return chunk

    def whole(self, model, says):
        return self._chunk(model, self._parts(model, says), says)

    def events(self, model, says):
        yield from (self._event(self._chunk(model, [part])) for part in self._parts(model, says))
        yield None
        yield self._event(self._chunk(model, [{"text": ""}], says))

    def _event(self, data):
        return f"data: {json.dumps(data)}\r\n\r\n".encode()

    def error(self, fails):
        return {}, {
            "error": {"code": fails.status, "status": fails.code, "message": fails.message, "details": fails.details}
        }

    def error_event(self, fails):
        return self._event(self.error(fails)[1])


class Bedrock(Server):
    provider, model = "bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    invalid, stream_type = "ValidationException", "application/vnd.amazon.eventstream"

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_SESSION_TOKEN": SESSION_TOKEN,
        }

    def model_in(self, path, body):
        return unquote(path.split("/")[2])

    def streams(self, path, body):
        return path.endswith("/converse-stream")

    def check(self, model, body):
        roles = [message["role"] for message in body["messages"]]
        require(all(a != b for a, b in itertools.pairwise(roles)), "A conversation must alternate between roles.")
        require(json.dumps(body).count('"cachePoint"') <= 4, "A maximum of 4 cache points may be provided.")
        for tool in body.get("toolConfig", {}).get("tools", []):
            if spec := tool.get("toolSpec"):
                check_schema(spec["inputSchema"]["json"])
        if form := body.get("outputConfig", {}).get("textFormat"):
            check_enforced_schema(json.loads(form["structure"]["jsonSchema"]["schema"]))
        turns = [(m["role"], [self._block(model, body, block) for block in m["content"]]) for m in body["messages"]]
        check_claude_turns(turns, body.get("additionalModelRequestFields", {}).get("thinking"))

    def _block(self, model, body, block):
        [(kind, value)] = block.items()
        require("toolConfig" in body or not kind.startswith("tool"), "The toolConfig field must be defined.")
        match kind:
            case "reasoningContent" if "redactedContent" in value:
                return "thinking", base64.b64decode(value["redactedContent"]).decode() == signature("bedrock", model)
            case "reasoningContent":
                thought = value["reasoningText"]
                return "thinking", thought["signature"] == signature("bedrock", model, thought["text"])
            case "toolUse":
                return "call", value["toolUseId"]
            case "toolResult":
                require(all(part.get("text", "x").strip() for part in value["content"]), "The text field is blank.")
                return "result", value["toolUseId"]
        return kind, value

    def whole(self, model, says):
        hidden = base64.b64encode(signature("bedrock", model).encode()).decode()
        blocks = [{"reasoningContent": {"redactedContent": hidden}}] * says.redacted
        if says.thinking is not None:
            thought = {"text": says.thinking, "signature": signature("bedrock", model, says.thinking)}
            blocks.append({"reasoningContent": {"reasoningText": thought}})
        blocks += [{"text": "".join(says.pieces)}] * bool(says.pieces)
        blocks += [
            {"toolUse": {"toolUseId": f"tooluse_{next(self._ids)}", "name": n, "input": a}} for n, a in says.calls
        ]
        names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": says.ends or ("tool_use" if says.calls else "end_turn"),
            "usage": dict(zip(names, says.tokens, strict=True)) | {"totalTokens": sum(says.tokens)},
            "metrics": {"latencyMs": 1},
        }

    def events(self, model, says):
        whole = self.whole(model, says)
        yield self._event("messageStart", role="assistant")
        for index, block in enumerate(whole["output"]["message"]["content"]):
            if use := block.get("toolUse"):
                arguments = use.pop("input")
                deltas = [{"toolUse": {"input": json.dumps(arguments) if arguments else ""}}]
                yield self._event("contentBlockStart", contentBlockIndex=index, start={"toolUse": use})
            elif thought := block.get("reasoningContent"):
                deltas = [{"reasoningContent": {k: v}} for k, v in thought.get("reasoningText", thought).items()]
            else:
                deltas = [{"text": piece} for piece in says.pieces]
            yield from (self._event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
            yield self._event("contentBlockStop", contentBlockIndex=index)
        yield None
        yield self._event("messageStop", stopReason=whole["stopReason"])
        yield self._event("metadata", usage=whole["usage"], metrics=whole["metrics"])

    def _event(self, type, **payload):
        return self._frame({":message-type": "event", ":event-type": type}, payload)

    def _frame(self, headers, payload):
        """One message of AWS's binary event stream: lengths, headers and payload, with two checksums."""
        head = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in (headers | {":content-type": "application/json"}).items()
        )
        data = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(head) + len(data), len(head))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
        return message + struct.pack(">I", zlib.crc32(message))

    def error(self, fails):
        return {"x-amzn-ErrorType": fails.code}, {"message": fails.message}

    def error_event(self, fails):
        kind = fails.code[0].lower() + fails.code[1:]
        return self._frame({":message-type": "exception", ":exception-type": kind}, {"message": fails.message})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        api, body = self.server.owner, json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = api.reply(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        if isinstance(reply, Fails):
            headers, error = api.error(reply)
            self._send(reply.status, headers | reply.headers, error)
        elif api.streams(self.path, body):
            self._stream(api, api.events(api.model_in(self.path, body), reply), reply.then)
        else:
            self._send(200, {}, api.whole(api.model_in(self.path, body), reply))

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, headers, body):
        data = json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **headers})
        self.wfile.write(data)

    def _stream(self, api, events, then):
        self._begin(200, {"content-type": api.stream_type, "transfer-encoding": "chunked"})
        for event in events:
            if event is not None:
                self._chunk(event)
            elif isinstance(then, threading.Event):
                then.wait(60)
            elif then == "dies":
                self.close_connection = True
                return
            elif then:
                if isinstance(then, Fails):
                    self._chunk(api.error_event(then))
                break
        self._chunk(b"")

    def _chunk(self, data):
        try:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        except OSError:  # the caller was cancelled or killed
            self.close_connection = True
