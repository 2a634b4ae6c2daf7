"""An agent's own functions around its conversation: the checks of a message, and the wording of a tool's error."""

from collections.abc import Awaitable, Callable
from typing import Any

from threadline.edges.steps.calling import call
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.services import AttemptServices
from threadline.errors import Blocked, DefinitionError, explain
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.journal.values import clean
from threadline.logic.engine.draft import Code
from threadline.logic.engine.faults import TOOL_FAILED
from threadline.logic.programs.context import Context
from threadline.logic.programs.guards import Guard
from threadline.logic.step import Step


def check_job(code: Code, step: Step) -> Callable[[Context, AttemptServices], Awaitable[dict[str, Any]]]:
    message = code.state.judged_by(step).message
    checks = code.guards(step.planned.thread or e.MAIN, step.name)

    async def job(context: Context, services: AttemptServices) -> dict[str, Any]:
        text = message.content
        try:
            for check in checks:
                given = await _ask(check, text, context)
                text = text if given is None else given
            if message.role == "user" and not text.strip() and not message.images:
                raise Blocked  # nothing is left to answer
        except Blocked as blocked:
            return {"value": clean(blocked.reply), "blocked": True}
        return {"value": None if text == message.content else text}

    return job


async def worded(error: Exception, handler: Guard, context: Context) -> Fault:
    """A tool's fault, with what the model is to be told of it."""
    fault = fault_of(error)
    try:
        told = await _ask(handler, error, context)
    except Exception as own:  # the tool's error may be what it was there to hide
        also = "" if own is error else clean(f" (on_tool_error failed too: {explain(own)})")[:1000]
        return fault.model_copy(update={"told": TOOL_FAILED, "message": fault.message + also})
    return fault.model_copy(update={"told": f"Error: {fault.message}" if told is None else told})


async def _ask(guard: Guard, subject: object, context: Context) -> str | None:
    given = await call(guard.function, subject, *([context] if guard.takes_context else []))
    if given is not None and not isinstance(given, str):  # a False must not pass for "no objection"
        stop = "" if guard.option == "on_tool_error" else ", or raise Blocked"
        raise DefinitionError(f"{guard.name} returned a {type(given).__name__}. It must return text or None{stop}.")
    return given and clean(str.__str__(given))
