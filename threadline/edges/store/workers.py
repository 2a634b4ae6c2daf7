"""Which workers are up, busy or dead, and which formats they read."""

import json
from dataclasses import dataclass, field

from threadline.edges.store.database import Database, Transaction

BEAT = 2.0  # seconds between a worker's signs of life
ALIVE_FOR = 3 * BEAT
BUSY_FOR = 60.0  # how long one that holds its lock may be silent. Temporal then gives up on its steps.

_KEPT_FOR = 3600.0


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    name: str  # for messages
    format: int  # the highest that it reads
    definitions: dict[str, int] = field(default_factory=dict)  # by program, the format that its definition needs


@dataclass(frozen=True)
class Unlocked:
    """A worker whose lock is free. Its times are by the database's clock."""

    id: str
    seen_at: float
    swept_at: float  # when its steps were last looked for


# Workers of the first release hold no lock and write no row here. They show only by the times in `programs`.
FIRST_RELEASE = WorkerInfo("first release", "threadline 1.0", 1)


class Workers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def beat(self, transaction: Transaction, task_queue: str, worker: WorkerInfo, at: float) -> None:
        """The caller then writes the same time to the worker's programs, in this transaction."""
        if seen_at := _first_release_seen(transaction, task_queue, at):  # before that time is overwritten
            _save(transaction, task_queue, FIRST_RELEASE, seen_at)
        _save(transaction, task_queue, worker, at)

    def forget_gone(self) -> None:
        sql = "SELECT id FROM threadline_workers WHERE seen_at < ?"
        for (id,) in self._db.query(sql, (self._db.now() - _KEPT_FOR,)):
            if not self._db.locked([id]):
                self.forget(id)

    def forget(self, id: str) -> None:
        with self._db.transaction() as transaction:
            transaction.execute("DELETE FROM threadline_workers WHERE id = ?", (id,))
        self._db.forget_lock(id)

    def live(self, task_queue: str) -> list[WorkerInfo]:
        """Those with a recent sign of life, and those that are too busy to give one."""
        now = self._db.now()
        found = {FIRST_RELEASE.id: FIRST_RELEASE} if _first_release_seen(self._db, task_queue, now) else {}
        sql = "SELECT id, name, format, definitions, seen_at FROM threadline_workers WHERE task_queue = ? ORDER BY name"
        rows = self._db.query(sql, (task_queue,))
        silent = [id for id, *_, seen_at in rows if seen_at <= now - ALIVE_FOR]
        busy = self._db.locked([id for id, *_, seen_at in rows if id in silent and seen_at > now - BUSY_FOR])
        for id, name, format, definitions, _ in rows:
            if id not in silent or id in busy:
                found[id] = WorkerInfo(id, name, format, json.loads(definitions))
        return list(found.values())

    def reads(self, task_queue: str, format: int) -> bool:
        """Whether every live worker does, or with none alive, the last that was seen is known to."""
        if live := self.live(task_queue):
            return all(worker.format >= format for worker in live)
        sql = (
            "SELECT 1 FROM threadline_workers WHERE task_queue = ? AND format >= ? "
            "AND seen_at = (SELECT MAX(seen_at) FROM programs WHERE task_queue = ?)"
        )
        return bool(self._db.query(sql, (task_queue, format, task_queue)))

    def unlocked(self, task_queue: str, silent_since: float) -> list[Unlocked]:
        sql = "SELECT id, seen_at, swept_at FROM threadline_workers WHERE task_queue = ? AND seen_at < ? AND id <> ?"
        silent = [Unlocked(*row) for row in self._db.query(sql, (task_queue, silent_since, FIRST_RELEASE.id))]
        busy = self._db.locked([worker.id for worker in silent])
        return [worker for worker in silent if worker.id not in busy]

    def mark_swept(self, worker: Unlocked, at: float) -> bool:
        """False if it has given a sign of life since it was read, or another worker has marked it first."""
        with self._db.transaction() as transaction:
            sql = "UPDATE threadline_workers SET swept_at = ? WHERE id = ? AND seen_at = ? AND swept_at = ?"
            return bool(transaction.execute(sql, (at, worker.id, worker.seen_at, worker.swept_at)))


def _first_release_seen(source: Database | Transaction, task_queue: str, now: float) -> float | None:
    """A recent time in `programs` that no worker's row accounts for."""
    seen_at: float | None = source.query(
        "SELECT MAX(seen_at) FROM programs WHERE task_queue = ? AND seen_at > ? "
        "AND seen_at NOT IN (SELECT seen_at FROM threadline_workers WHERE task_queue = ?)",
        (task_queue, now - ALIVE_FOR, task_queue),
    )[0][0]
    return seen_at


def _save(transaction: Transaction, task_queue: str, worker: WorkerInfo, at: float) -> None:
    transaction.execute(
        "INSERT INTO threadline_workers (task_queue, id, name, format, definitions, seen_at) "
        "VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (task_queue, id) DO UPDATE SET definitions = excluded.definitions, seen_at = excluded.seen_at",
        (task_queue, worker.id, worker.name, worker.format, json.dumps(worker.definitions), at),
    )
