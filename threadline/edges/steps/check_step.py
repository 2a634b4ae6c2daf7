"""An agent's own functions around its conversation: the checks of a message, and the wording of a tool's error."""

import json
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from typing import Any

from threadline.edges.steps.calling import call
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.services import AttemptServices
from threadline.errors import Blocked, DefinitionError, explain
from threadline.journal import entries as e
from threadline.journal.records import Attachment, Fault
from threadline.journal.values import clean, cut, dumps
from threadline.logic.conversation import Queued
from threadline.logic.engine.draft import Code
from threadline.logic.engine.faults import TOOL_FAILED
from threadline.logic.programs import files
from threadline.logic.programs.context import Context
from threadline.logic.programs.guards import Guard
from threadline.logic.step import Step

Judge = Callable[[str], Awaitable[str]]

_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+"?)', re.DOTALL)  # an open one matches too, or the search is quadratic


def check_job(code: Code, step: Step) -> Callable[[Context, AttemptServices], Awaitable[dict[str, Any]]]:
    state, thread = code.state, step.planned.thread or e.MAIN
    message = (held := state.judged_by(step)).message
    threads = [thread, state.thread_for(held)] if isinstance(held, Queued) else [thread]
    checks = code.guards(step.name, *threads)
    is_json = message.role == "assistant" and code.agent(step.planned.agent).output is not None

    async def job(context: Context, services: AttemptServices) -> dict[str, Any]:
        async def judge(text: str) -> str:
            for check in checks:
                given = await _ask(check, text, context)
                text = text if given is None else given
            return text

        try:
            text = await judge(message.content)
            text = await _judge_escaped(text, judge) if is_json else text
            attached = [await _judge_file(file, judge) for file in message.files]
            if message.content.strip() and not (text.strip() or message.images or attached or message.tool_calls):
                raise Blocked  # nothing is left of it
        except Blocked as blocked:
            return {"value": clean(blocked.reply), "blocked": True}
        return {
            "value": None if text == message.content else text,
            "files": [] if attached == message.files else attached,
        }

    return job


async def _judge_escaped(text: str, judge: Judge) -> str:
    """In a typed answer, an escape such as `\\n` or `\\u00fc` would hide a string's words from a check."""
    parts = _JSON_STRING.split(text)
    for index in range(1, len(parts), 2):
        if "\\" in parts[index] and (meant := _decoded(parts[index])) and (given := await judge(meant)) != meant:
            parts[index] = dumps(given)
    return "".join(parts)


def _decoded(literal: str) -> str | None:
    try:
        return clean(json.loads(literal, strict=False))
    except ValueError:  # then the answer goes back for repair
        return None


async def _judge_file(file: Attachment, judge: Judge) -> Attachment:
    """The model reads a text file as part of the message."""
    if not files.is_text(file):
        return file
    given = await judge(text := files.content(file).decode(errors="replace"))
    return file if given == text else file.model_copy(update={"data": b64encode(given.encode()).decode()})


async def worded(error: Exception, handler: Guard, context: Context) -> Fault:
    """A tool's fault, with what the model is to be told of it."""
    fault = fault_of(error)
    try:
        told = await _ask(handler, error, context)
    except Exception as own:  # the tool's error may be what it was there to hide
        also = "" if own is error else cut(clean(f" (on_tool_error failed too: {explain(own)})"), 1000)
        return fault.model_copy(update={"told": TOOL_FAILED, "message": fault.message + also})
    return fault.model_copy(update={"told": f"Error: {fault.message}" if told is None else told})


async def _ask(guard: Guard, subject: object, context: Context) -> str | None:
    given = await call(guard.function, subject, *([context] if guard.takes_context else []))
    if given is not None and not isinstance(given, str):  # a False must not pass for "no objection"
        stop = "" if guard.option == "on_tool_error" else ", or raise Blocked"
        raise DefinitionError(f"{guard.name} returned a {type(given).__name__}. It must return text or None{stop}.")
    return given and clean(str.__str__(given))
