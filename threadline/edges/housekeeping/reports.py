"""What housekeeping did."""

from threadline.journal.records import Record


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
