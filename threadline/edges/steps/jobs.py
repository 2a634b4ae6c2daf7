"""What an attempt does. A job is prepared from the state under the session's lock, and runs outside it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from threadline.edges.steps import returned
from threadline.edges.steps.calling import call, call_through
from threadline.edges.steps.check_step import check_job, worded
from threadline.edges.steps.hosting.start import Start
from threadline.edges.steps.model_step import model_job
from threadline.edges.steps.returned import Result as Result
from threadline.edges.steps.services import AttemptServices
from threadline.errors import DefinitionError, ToolError
from threadline.journal.entries import MAIN
from threadline.journal.records import OpenAsk
from threadline.journal.values import clean
from threadline.logic.engine import maps, undoing
from threadline.logic.engine.draft import Code, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs import spelling
from threadline.logic.programs.context import Context
from threadline.logic.programs.options import Notice
from threadline.logic.programs.shape import Misfit
from threadline.logic.step import Step

Job = Callable[[Context, AttemptServices], Awaitable[Result]]


def prepare(code: Code, step: Step) -> Job:
    """Raises Stop if today's code can't run the step."""
    if step.traits.hosts or step.traits.inline:
        return Start.of(code) if step.traits.hosts else _not_here
    if step.traits.calls_model:
        return model_job(code, step)
    if step.traits.calls_tool:
        return _tool_job(code, step)
    if step.traits.checks:
        return check_job(code, step)
    if step.traits.takes_item:
        return _item_job(code.around(step), step)
    if step.traits.returns_update:
        return _graph_job(code.around(step), step)
    assert step.traits.background, f"No job runs a step of the kind {step.kind}."
    return _notify_job(code, step)


async def _not_here(context: Context, services: AttemptServices) -> Result:
    raise DefinitionError("A hosted call is made only by its framework.")


def _tool_job(code: Code, step: Step) -> Job:
    tool, arguments = code.tool(step), code.arguments(step)
    handlers = [] if step.planned.guards else code.guards("on_tool_error", step.planned.thread or MAIN)

    async def job(context: Context, services: AttemptServices) -> Result:
        given = {tool.context_parameter: context} if tool.context_parameter else {}
        try:
            return returned.of_tool(await call_through(tool.function, **arguments, **given))
        except ToolError as error:
            return {"value": clean(str(error)), "error": True}
        except Exception as error:
            if not handlers:
                raise
            return {"fault": await worded(error, handlers[-1], context)}

    return job


def _item_job(code: Code, step: Step) -> Job:
    save = partial(returned.of_item, code.graph, code.step_of(step).into)
    return _function_job(code, step, maps.item(code, step), save)


def _graph_job(code: Code, step: Step) -> Job:
    graph = code.graph
    with user_code(f'Step "{step.name}" can\'t use the saved state'):
        # A frame's values don't change until every step of the round has ended.
        values = undoing.values_for(code, step) if step.traits.undoes else fitted_values(code)
        state = graph.shape.state(values)
    return _function_job(code, step, state, partial(returned.of_step, graph, values, is_undo=step.traits.undoes))


def _function_job(code: Code, step: Step, given: Any, save: Callable[[object], Result]) -> Job:
    shape, declared = code.graph.shape, code.step_of(step)
    fields = shape.fields if code.format >= spelling.FORMAT else None  # another deploy may record the result

    async def job(context: Context, services: AttemptServices) -> Result:
        value = await call(declared.function, given, *([context] if declared.takes_context else []))
        try:
            result: Result = await call(save, value) if shape.typed.runs_code else save(value)  # a validator may block
        except ValueError as error:
            raise Misfit(f"what it returned can't be saved ({error})") from None
        return result | {"fields": fields}

    return job


def _notify_job(code: Code, step: Step) -> Job:
    hooked = code.found and code.found.parts.get(step.planned.agent or "", code.found)
    hook, program, ask = hooked and hooked.on_ask, code.state.program, OpenAsk.model_validate(step.arguments)
    event: Any = step.name

    async def job(context: Context, services: AttemptServices) -> Result:
        if hook:
            await call(hook, Notice(event, context.session_id, program, ask, context.idempotency_key))
        return {}

    return job
