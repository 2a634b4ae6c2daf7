"""What can be told of an ADK agent without running it."""

import inspect
from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, RunConfig
from google.adk.tools._node_tool import NodeTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.adk.workflow import BaseNode, FunctionNode
from google.adk.workflow._base_node import _walk_static_nodes
from google.adk.workflow._tool_node import _ToolNode
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from threadline.errors import DefinitionError
from threadline.hosts.adk.values import shown
from threadline.logic.programs.adapter import Description, FoundTool

# ADK's own tools that only steer the run, and so are safe to run again. It adds the first two as it goes.
_ADDED = ("transfer_to_agent", "set_model_response")
_STEERING = (*_ADDED, "exit_loop", "finish_task", "get_user_choice", "adk_request_input")
_ELSEWHERE = "runs its model and tools elsewhere, so a replay would run them again"
_REFUSED = {
    "RemoteA2aAgent": f"{_ELSEWHERE}. Give it to an agent as an AgentTool",
    "ManagedAgent": f"{_ELSEWHERE}. Give it to an agent as an AgentTool",
    "AntigravityAgent": f"{_ELSEWHERE}. Give it to an agent as an AgentTool",
    "LangGraphAgent": f"{_ELSEWHERE}. Host the graph itself, or give this to an agent as an AgentTool",
}


def describe(root: BaseNode, config: RunConfig) -> Description:
    if config.support_cfc or config.streaming_mode.name == "BIDI":
        raise DefinitionError("ADK's live connections can't be hosted. Take `support_cfc` and BIDI out of run_config.")
    for node in _walk_static_nodes(root):
        if reason := _why_not(node):
            raise DefinitionError(f'"{node.name}" can\'t be hosted: {reason}.')
    tools = [tool for node in nodes_of(root) for tool in _tools_of(node)]
    if not isinstance(root, LlmAgent):
        return Description(converses=True, tools=tools)
    model = root.model if isinstance(root.model, str) else root.model.model
    instructions = root.instruction
    if not isinstance(instructions, str):
        instructions = getattr(instructions, "__qualname__", type(instructions).__qualname__)
    return Description(converses=True, tools=tools, model=model or None, instructions=instructions or None)


def _why_not(node: BaseNode) -> str | None:
    for kind in type(node).__mro__:
        if kind.__name__ in _REFUSED and kind.__module__.startswith("google.adk."):
            return f"a {kind.__name__} {_REFUSED[kind.__name__]}"
    executor = getattr(node, "code_executor", None)
    if executor is not None and type(executor).__name__ != "BuiltInCodeExecutor":
        return f"a replay would run its {type(executor).__name__} again. Give it to an agent as an AgentTool"
    if isinstance(node, FunctionNode) and node.auth_config:
        return "it asks for a credential (`auth_config`), which would be written to the journal"
    return None


def nodes_of(root: BaseNode) -> list[BaseNode]:
    """With those inside tools."""
    found: dict[int, BaseNode] = {}
    roots = [root]
    while roots:
        for node in _walk_static_nodes(roots.pop()):
            if id(node) not in found:
                found[id(node)] = node
                roots += filter(None, map(_held_by, _declared_tools(node)))
    return list(found.values())


def _declared_tools(node: BaseNode) -> list[Any]:
    return list(node.tools) if isinstance(node, LlmAgent) else [node.tool] if isinstance(node, _ToolNode) else []


def _held_by(tool: Any) -> BaseNode | None:
    if isinstance(tool, AgentTool):
        return tool.agent
    return tool.node if isinstance(tool, NodeTool) else tool if isinstance(tool, BaseNode) else None


def is_recorded(node: FunctionNode) -> bool:
    """One that may run other nodes must declare that it can run again, and has to, for their events."""
    may_run_nodes = node.rerun_on_resume and node._context_param_name in node._sig.parameters
    return bool(node.require_confirmation) or not may_run_nodes


def _tools_of(node: BaseNode) -> Iterator[FoundTool]:
    if isinstance(node, FunctionNode) and is_recorded(node):
        yield FoundTool(node.name, node.description)
    for tool in _declared_tools(node):
        if isinstance(tool, BaseNode):
            yield FoundTool(tool.name, tool.description, holds_calls=_only_makes_calls(tool))
        elif not isinstance(tool, BaseToolset):
            yield _found(tool if isinstance(tool, BaseTool) else FunctionTool(tool))
    if isinstance(node, LlmAgent):
        needs = (node.sub_agents or node.parent_agent, node.output_schema and node.tools)
        yield from (FoundTool(name, holds_calls=True) for name, needed in zip(_ADDED, needs, strict=True) if needed)


def _only_makes_calls(root: BaseNode) -> bool:
    """Whether all that it does outside the process is recorded. The application's own agent classes may do more."""
    return not isinstance(root, FunctionNode) and not any(
        _why_not(node) or (isinstance(node, BaseAgent) and not _is_adks(node._run_async_impl))
        for node in _walk_static_nodes(root)
    )


def _is_adks(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("google.adk.")


def schema_of(tool: BaseTool) -> dict[str, Any]:
    declared = tool._get_declaration()
    schema = (declared and (declared.parameters_json_schema or declared.parameters)) or {}
    return dict(shown(schema if isinstance(schema, dict) else schema.json_schema.model_dump(exclude_none=True)))


def _found(tool: BaseTool) -> FoundTool:
    if held := _held_by(tool):
        safe = _is_adks(tool.run_async) and _only_makes_calls(held)
    else:
        safe = tool.name in _STEERING and _is_adks(getattr(tool, "func", tool.run_async))
    return FoundTool(
        tool.name,
        tool.description or "",
        schema_of(tool),
        (lambda arguments: _validate(tool, arguments)) if isinstance(tool, FunctionTool) else None,
        holds_calls=safe,
    )


def _validate(tool: FunctionTool, arguments: dict[str, Any]) -> dict[str, Any]:
    if not tool._spec.has_signature:
        return arguments
    hints, values = tool._spec.get_best_effort_type_hints(), {}
    for name, parameter in tool._spec.signature.parameters.items():
        if name in tool._ignore_params or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if name in arguments:
            try:
                values[name] = TypeAdapter(hints.get(name, Any)).validate_python(arguments[name])
            except ValidationError as error:
                raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None
            except PydanticUserError:
                values[name] = arguments[name]
        elif parameter.default is inspect.Parameter.empty:
            raise ValueError(f"`{name}` is missing")
        else:
            values[name] = parameter.default
    return values
