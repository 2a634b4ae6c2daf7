"""Where threadline steps into ADK. Outside a hosted step, each wrapper only calls what it wraps.

A plugin can't do this. One that answers for a model or a tool skips the application's own callbacks, and none sees
a summariser's calls, or those inside an AgentTool that leaves plugins out.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from google.adk.agents import InvocationContext, llm_agent
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.flows.llm_flows.tools import _caller
from google.adk.models import BaseLlm
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.sessions import State
from google.adk.telemetry.tracing import tracer
from google.adk.tools import agent_tool
from google.adk.workflow import FunctionNode, _llm_agent_wrapper
from google.adk.workflow._tool_node import _ToolNode
from opentelemetry import trace

from threadline.errors import DefinitionError
from threadline.hosts.adk import models, responses, tools
from threadline.hosts.adk.effects import Lost
from threadline.hosts.adk.level import Level, caller, current
from threadline.hosts.adk.misfits import Misfit
from threadline.hosts.adk.values import shown

Original = Callable[..., Any]


@functools.cache
def install() -> None:
    _wrap(BaseLlmFlow, "_handle_before_model_callback", _begin_step)
    _wrap(BaseLlmFlow, "_finalize_model_response_event", _end_step)
    _wrap(_caller, "_execute_single_prepared_call", _respond)
    _wrap(PluginManager, "run_before_tool_callback", _before_tool)
    _wrap(_caller, "_run_callbacks", _run_callbacks)
    _wrap(_caller, "_call_tool_async", _call_tool)
    _wrap(_caller, "apply_confirmation_gate", _gate)
    _wrap(_ToolNode, "_run_tool_with_plugin_callbacks", _run_tool_node)
    _wrap(FunctionNode, "_run_impl", _run_function_node)
    _wrap(InvocationContext, "_enqueue_event", _enqueue)
    _wrap(State, "__getitem__", _read_state)
    for module in (llm_agent, _llm_agent_wrapper, agent_tool):
        _wrap(module, "validate_schema", _validate)
    _wrap(tracer, "start_span", _no_span)
    _wrap(tracer, "start_as_current_span", _no_current_span)
    _wrap_model(BaseLlm)
    # ADK imports a provider's class when an agent first names one of its models.
    setattr(BaseLlm, "__pydantic_init_subclass__", classmethod(lambda kind, **_: _wrap_model(kind)))  # noqa: B010


def _wrap(owner: Any, name: str, hosted: Callable[..., Any]) -> None:
    if (original := getattr(owner, name, None)) is None:
        raise DefinitionError(f"This google-adk has no `{name}`, so its calls can't be recorded. Install 2.17.")

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        level = current.get()
        return original(*args, **kwargs) if level is None else hosted(level, original, *args, **kwargs)

    vars(wrapper)["threadline"] = True
    setattr(owner, name, wrapper)


def _wrap_model(kind: Any) -> None:
    if not hasattr(kind.generate_content_async, "threadline"):
        _wrap(kind, "generate_content_async", _generate)
    for subclass in kind.__subclasses__():
        _wrap_model(subclass)


def _generate(level: Level, original: Original, llm: Any, llm_request: Any, *args: Any, **kwargs: Any) -> Any:
    return models.generate(level, llm, llm_request, lambda: original(llm, llm_request, *args, **kwargs))


def _begin_step(level: Level, original: Original, flow: Any, context: Any, request: Any, event: Any) -> Any:
    level.steps[id(request)] = level.next_step(context)
    weakref.finalize(request, level.steps.pop, id(request))
    return original(flow, context, request, event)


def _end_step(level: Level, original: Original, flow: Any, request: Any, response: Any, event: Any) -> Any:
    models.replied(level, level.steps[id(request)], response, event.branch)
    return original(flow, request, response, event)


def _validate(level: Level, original: Original, schema: Any, text: str) -> Any:
    try:
        return original(schema, text)
    except ValueError as error:
        if step := level.ledger.texts.get(text.strip()):
            level.ledger.misfits.append(Misfit(error, step, schema))
        raise


def _read_state(level: Level, original: Original, state: Any, key: str) -> Any:
    if isinstance(value := original(state, key), Lost):
        level.stop(value.error())
    return value


def _respond(level: Level, original: Original, context: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    return responses.respond(level, call, lambda: original(context, call, *args, **kwargs))


def _before_tool(level: Level, original: Original, *args: Any, **kwargs: Any) -> Any:
    return responses.unless_begun(level, kwargs["tool_context"], lambda: original(*args, **kwargs))


def _run_callbacks(level: Level, original: Original, *args: Any, **kwargs: Any) -> Any:
    is_before = kwargs["callback_type"].name == "BEFORE_TOOL"
    return _before_tool(level, original, *args, **kwargs) if is_before else original(*args, **kwargs)


def _call_tool(level: Level, _: Original, tool: Any, args: Any, tool_context: Any) -> Any:
    return tools.call_tool(level, tool, args, tool_context)


async def _gate(level: Level, original: Original, tool: Any, arguments: Any, context: Any) -> Any:
    """ADK runs a tool that was rejected unless its rule still asks, and has no place for the reason."""
    if context.tool_confirmation is not None and not context.tool_confirmation.confirmed:
        return tools.rejection(context.tool_confirmation.hint)
    level.confirmations.arguments[caller(context)] = shown(arguments)
    return await responses.unless_begun(level, context, lambda: original(tool, arguments, context))


def _run_tool_node(level: Level, original: Original, node: Any, **kwargs: Any) -> Any:
    return original(tools.with_recorded_tool(level, node), **kwargs)


def _run_function_node(level: Level, original: Original, node: Any, *, ctx: Any, node_input: Any) -> Any:
    return original(tools.with_recorded_function(level, node, ctx), ctx=ctx, node_input=node_input)


def _enqueue(level: Level, original: Original, context: Any, event: Any) -> Any:
    wait = original(context, event)
    return tools.enqueue(level, context, event, wait) if context.session is level.session else wait


def _no_span(_: Level, __: Original, name: str, context: Any = None, *args: Any, **kwargs: Any) -> trace.Span:
    """The journal makes the spans. ADK's would count each model call twice, and again in each replay."""
    return trace.NonRecordingSpan(trace.get_current_span(context).get_span_context())


def _no_current_span(level: Level, original: Original, name: str, *args: Any, **kwargs: Any) -> Any:
    return trace.use_span(_no_span(level, original, name, *args, **kwargs))
