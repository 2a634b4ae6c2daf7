"""A reply that is replayed is read with the tools and handoffs that its model was offered, whatever is enabled now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, FunctionTool, Handoff, handoff, tool_namespace

from threadline.logic.programs.adapter import NotRun

Kinds = dict[str, str | None]  # by each name that a reply calls: what was offered under it, if anything


class Gone(NotRun):
    """A call has yet to run, and its agent no longer has the tool."""


@dataclass
class Offer:
    kinds: Kinds
    dropped: set[str] = field(default_factory=set)
    disabled: set[str] = field(default_factory=set)

    def tools(self, agent: Agent[Any], enabled: Sequence[Any]) -> list[Any]:
        tools = [t for t in enabled if not isinstance(t, FunctionTool) or self._was(t.qualified_name, "tool")]
        own, present = _function_tools(agent.tools), _function_tools(tools)
        for name, kind in self.kinds.items():
            if kind not in ("tool", "guarded tool") or name in present:
                continue
            if name in own:
                tools.append(own[name])
            elif kind == "tool":  # without its output guardrails, the model might get what they had kept from it
                self.dropped.add(name)
                tools.append(_stand_in(name))
        return tools

    def handoffs(self, agent: Agent[Any], enabled: Sequence[Handoff[Any, Any]]) -> list[Handoff[Any, Any]]:
        kept = [one for one in enabled if self._was(one.tool_name, "handoff")]
        missing = {name for name, kind in self.kinds.items() if kind == "handoff"} - {one.tool_name for one in kept}
        return kept + [one for name, one in _handoffs(agent).items() if name in missing] if missing else kept

    def _was(self, name: str, kind: str) -> bool:
        return (self.kinds.get(name, kind) or "").endswith(kind)


def kinds(called: Iterable[str], tools: Sequence[Any], handoffs: Sequence[Handoff[Any, Any]]) -> Kinds:
    offered = {tool.name: "native" for tool in tools if not isinstance(tool, FunctionTool)}
    for name, tool in _function_tools(tools).items():
        offered[name] = "guarded tool" if tool.tool_output_guardrails else "tool"
    offered |= {one.tool_name: "handoff" for one in handoffs}
    return {name: offered.get(name) for name in called}


def lacks(agent: Agent[Any], before: Agent[Any] | None, names: Iterable[str]) -> list[str]:
    """Those that it couldn't take over. What an MCP server offers isn't known until it is connected."""
    shares_servers = before and before.mcp_servers and all(server in agent.mcp_servers for server in before.mcp_servers)
    own = _names(agent)
    return [
        name for name in names if name not in own and not (before and shares_servers and name not in _names(before))
    ]


def _names(agent: Agent[Any]) -> set[str]:
    return {*(getattr(tool, "qualified_name", tool.name) for tool in agent.tools), *_handoffs(agent)}


def _function_tools(tools: Iterable[Any]) -> dict[str, FunctionTool]:
    return {tool.qualified_name: tool for tool in tools if isinstance(tool, FunctionTool)}


def _handoffs(agent: Agent[Any]) -> dict[str, Handoff[Any, Any]]:
    made = [one if isinstance(one, Handoff) else handoff(one) for one in agent.handoffs]
    return {one.tool_name: one for one in made}


def _stand_in(qualified_name: str) -> FunctionTool:
    """It is only ever answered from the journal."""

    async def never(context: Any, arguments: str) -> None:
        raise AssertionError(qualified_name)

    namespace, _, name = qualified_name.rpartition(".")
    tool = FunctionTool(name, "", {}, never, strict_json_schema=False)
    return tool_namespace(name=namespace, description=namespace, tools=[tool])[0] if namespace else tool
