"""What can be told of an agent without running it: whom it can reach, their tools, and what can't be hosted."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import agents
from agents import Agent, FunctionTool, Handoff, Model, RunConfig
from agents.function_schema import function_schema
from agents.models import get_default_model
from agents.sandbox import SandboxAgent

from threadline.errors import DefinitionError
from threadline.logic.programs.adapter import FoundTool

_NATIVE_TOOLS = (agents.ShellTool, agents.ApplyPatchTool, agents.CustomTool)
_PROVIDER_TOOLS = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)


def speakers(first: Agent[Any]) -> dict[str, Agent[Any]]:
    """The agents that may come to have the conversation, by name, which is all that a session keeps of one."""
    found: dict[str, Agent[Any]] = {}
    for agent in _reachable(first, _targets):
        if found.setdefault(agent.name, agent) is not agent:
            raise DefinitionError(f'Handoffs lead to two agents named "{agent.name}". Give each a name of its own.')
    for agent in found.values():
        for handoff in agent.handoffs:
            if isinstance(handoff, Handoff) and handoff.agent_name not in found and not _target(handoff):
                raise DefinitionError(
                    f'The handoff "{handoff.tool_name}" of "{agent.name}" doesn\'t say which agent it leads to, so '
                    "a later turn couldn't find it. Make it with `handoff(agent, ...)`."
                )
    return found


def everyone(first: Agent[Any]) -> list[Agent[Any]]:
    """With those that are used as tools."""
    return _reachable(first, lambda agent: [*_targets(agent), *_used_as_tools(agent)])


def found_tools(first: Agent[Any]) -> Iterator[FoundTool]:
    for agent in everyone(first):
        if isinstance(agent, SandboxAgent):
            raise DefinitionError(f'"{agent.name}" is a SandboxAgent, whose workspace wouldn\'t outlive a worker.')
        for tool in agent.tools:
            check_tool(agent, tool)
            if isinstance(tool, FunctionTool):
                schema, is_agent = tool.params_json_schema, tool._is_agent_tool
                yield FoundTool(tool.qualified_name, tool.description, schema, _validator(tool), is_agent)
            elif isinstance(tool, _NATIVE_TOOLS) and getattr(tool, "executor", True):  # or the provider runs it
                yield FoundTool(tool.name, getattr(tool, "description", ""))


def check_tool(agent: Agent[Any], tool: Any) -> None:
    where = f'The tool "{tool.name}" of "{agent.name}"'
    if isinstance(tool, FunctionTool):
        if tool._is_agent_tool and _has_conversation(tool):
            raise DefinitionError(
                f"{where} has `conversation_id`, which a replay would write to twice. Leave that out."
            )
    elif isinstance(tool, agents.HostedMCPTool):
        if tool.tool_config.get("require_approval") != "never" and tool.on_approval_request is None:
            raise DefinitionError(
                f"{where} is run by the provider and needs approval, which can't be asked for here. Put the server "
                'in `mcp_servers`, or give the tool `on_approval_request` or "require_approval": "never".'
            )
    elif not isinstance(tool, _PROVIDER_TOOLS + _NATIVE_TOOLS):
        raise DefinitionError(
            f"{where} is a {type(tool).__name__}, whose calls threadline can't record, so a kill would repeat them. "
            "Give the agent a function tool that does the same."
        )


def check_config(config: RunConfig) -> None:
    for name in ("sandbox", "input_queue"):
        if getattr(config, name) is not None:
            raise DefinitionError(f"A hosted agent can't have `{name}` in its RunConfig, since it lives in one worker.")


def model_name(model: str | Model | None) -> str:
    name = model if isinstance(model, str | None) else getattr(model, "model", type(model).__name__)
    return str(name or get_default_model())


def instructions(agent: Agent[Any]) -> str | None:
    given = agent.instructions
    return f"{getattr(given, '__name__', type(given).__name__)}()" if callable(given) else given


def _reachable(first: Agent[Any], following: Callable[[Agent[Any]], Iterable[Agent[Any]]]) -> list[Agent[Any]]:
    found = [first]
    for agent in found:
        for other in following(agent):
            if not any(other is known for known in found):
                found.append(other)
    return found


def _targets(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    return filter(None, (_target(handoff) if isinstance(handoff, Handoff) else handoff for handoff in agent.handoffs))


def _target(handoff: Handoff[Any, Any]) -> Any:
    return handoff._agent_ref and handoff._agent_ref()


def _used_as_tools(agent: Agent[Any]) -> list[Agent[Any]]:
    return [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool) and tool._is_agent_tool]


def _has_conversation(tool: FunctionTool) -> bool:
    """The SDK keeps the options of `as_tool` in a closure alone."""
    body = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    options = inspect.getclosurevars(body).nonlocals if inspect.isfunction(body) else {}
    return options.get("conversation_id") is not None


def _validator(tool: FunctionTool) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    with suppress(Exception):  # it has no function, or one that only `function_tool` can read
        model = function_schema(
            tool.__wrapped__, use_docstring_info=False, strict_json_schema=False
        ).params_pydantic_model
        return lambda arguments: dict(model(**arguments))
    return None
