"""Real parts to test with: a Temporal server, workers, a scripted model and an OTLP collector."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threadline.testing.collector import Collector
    from threadline.testing.model import Answer, HttpError, ModelRequest, Raw, ScriptedModel, ToolCall, call
    from threadline.testing.server import Server
    from threadline.testing.workers import WorkerProcess, worker

__all__ = [
    "Answer",
    "Collector",
    "HttpError",
    "ModelRequest",
    "Raw",
    "ScriptedModel",
    "Server",
    "ToolCall",
    "WorkerProcess",
    "call",
    "worker",
]

_MODULES = {"Collector": "collector", "Server": "server", "WorkerProcess": "workers", "worker": "workers"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a test pays only for the parts that it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'model')}"), name)
