"""Real parts to test with: the engine alone, a Temporal server, workers, a scripted model and an OTLP collector."""

from typing import TYPE_CHECKING

from threadline import lazy

if TYPE_CHECKING:
    from threadline.testing.collector import Collector as Collector
    from threadline.testing.contexts import context as context
    from threadline.testing.model import ModelRequest as ModelRequest, ScriptedModel as ScriptedModel
    from threadline.testing.model_replies import (
        Answer as Answer,
        HttpError as HttpError,
        Raw as Raw,
        ToolCall as ToolCall,
        call as call,
    )
    from threadline.testing.server import Server as Server
    from threadline.testing.serverless.client import local as local
    from threadline.testing.workers import WorkerProcess as WorkerProcess, worker as worker

_HOMES = {
    "testing.collector": "Collector",
    "testing.contexts": "context",
    "testing.model": "ModelRequest ScriptedModel",
    "testing.model_replies": "Answer HttpError Raw ToolCall call",
    "testing.server": "Server",
    "testing.serverless.client": "local",
    "testing.workers": "WorkerProcess worker",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = lazy.exports(globals(), _HOMES)
