"""What workers and housekeeping ask about all of a store's sessions, whatever their labels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from threadline.edges.store.database import Database
from threadline.edges.store.layout import PROGRAMS, SESSIONS
from threadline.edges.store.reading import values
from threadline.edges.store.rows import NOT_NULL, above, at_most, one_of


class Known(NamedTuple):
    id: str
    program: str
    task_queue: str
    seq: int


class Old(NamedTuple):
    id: str
    hash: str
    task_queue: str
    seq: int
    exported: int


class Asking(NamedTuple):
    id: str
    hash: str
    program: str
    created_at: float
    open_asks: int


class Survey:
    def __init__(self, db: Database) -> None:
        self._db = db

    def sessions(self) -> list[Known]:
        return [Known(*row) for row in self._db.find(SESSIONS.where(), *Known._fields)]

    def task_queues(self) -> set[str]:
        """Those that have a session, or on which a program has been offered."""
        return {queue for table in (PROGRAMS, SESSIONS) for queue in values(self._db, table.where(), "task_queue")}

    def sources(self) -> dict[str, str]:
        """By fork, the session that holds its past."""
        return dict(self._db.find(SESSIONS.where(source=NOT_NULL), "id", "source"))

    def old(self, statuses: Sequence[str], before: float) -> list[Old]:
        """Those with no open ask whose last checkpoint is from that time or earlier, by id."""
        rows = SESSIONS.where(status=one_of(statuses), open_asks=0, updated_at=at_most(before))
        return sorted(Old(*row) for row in self._db.find(rows, *Old._fields))

    def asking(self, task_queue: str) -> list[Asking]:
        """Oldest first."""
        rows = SESSIONS.where(open_asks=above(0), task_queue=task_queue).by("created_at", "id")
        return [Asking(*row) for row in self._db.find(rows, *Asking._fields)]

    def failed(self, task_queue: str) -> Counter[str]:
        """How many, by program."""
        return Counter(values(self._db, SESSIONS.where(status="failed", task_queue=task_queue), "program"))

    def maybe_at_work(self, task_queue: str, since: float, asking_since: float) -> list[str]:
        """The sessions that run, those written since a time, and those with an open ask written since another."""
        own = SESSIONS.where(task_queue=task_queue, seq=above(0))
        kinds = (
            own.where(status="running"),
            own.where(updated_at=above(since)),
            own.where(open_asks=above(0), updated_at=above(asking_since)),
        )
        updated = {id: at for rows in kinds for id, at in self._db.find(rows, "id", "updated_at")}
        return sorted(updated, key=updated.__getitem__, reverse=True)
