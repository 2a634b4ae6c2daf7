"""What housekeeping did, and what is scheduled."""

from datetime import datetime
from typing import Any, Literal

from threadline.journal.records import Record

Overlap = Literal["allow", "skip"]
"""What a schedule does while its last session still runs or waits: start another all the same, or skip that firing."""


class Schedule(Record):
    """A program that is run at set times."""

    name: str
    """Its id in Temporal, and how the ids of its sessions begin."""
    program: str
    """The program's name."""
    cron: str
    """When it runs. Once its times are edited in Temporal, a line that is made from them."""
    time_zone: str
    """The IANA name of the zone that `cron` is in."""
    overlap: str
    """It is "allow" or "skip", or another of Temporal's policies that was set there, such as "buffer_one"."""
    text: str | None = None
    """An agent's message."""
    input: dict[str, Any] | None = None
    """A graph's input."""
    paused: bool = False
    """Whether it is paused in Temporal."""
    next: list[datetime] = []
    """Its next few times."""
    sessions: list[str] = []
    """The sessions of its latest firings, oldest first."""
    skipped: int = 0
    """How many firings were left out because the one before was still open."""
    missed: int = 0
    """How many the server was down for, for too long."""
    error: str | None = None
    """Why its input can't be read."""


class Deleted(Record):
    """What `Client.delete` did."""

    session: str
    """The session's id."""
    forks: list[str]
    """Its forks. Each now has its own copy of the past that it shared."""
    memories_kept: int
    """How many memories stay whose value it wrote."""
    memories_deleted: int
    """How many of those were deleted."""


class Erased(Record):
    """What `Client.erase` did."""

    namespace: tuple[str, ...]
    """The namespace that was erased."""
    memories: int
    """How many memories were in it and below it."""
    sessions: list[str]
    """The sessions that were erased, since their journals held its values."""
    dry_run: bool
    """Whether this only says what would have happened."""


class Pruned(Record):
    """What `Client.prune` did."""

    sessions: list[str]
    """The sessions that were deleted."""
    kept: dict[str, str]
    """Sessions that were old enough, and why they stay."""
    expired_memories: int
    """How many expired memories were wiped."""
    dry_run: bool
    """Whether this only says what would have happened."""


class Loss(Record):
    """Something that `Client.rebuild` couldn't restore."""

    session: str
    """The session's id."""
    what: str
    """What is lost, in words."""


class Rebuilt(Record):
    """What `Client.rebuild` did."""

    sessions: list[str]
    """Every session that was compared with history."""
    restored: int
    """How many checkpoints the store lacked."""
    repaired: int
    """How many checkpoints were altered."""
    memories: int
    """How many memories were restored."""
    lost: list[Loss]
    """What history didn't have."""
    other_task_queues: list[str]
    """Those that have workflows too, and were left alone."""
