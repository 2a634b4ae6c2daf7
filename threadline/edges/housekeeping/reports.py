"""What housekeeping did, and what is scheduled."""

from datetime import datetime
from typing import Any, Literal

from threadline.journal.records import Record

Overlap = Literal["allow", "skip"]


class Schedule(Record):
    """A program that is run at set times."""

    name: str  # its id in Temporal, and how the ids of its sessions begin
    program: str
    cron: str  # once its times are edited in Temporal, a line that is made from them
    time_zone: str
    overlap: str  # "allow" or "skip", or another of Temporal's policies that was set there, such as "buffer_one"
    text: str | None = None
    input: dict[str, Any] | None = None
    paused: bool = False
    next: list[datetime] = []
    sessions: list[str] = []  # those of its latest firings, oldest first
    skipped: int = 0  # firings that were left out because the one before was still open
    missed: int = 0  # those that the server was down for, for too long
    error: str | None = None  # why its input can't be read


class Deleted(Record):
    session: str
    forks: list[str]  # each now has its own copy of the past that it shared
    memories_kept: int  # those whose value it wrote
    memories_deleted: int


class Erased(Record):
    namespace: tuple[str, ...]
    memories: int
    sessions: list[str]  # their journals held the namespace's values
    dry_run: bool


class Pruned(Record):
    sessions: list[str]
    kept: dict[str, str]  # sessions that were old enough, and why they stay
    expired_memories: int
    dry_run: bool


class Loss(Record):
    session: str
    what: str


class Rebuilt(Record):
    sessions: list[str]  # every one that was compared with history
    restored: int  # checkpoints that the store lacked
    repaired: int  # checkpoints that were altered
    memories: int
    lost: list[Loss]
    other_task_queues: list[str]  # they have workflows, and were left alone
