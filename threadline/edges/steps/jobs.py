"""What an attempt does. A job is prepared from the state under the session's lock, and runs outside it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from threadline.edges.steps.calling import call, call_through
from threadline.edges.steps.goto import destinations
from threadline.edges.steps.model_step import model_job
from threadline.edges.steps.services import AttemptServices
from threadline.errors import ToolError
from threadline.journal.entries import Question
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.records import OpenAsk
from threadline.journal.values import clean, dumps, plain
from threadline.logic.engine.draft import Code, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs import spelling
from threadline.logic.programs.context import Context
from threadline.logic.programs.graph import NO_DEFAULT, Ask, Goto, Graph
from threadline.logic.programs.options import Notice, optional_seconds
from threadline.logic.programs.shape import Misfit
from threadline.logic.step import Step
from threadline.logic.typed import hints
from threadline.logic.typed.outside import own_json

Result = dict[str, Any]  # fields of `Finished`
Job = Callable[[Context, AttemptServices], Awaitable[Result]]


def prepare(code: Code, step: Step) -> Job:
    """Raises Stop if today's code can't run the step."""
    if step.traits.calls_model:
        return model_job(code, step)
    if step.traits.calls_tool:
        return _tool_job(code, step)
    if step.traits.returns_update:
        return _graph_job(code, step)
    assert step.traits.background, f"No job runs a step of the kind {step.kind}."
    return _notify_job(code, step)


def _tool_job(code: Code, step: Step) -> Job:
    tool, arguments = code.tool(step), code.arguments(step)

    async def job(context: Context, services: AttemptServices) -> Result:
        given = {tool.context_parameter: context} if tool.context_parameter else {}
        try:
            returned = await call_through(tool.function, **arguments, **given)
        except ToolError as error:
            return {"value": clean(str(error)), "error": True}
        value = _as_result(returned)
        if (size := len(dumps(value).encode())) > MAX_VALUE_BYTES:
            return {
                "value": f"the tool ran, but its result of {size} bytes is over the limit of {MAX_VALUE_BYTES}.",
                "error": True,
            }
        return {"value": value}

    return job


def _as_result(returned: object) -> Any:
    """The tool has done its work, so a value with no JSON form must not look like a failure."""
    with suppress(Exception):
        return own_json(returned)
    with suppress(Exception):
        return clean(repr(returned))
    return f"the tool ran, and returned a {type(returned).__name__} that can't be written down."


def _graph_job(code: Code, step: Step) -> Job:
    graph, declared = code.graph, code.graph_step(step.name)
    with user_code(f'Step "{step.name}" can\'t use the saved state'):
        if declared.agent:
            raise TypeError("the step has become an agent")
        values = fitted_values(code)  # they don't change until every step of the round has ended
        state = graph.shape.state(values)
    fields = graph.shape.fields if code.format >= spelling.FORMAT else None  # another deploy may record the result

    async def job(context: Context, services: AttemptServices) -> Result:
        returned = await call(declared.function, state, *([context] if declared.takes_context else []))
        try:
            if not graph.shape.typed.runs_code:
                return _graph_result(graph, values, returned) | {"fields": fields}
            result: Result = await call(_graph_result, graph, values, returned)  # a validator may block
            return result | {"fields": fields}
        except ValueError as error:
            raise Misfit(f"what it returned can't be saved ({error})") from None

    return job


def _graph_result(graph: Graph[Any], values: Mapping[str, Any], returned: object) -> Result:
    update = returned.update if isinstance(returned, Goto | Ask) else returned
    if update is not None and not isinstance(update, Mapping):
        hint = " Return only the fields that changed." if hints.is_record(type(update)) else ""
        raise Misfit(f"it returned a {type(update).__name__}, not a dict, a Goto, an Ask or None.{hint}")
    result: Result = {"value": graph.shape.recorded(values, update or {})}
    if (size := len(dumps(result["value"]).encode())) > MAX_VALUE_BYTES:
        raise Misfit(f"its update of {size} bytes is over the limit of {MAX_VALUE_BYTES}")
    result["value"] = graph.shape.written_out(values, result["value"])
    if isinstance(returned, Goto):
        result["goto"] = destinations(graph, returned)
    elif isinstance(returned, Ask):
        result["question"] = _question(graph, values, returned)
    return result


def _question(graph: Graph[Any], values: Mapping[str, Any], ask: Ask) -> Question:
    has_default = ask.default is not NO_DEFAULT
    default = None
    if ask.into is not None:
        graph.shape.check_known({ask.into: None})
    if has_default and ask.into is not None:
        default = graph.shape.recorded(values, {ask.into: ask.default})[ask.into]
        graph.shape.check_update(values, {ask.into: graph.shape.as_update(ask.into, default)})
    elif has_default:
        default = plain(ask.default)
    return Question(
        text=clean(str(ask.question)),
        into=ask.into,
        deadline=optional_seconds("The deadline", ask.deadline),
        has_default=has_default,
        default=default,
    )


def _notify_job(code: Code, step: Step) -> Job:
    hook, program = code.found and code.found.on_ask, code.state.program
    ask = OpenAsk.model_validate(step.arguments)

    async def job(context: Context, services: AttemptServices) -> Result:
        if hook:
            event: Literal["opened", "deadline_near"] = "opened" if step.name == "opened" else "deadline_near"
            await call(hook, Notice(event, context.session_id, program, ask, context.idempotency_key))
        return {}

    return job
