"""What `on_failure` has yet to be told. A row stays once it has been, so that nothing is told twice.

A failure's row holds no content: it points at a checkpoint, and counts from when the session has that. So it can be
written ahead of the checkpoint, and no kill comes between the two.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from threadline.edges.store.beside import write_beside
from threadline.edges.store.database import Database
from threadline.edges.store.layout import ALERTS, ALERTS_SINCE, SESSIONS
from threadline.edges.store.reading import among, pages, value, values
from threadline.edges.store.rows import NOT_NULL, Change, Match, Rows, at_least, at_most, one_of

# From when a task queue's failures are told, and its findings, and when it was first searched for those.
Since = Literal["failures", "findings", "searched"]

_PAGE = 200


@dataclass(frozen=True)
class Row:
    session: str
    id: str
    seq: int = 0  # of a failure, its checkpoint
    body: bytes | None = None  # of a finding, the alert, encrypted
    tries: int = 0


def failure_id(trace_id: str, seq: int) -> str:
    """The trace tells a session from a deleted one that had its id."""
    return f"{trace_id}-{seq}"


class Alerts:
    """One task queue's. Its calls block."""

    def __init__(self, db: Database, task_queue: str) -> None:
        self._db, self._queue = db, task_queue

    def since(self, what: Since) -> float | None:
        at: float | None = value(self._db, ALERTS_SINCE.where(task_queue=self._queue, what=what), "at")
        return at

    def begin(self, what: Since) -> float:
        """Note the time, unless one is noted. Returns the one that counts."""
        now = self._db.now()
        self._db.write([ALERTS_SINCE.insert(task_queue=self._queue, what=what, at=now)])
        return self.since(what) or now

    def end(self, *ended: Since) -> None:
        self._db.write([ALERTS_SINCE.where(task_queue=self._queue, what=one_of(ended)).delete()])

    # Adding

    def add_failure(self, session: str, trace_id: str, seq: int, *, seen: int, tell: bool = True) -> None:
        """`seen` is the checkpoint up to which the session is known to have no later failure."""
        row = {"session": session, "id": failure_id(trace_id, seq), "task_queue": self._queue, "seq": seq}
        self._db.write([ALERTS.put({**row, "seen": seen, "due_at": 0.0 if tell else None}, "seen")])

    def unseen_failures(self, since: float) -> list[tuple[str, int]]:
        """Failed sessions that no row accounts for as they are now, each with its last checkpoint."""
        rows = SESSIONS.where(status="failed", task_queue=self._queue, updated_at=at_least(since))
        failed = self._db.find(rows, "id", "seq")
        seen = set(among(self._db, ALERTS.where(), "session", (id for id, _ in failed), "session", "seen"))
        return [row for row in failed if row not in seen]

    def new(self, rows: Iterable[Row]) -> list[Row]:
        """Those that are about this task queue's sessions, and were never added."""
        known = set(self._db.find(ALERTS.where(task_queue=self._queue), "session", "id"))
        own = set(values(self._db, SESSIONS.where(task_queue=self._queue), "id"))
        return [row for row in rows if row.session in own and (row.session, row.id) not in known]

    def add_findings(self, rows: Sequence[Row]) -> None:
        """One with no body counts as told. A session that has been deleted meanwhile gets no row."""
        changes: dict[str, list[Change]] = {}
        for row in rows:
            due_at = None if row.body is None else 0.0
            added = ALERTS.insert(session=row.session, id=row.id, task_queue=self._queue, due_at=due_at, body=row.body)
            changes.setdefault(row.session, []).append(added)
        write_beside(self._db, changes)

    # Telling

    def claim(self, limit: int, lease: float) -> list[Row]:
        """Take those that are due, for so many seconds. With none to find, nothing is written."""
        now = self._db.now()
        due = [Row(*row) for row in islice(self._pending(at_most(now), "id", "body", "tries"), limit)]
        return [row for row in due if self._update(_one(row).where(due_at=at_most(now)), due_at=now + lease)]

    def renew(self, row: Row, lease: float) -> None:
        self._update(_one(row).where(tries=row.tries), due_at=self._db.now() + lease)

    def put_off(self, row: Row, seconds: float) -> None:
        self._update(_one(row).where(tries=row.tries), tries=row.tries + 1, due_at=self._db.now() + seconds)

    def done(self, row: Row) -> None:
        self._db.write([_one(row).update(due_at=None, body=None)])

    def _update(self, rows: Rows, **changed: float) -> bool:
        return self._db.write([rows.where(due_at=NOT_NULL).update(**changed)]) == [1]

    def pending(self) -> int:
        return sum(1 for _ in self._pending(NOT_NULL, "id"))

    def next_due(self) -> float | None:
        return next((due_at for _, due_at, _ in self._pending(NOT_NULL, "due_at")), None)

    def _pending(self, due_at: Match, column: str, *more: str) -> Iterator[tuple[Any, ...]]:
        """The session, a column, the checkpoint and more columns of each whose session has that checkpoint."""
        rows = ALERTS.where(task_queue=self._queue, due_at=due_at).by("due_at", "seq", "session", "id")
        for page in pages(self._db, rows, _PAGE, "session", column, "seq", *more):
            last: dict[str, int] = dict(among(self._db, SESSIONS.where(), "id", (row[0] for row in page), "id", "seq"))
            yield from (row for row in page if last.get(row[0], -1) >= row[2])


def _one(row: Row) -> Rows:
    return ALERTS.where(session=row.session, id=row.id)
