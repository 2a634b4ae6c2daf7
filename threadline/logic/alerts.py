"""What `on_failure` is given."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A session has failed, or a scheduled pattern search has a new finding about it."""

    event: Literal["failed", "finding"]
    session_id: str
    program: str
    labels: dict[str, str]
    cause: str  # the session's error, or the finding's summary
    checkpoint: str
    at: datetime  # of that checkpoint
    idempotency_key: str  # the hook may run again, with the same key
    kind: str | None = None  # a finding's, such as "stale_read"


AlertHook = Callable[[Alert], object]


def failure_in(checkpoint: Checkpoint) -> e.Failed | None:
    return next((entry for entry in reversed(checkpoint.entries) if isinstance(entry, e.Failed)), None)
