"""Durable AI agents on Temporal, whose state and trace survive together."""

from typing import TYPE_CHECKING

from threadline import lazy, old_names
from threadline.api import extensions as _extensions

if TYPE_CHECKING:
    from threadline.api.client import Client as Client, connect as connect
    from threadline.api.plugin import Threadline as Threadline
    from threadline.api.session import Session as Session
    from threadline.edges.mcp import MCPServer as MCPServer
    from threadline.edges.memory.tools import memory_tools as memory_tools
    from threadline.edges.temporal.child import run_session as run_session
    from threadline.errors import Blocked as Blocked, ThreadlineError as ThreadlineError, ToolError as ToolError
    from threadline.hosts import host as host
    from threadline.logic.alerts import Alert as Alert
    from threadline.logic.programs.agent import Agent as Agent
    from threadline.logic.programs.context import Context as Context
    from threadline.logic.programs.files import File as File
    from threadline.logic.programs.graph import Graph as Graph
    from threadline.logic.programs.hosted import Rules as Rules
    from threadline.logic.programs.options import (
        Approval as Approval,
        Limits as Limits,
        Model as Model,
        Notice as Notice,
        Retry as Retry,
        Window as Window,
    )
    from threadline.logic.programs.returns import Abort as Abort, Ask as Ask, Goto as Goto, Sleep as Sleep, Wait as Wait
    from threadline.logic.programs.temporal_tools import activity_tool as activity_tool, workflow_tool as workflow_tool
    from threadline.logic.programs.tool import tool as tool

_HOMES = {
    "api.client": "Client connect",
    "api.plugin": "Threadline",
    "api.session": "Session",
    "edges.mcp": "MCPServer",
    "edges.memory.tools": "memory_tools",
    "edges.temporal.child": "run_session",
    "errors": "Blocked ThreadlineError ToolError",
    "hosts": "host",
    "logic.alerts": "Alert",
    "logic.programs.agent": "Agent",
    "logic.programs.context": "Context",
    "logic.programs.files": "File",
    "logic.programs.graph": "Graph",
    "logic.programs.hosted": "Rules",
    "logic.programs.options": "Approval Limits Model Notice Retry Window",
    "logic.programs.returns": "Abort Ask Goto Sleep Wait",
    "logic.programs.temporal_tools": "activity_tool workflow_tool",
    "logic.programs.tool": "tool",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = lazy.exports(globals(), _HOMES)


async def _search_patterns(client: "Client", stuck_after: float | None) -> dict[str, int]:
    from threadline.diagnosis.patterns.scheduled import search

    return await search(client, stuck_after)


_extensions.search_patterns = _search_patterns  # here, where the layers are put together
old_names.install()
