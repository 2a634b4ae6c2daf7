"""Durable AI agents on Temporal, whose state and trace survive together.

Names are imported on first use, so that the command line starts quickly and workflows can import this.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threadline.api.client import Client, connect
    from threadline.api.plugin import Threadline
    from threadline.api.session import Session
    from threadline.edges.mcp import MCPServer
    from threadline.edges.memory.tools import memory_tools
    from threadline.edges.temporal.child import run_session
    from threadline.errors import ThreadlineError, ToolError
    from threadline.logic.programs.agent import Agent
    from threadline.logic.programs.context import Context
    from threadline.logic.programs.graph import Ask, Goto, Graph
    from threadline.logic.programs.options import Limits, Model, Notice, Retry, Window
    from threadline.logic.programs.tool import tool

_HOMES = {
    "api.client": ("Client", "connect"),
    "api.plugin": ("Threadline",),
    "api.session": ("Session",),
    "edges.mcp": ("MCPServer",),
    "edges.temporal.child": ("run_session",),
    "errors": ("ThreadlineError", "ToolError"),
    "logic.programs.agent": ("Agent",),
    "logic.programs.context": ("Context",),
    "logic.programs.graph": ("Ask", "Goto", "Graph"),
    "edges.memory.tools": ("memory_tools",),
    "logic.programs.options": ("Limits", "Model", "Notice", "Retry", "Window"),
    "logic.programs.tool": ("tool",),
}

__all__ = [
    "Agent",
    "Ask",
    "Client",
    "Context",
    "Goto",
    "Graph",
    "Limits",
    "MCPServer",
    "Model",
    "Notice",
    "Retry",
    "Session",
    "Threadline",
    "ThreadlineError",
    "ToolError",
    "Window",
    "connect",
    "memory_tools",
    "run_session",
    "tool",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"threadline.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'threadline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
