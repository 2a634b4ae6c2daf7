"""Where a step's function runs, when that is not on the session's own workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from threadline.errors import DefinitionError

NO_TIMEOUT = 50 * 365 * 24 * 3600.0  # seconds

_MAX_QUEUE_BYTES = 255


@dataclass(frozen=True)
class Target:
    """An activity or a workflow that knows nothing of sessions.

    Attributes:
        kind: Which of the two it is.
        name: Its type in Temporal.
        parameters: Its parameters in order, each with the type that its worker reads it as.
        heartbeat_timeout: For an activity, how many seconds it may be silent.
    """

    kind: Literal["activity", "workflow"]
    name: str
    parameters: Mapping[str, Any]
    heartbeat_timeout: float | None = None


def check_queue(name: object) -> str | None:
    if name is None:
        return None
    # Temporal would refuse the workflow's command, again and again.
    fits = isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= _MAX_QUEUE_BYTES
    if not fits or name != str(name).strip() or str(name).startswith("/_sys/"):
        raise DefinitionError(
            f"{name!r} can't name a task queue. Use 1 to {_MAX_QUEUE_BYTES} bytes of text, with no space at either end."
        )
    return str(name)


def place_of(declared: object) -> dict[str, Any]:
    """The fields of `Attempted` that say where a tool or a graph step runs."""
    target: Target | None = getattr(declared, "target", None)
    return {"task_queue": getattr(declared, "task_queue", None), "calls": target and target.kind}
