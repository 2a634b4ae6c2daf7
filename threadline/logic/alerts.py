"""What `on_failure` is given."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A session has failed, or a scheduled pattern search has a new finding about it.

    Attributes:
        event: Which of the two it is.
        session_id: The session's id.
        program: Its program's name.
        labels: Its labels.
        cause: The session's error, or the finding's summary.
        checkpoint: The id of the checkpoint that it is about.
        at: When that checkpoint was written.
        idempotency_key: The hook may run again, with the same key.
        kind: A finding's kind, such as "stale_read".
    """

    event: Literal["failed", "finding"]
    session_id: str
    program: str
    labels: dict[str, str]
    cause: str
    checkpoint: str
    at: datetime
    idempotency_key: str
    kind: str | None = None


AlertHook = Callable[[Alert], object]
"""What `on_failure` takes: a function, async or not, of an `Alert`."""


def failure_in(checkpoint: Checkpoint) -> e.Failed | None:
    return next((entry for entry in reversed(checkpoint.entries) if isinstance(entry, e.Failed)), None)
