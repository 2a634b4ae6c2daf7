"""The scripted model and the OTLP collector, in a process of their own: `python -m benchmarks.backend PORT`.

Both keep a record of what reached them, by which a run is checked. While a clock runs they do as little as they can.
"""

import asyncio
import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from benchmarks.workload import CLERK, CROWD, DONE, SLOW, TALKER, TOKENS_A_SECOND, Message, filled
from threadline.testing.collector import decode

_JOB = re.compile(rb"Job (\S+): read (\d+) pages of (\d+) bytes")
_PAGE = re.compile(rb"Page (\d+) of")
_SLOW = float(os.environ.get(SLOW, 0))

calls: dict[str, list[tuple[int, int]]] = defaultdict(list)  # by job: each request's last page, and its page count
exports: list[bytes] = []
spans: dict[str, dict[str, Any]] = {}


def _calling(content: str | None, *wanted: tuple[str, str, dict[str, Any]]) -> Message:
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in wanted
    ]
    return {"role": "assistant", "content": content, "tool_calls": made}


def _reader(body: bytes) -> Message:
    """Asks for the page after the last one that it is shown, so it goes on only if the tool really ran."""
    found = _JOB.search(body)
    assert found is not None
    job, pages, size = found[1].decode(), int(found[2]), int(found[3])
    last = _PAGE.match(body, max(body.rfind(b"Page "), 0))
    read = int(last[1]) if last else 0
    calls[job].append((read, body.count(b"Page ")))
    if read == pages:
        return {"role": "assistant", "content": DONE}
    arguments = {"job": job, "number": read + 1, "size": size}
    return _calling(filled(f"Note {read} on {job}: ", size), (f"call_{read + 1}", "read_page", arguments))


def _clerk(body: bytes) -> Message:
    """Pays when told to, and hands a job to the reader at the same time if there is one."""
    last = json.loads(body)["messages"][-1]
    if last["role"] == "tool":
        return {"role": "assistant", "content": DONE}
    if not last["content"].startswith("Pay."):
        return {"role": "assistant", "content": f"Noted: {last['content']}"}
    wanted = [("call_pay", "pay", {"amount": 120})]
    if job := last["content"].removeprefix("Pay.").strip():
        wanted.append(("call_reader", "reader", {"request": job}))
    return _calling(None, *wanted)


def _crowd(body: bytes) -> Message:
    """Told "TOOL COUNT SECONDS", makes that many calls in one reply, and then says how many came back right."""
    asked, *later = json.loads(body)["messages"]
    if later:
        right = sum(message.get("tool_call_id") == f"call_{message['content']}" for message in later)
        return {"role": "assistant", "content": f"{right} results."}
    name, count, seconds = asked["content"].split()
    return _calling(None, *((f"call_{n}", name, {"number": n, "seconds": float(seconds)}) for n in range(int(count))))


def _chunk(delta: Message, finish: str | None = None) -> str:
    envelope = {"id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps(envelope | {'choices': [choice]})}\n\n"


async def _paced(count: int) -> AsyncIterator[int]:
    began = time.monotonic()
    for number in range(count):
        await asyncio.sleep(began + number / TOKENS_A_SECOND - time.monotonic())
        yield number


async def _talker(body: bytes) -> AsyncIterator[str]:
    """Told a number, streams that many tokens. Each is the time at which it was written."""
    async for number in _paced(int(json.loads(body)["messages"][-1]["content"])):
        yield _chunk({"content": f" {time.time():.4f}" if number else f"{time.time():.4f}"})
    yield _chunk({}, "stop") + "data: [DONE]\n\n"


async def _slowly(message: Message, finish: str) -> AsyncIterator[str]:
    """Its text in even pieces, and then its calls."""
    text, count = message["content"], round(_SLOW * TOKENS_A_SECOND)
    async for number in _paced(count + 1):
        if piece := text[len(text) * number // count : len(text) * (number + 1) // count]:
            yield _chunk({"content": piece})
    calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls", ()))]
    yield _chunk({"tool_calls": calls} if calls else {}, finish) + "data: [DONE]\n\n"


async def complete(request: Request) -> Response:
    body = await request.body()
    if f'"model":"{TALKER}"'.encode() in body:
        return StreamingResponse(_talker(body), media_type="text/event-stream")
    parts = {CLERK: _clerk, CROWD: _crowd}
    message = next((part for name, part in parts.items() if f'"model":"{name}"'.encode() in body), _reader)(body)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    if _SLOW and b'"stream":true' in body:
        return StreamingResponse(_slowly(message, finish), media_type="text/event-stream")
    if _SLOW:
        await asyncio.sleep(_SLOW)
    choice = {"index": 0, "message": message, "finish_reason": finish}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 10, "total_tokens": len(body) // 4 + 10}
    envelope = {"id": "scripted", "object": "chat.completion", "created": 0, "model": "scripted"}
    return JSONResponse(envelope | {"choices": [choice], "usage": usage})


async def collect(request: Request) -> Response:
    exports.append(await request.body())
    return Response(media_type="application/x-protobuf")


async def calls_seen(request: Request) -> Response:
    return JSONResponse(calls)


async def spans_seen(request: Request) -> Response:
    while exports:
        for span in decode(exports.pop()):
            session = span.attributes.get("session.id")
            spans[span.span_id] = {"trace": span.trace_id, "parent": span.parent_id, "session": session}
    return JSONResponse(spans)


if __name__ == "__main__":
    routes = [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/traces", collect, methods=["POST"]),
        Route("/calls", calls_seen),
        Route("/spans", spans_seen),
    ]
    uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=3600)
