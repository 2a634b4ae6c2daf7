"""Where the SDK is intercepted.

Copies of the user's agents would miss those that a guardrail, a hook or a tool runs by itself. So a few of the SDK's
own functions are wrapped instead, once, and each does what it did unless it is called inside a hosted turn.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

from agents import Agent, FunctionTool, RunConfig, tool
from agents.run import AgentRunner
from agents.run_internal import (
    guardrails,
    run_loop,
    session_persistence,
    tool_actions,
    tool_execution,
    turn_preparation,
    turn_resolution,
)
from agents.run_internal.tool_execution import resolve_enabled_function_tools
from agents.run_internal.turn_resolution import process_model_response

from threadline.hosts.openai_agents import native_tools, sessions, survey, tools
from threadline.hosts.openai_agents.models import RecordedModel
from threadline.hosts.openai_agents.places import Place, at, current


@cache
def install() -> None:
    _divert(run_loop, "get_model", _get_model)
    _divert(import_module("agents.run"), "run_input_guardrails", _screen)
    _divert(run_loop, "run_input_guardrails_with_queue", _screen_stream)
    _divert(turn_resolution, "process_model_response", _read_reply)
    _divert(tool_execution, "resolve_enabled_function_tools", _enabled_tools)
    _divert(session_persistence, "_session_get_items", sessions.get_items)
    _divert(session_persistence, "_session_add_items", sessions.add_items)
    _divert(tool_execution, "_FunctionToolBatchExecutor", tools.RecordedBatch)
    _divert(tool_execution, "_execute_tool_input_guardrails", tools.check_input)
    _divert(tool_execution, "_invoke_function_tool_with_metadata", tools.invoke)
    _divert(tool, "maybe_invoke_function_tool_failure_error_function", tools.report_failure)
    for action in (tool_actions.ShellAction, tool_actions.ApplyPatchAction, tool_actions.CustomToolAction):
        _divert(action, "execute", partial(native_tools.execute, action.execute))
    run, run_streamed = AgentRunner.run, AgentRunner.run_streamed

    @wraps(run)
    async def placed_run(runner: AgentRunner, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if (place := current()) is None:
            return await run(runner, starting_agent, input, **options)
        with at(own := place.for_run(starting_agent, input)):
            await own.locate()
            result = await run(runner, starting_agent, input, **options)
        own.end()
        return result

    @wraps(run_streamed)
    def placed_stream(runner: AgentRunner, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        if (place := current()) is None:
            return run_streamed(runner, starting_agent, input, **options)
        with at(own := place.for_run(starting_agent, input)):
            result = run_streamed(runner, starting_agent, input, **options)
        if result.run_loop_task:
            result.run_loop_task.add_done_callback(lambda _: own.end())
        return result

    AgentRunner.run, AgentRunner.run_streamed = placed_run, placed_stream  # type: ignore[method-assign,assignment]


def _divert(owner: object, name: str, hosted: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original, updated=())
    def either(*positional: Any, **named: Any) -> Any:
        place = current()
        return original(*positional, **named) if place is None else hosted(place, *positional, **named)

    setattr(owner, name, either)


def _get_model(place: Place, agent: Agent[Any], config: RunConfig) -> RecordedModel:
    survey.check_config(config)
    return RecordedModel(turn_preparation.get_model(agent, config), agent, config, place)


async def _screen(place: Place, *given: Any) -> Any:
    if place.is_main and place.turn.progress.admitted:
        return []
    place.turn.is_screened |= place.is_main
    with at(place, "input"):
        return await guardrails.run_input_guardrails(*given)


async def _screen_stream(place: Place, *given: Any, **named: Any) -> Any:
    with at(place, "input"):
        return await guardrails.run_input_guardrails_with_queue(*given, **named)


def _read_reply(place: Place, *, agent: Agent[Any], all_tools: Any, handoffs: Any, **given: Any) -> Any:
    if offer := place.offer:
        all_tools, handoffs = offer.tools(agent, all_tools), offer.handoffs(agent, handoffs)
    return process_model_response(agent=agent, all_tools=all_tools, handoffs=handoffs, **given)


async def _enabled_tools(place: Place, agent: Agent[Any], context: Any) -> list[FunctionTool]:
    """The SDK would fail the run for a disabled tool, even if its call has finished."""
    enabled = await resolve_enabled_function_tools(agent, context)
    if place.offer is None:
        return enabled
    own = [one for one in agent.tools if isinstance(one, FunctionTool)]
    place.offer.disabled = {one.qualified_name for one in own} - {one.qualified_name for one in enabled}
    return own
