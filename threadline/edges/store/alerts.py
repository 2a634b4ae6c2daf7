"""What `on_failure` has yet to be told. A row stays once it has been, so that nothing is told twice.

A failure's row holds no content: it points at a checkpoint, and counts from when the session has that. So it can be
written ahead of the checkpoint, and no kill comes between the two.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from threadline.edges.store.database import Database

# From when a task queue's failures are told, and its findings, and when it was first searched for those.
Since = Literal["failures", "findings", "searched"]

_PENDING = (
    "FROM threadline_alerts a JOIN sessions s ON s.id = a.session "
    "WHERE a.task_queue = ? AND a.due_at IS NOT NULL AND s.seq >= a.seq"
)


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
        sql = "SELECT at FROM threadline_alerts_since WHERE task_queue = ? AND what = ?"
        return next((at for (at,) in self._db.query(sql, (self._queue, what))), None)

    def begin(self, what: Since) -> float:
        """Note the time, unless one is noted. Returns the one that counts."""
        now = self._db.now()
        with self._db.transaction() as transaction:
            sql = "INSERT INTO threadline_alerts_since (task_queue, what, at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            transaction.execute(sql, (self._queue, what, now))
        return self.since(what) or now

    def end(self, *ended: Since) -> None:
        with self._db.transaction() as transaction:
            for what in ended:
                sql = "DELETE FROM threadline_alerts_since WHERE task_queue = ? AND what = ?"
                transaction.execute(sql, (self._queue, what))

    # Adding

    def add_failure(self, session: str, trace_id: str, seq: int, *, seen: int, tell: bool = True) -> None:
        """`seen` is the checkpoint up to which the session is known to have no later failure."""
        with self._db.transaction() as transaction:
            transaction.execute(
                "INSERT INTO threadline_alerts (session, id, task_queue, seq, seen, due_at) VALUES (?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (session, id) DO UPDATE SET seen = excluded.seen",
                (session, failure_id(trace_id, seq), self._queue, seq, seen, 0.0 if tell else None),
            )

    def unseen_failures(self, since: float) -> list[tuple[str, int]]:
        """Failed sessions that no row accounts for as they are now, each with its last checkpoint."""
        return self._db.query(
            "SELECT id, seq FROM sessions s WHERE status = 'failed' AND task_queue = ? AND updated_at >= ? "
            "AND NOT EXISTS (SELECT 1 FROM threadline_alerts a WHERE a.session = s.id AND a.seen = s.seq)",
            (self._queue, since),
        )

    def new(self, rows: Iterable[Row]) -> list[Row]:
        """Those that are about this task queue's sessions, and were never added."""
        known = set(self._db.query("SELECT session, id FROM threadline_alerts WHERE task_queue = ?", (self._queue,)))
        own = {id for (id,) in self._db.query("SELECT id FROM sessions WHERE task_queue = ?", (self._queue,))}
        return [row for row in rows if row.session in own and (row.session, row.id) not in known]

    def add_findings(self, rows: Sequence[Row]) -> None:
        """One with no body counts as told. A session that has been deleted meanwhile gets no row."""
        with self._db.transaction() as transaction:
            for row in sorted(rows, key=lambda row: (row.session, row.id)):  # so that runs can't deadlock
                if transaction.execute("UPDATE sessions SET seq = seq WHERE id = ?", (row.session,)):  # for its lock
                    transaction.execute(
                        "INSERT INTO threadline_alerts (session, id, task_queue, due_at, body) "
                        "VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                        (row.session, row.id, self._queue, None if row.body is None else 0.0, row.body),
                    )

    # Telling

    def claim(self, limit: int, lease: float) -> list[Row]:
        """Take those that are due, for so many seconds. With none to find, nothing is written."""
        now = self._db.now()
        sql = f"SELECT a.session, a.id, a.seq, a.body, a.tries {_PENDING} AND a.due_at <= ? ORDER BY a.due_at, a.seq"
        due = [Row(*row) for row in self._db.query(f"{sql} LIMIT ?", (self._queue, now, limit))]
        return [row for row in due if self._update(row, "due_at = ?", now + lease, only="due_at <= ?", given=now)]

    def renew(self, row: Row, lease: float) -> None:
        self._update(row, "due_at = ?", self._db.now() + lease, only="tries = ?", given=row.tries)

    def put_off(self, row: Row, seconds: float) -> None:
        self._update(row, "tries = tries + 1, due_at = ?", self._db.now() + seconds, only="tries = ?", given=row.tries)

    def done(self, row: Row) -> None:
        with self._db.transaction() as transaction:
            sql = "UPDATE threadline_alerts SET due_at = NULL, body = NULL WHERE session = ? AND id = ?"
            transaction.execute(sql, (row.session, row.id))

    def _update(self, row: Row, change: str, value: float, *, only: str, given: float) -> bool:
        with self._db.transaction() as transaction:
            sql = (
                f"UPDATE threadline_alerts SET {change} WHERE session = ? AND id = ? AND due_at IS NOT NULL AND {only}"
            )
            return bool(transaction.execute(sql, (value, row.session, row.id, given)))

    def pending(self) -> int:
        return int(self._db.query(f"SELECT COUNT(*) {_PENDING}", (self._queue,))[0][0])

    def next_due(self) -> float | None:
        due: float | None = self._db.query(f"SELECT MIN(a.due_at) {_PENDING}", (self._queue,))[0][0]
        return due
