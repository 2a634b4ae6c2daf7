"""The job that every system does: a model asks for pages one at a time, and a tool returns them."""

import hashlib
import json
import os
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Message = dict[str, Any]

READER = "reader"  # the scripted model's parts
CLERK = "clerk"
CROWD = "crowd"
TALKER = "talker"
TOKENS_A_SECOND = 40  # of the talker
DONE = "All done."
LEDGER = "BENCHMARK_LEDGER"  # names the file in which steps note that they ran
BATCH = "BENCHMARK_BATCH"  # if set, the clerk has `batch=True`
SLOW = "BENCHMARK_SLOW"  # if set, the seconds that the reader takes over each reply. It is then asked to stream.

_FIELDS = {"job": {"type": "string"}, "number": {"type": "integer"}, "size": {"type": "integer"}}
_TOOL = {
    "name": "read_page",
    "description": "Return one page of a job.",
    "parameters": {"type": "object", "properties": _FIELDS, "required": list(_FIELDS)},
}


def prompt(job: str, steps: int, size: int) -> str:
    """Half of the steps are model calls and half are tool calls. The closing answer is one more."""
    return f"Job {job}: read {steps // 2} pages of {size} bytes."


def numbers(prompt: str) -> list[int]:
    """A map's items: one for each step of the job."""
    return list(range(2 * int(prompt.split()[3])))


def filled(start: str, size: int) -> str:
    """Text that never repeats, so that no system can store it once for all steps."""
    return (start + hashlib.shake_128(start.encode()).hexdigest(size // 2))[: max(size, len(start))]


async def read_page(job: str, number: int, size: int) -> str:
    """Return one page of a job."""
    return filled(f"Page {number} of {job}: ", size)


def note(*words: object) -> None:
    with open(os.environ[LEDGER], "a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")


async def square(number: int) -> int:
    note(number)
    return number * number


@cache
def openai_client() -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    return AsyncOpenAI(max_retries=0)


async def call_model(messages: list[Message]) -> Message:
    """Through `post`, as threadline does: `chat.completions.create` walks the whole conversation each time."""
    body = {"model": READER, "messages": messages, "tools": [{"type": "function", "function": _TOOL}]}
    if SLOW in os.environ:
        return await _streamed(body)
    reply: Any = await openai_client().post("/chat/completions", cast_to=object, body=body)
    return reply["choices"][0]["message"]


async def _streamed(body: dict[str, Any]) -> Message:
    from openai import AsyncStream

    options: Any = {"cast_to": object, "stream": True, "stream_cls": AsyncStream[object]}
    message: Message = {"role": "assistant", "content": ""}
    async for chunk in await openai_client().post("/chat/completions", body=body | {"stream": True}, **options):
        delta = chunk["choices"][0]["delta"]
        message |= delta | {"content": message["content"] + delta.get("content", "")}
    return message


async def call_tool(call: dict[str, Any]) -> Message:
    page = await read_page(**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": page}
