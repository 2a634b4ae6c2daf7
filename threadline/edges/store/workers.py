"""Which workers are up, and which formats they read, so that mixed releases can make way for each other."""

import json
import time
from dataclasses import dataclass, field

from threadline.edges.store.database import Database, Transaction

BEAT = 2.0  # seconds between a worker's signs of life
ALIVE_FOR = 3 * BEAT

_KEPT_FOR = 3600.0


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    name: str  # for messages
    format: int  # the highest that it reads
    definitions: dict[str, int] = field(default_factory=dict)  # by program, the format that its definition needs


# Workers of the first release write no row here, and show only by the times that they leave in `programs`.
_FIRST_RELEASE = WorkerInfo("first release", "threadline 1.0", 1)


class Workers:
    def __init__(self, db: Database) -> None:
        self._db = db

    def beat(self, transaction: Transaction, task_queue: str, worker: WorkerInfo, at: float) -> None:
        """The caller then writes the same time to the worker's programs, in this transaction."""
        if seen_at := _first_release_seen(transaction, task_queue):  # before that time is overwritten
            _save(transaction, task_queue, _FIRST_RELEASE, seen_at)
        _save(transaction, task_queue, worker, at)

    def forget_gone(self) -> None:
        with self._db.transaction() as transaction:
            transaction.execute("DELETE FROM threadline_workers WHERE seen_at < ?", (time.time() - _KEPT_FOR,))

    def live(self, task_queue: str) -> list[WorkerInfo]:
        found = {_FIRST_RELEASE.id: _FIRST_RELEASE} if _first_release_seen(self._db, task_queue) else {}
        sql = (
            "SELECT id, name, format, definitions FROM threadline_workers "
            "WHERE task_queue = ? AND seen_at > ? ORDER BY name"
        )
        for id, name, format, definitions in self._db.query(sql, (task_queue, time.time() - ALIVE_FOR)):
            found[id] = WorkerInfo(id, name, format, json.loads(definitions))
        return list(found.values())


def _first_release_seen(source: Database | Transaction, task_queue: str) -> float | None:
    """A recent time in `programs` that no worker's row accounts for."""
    seen_at: float | None = source.query(
        "SELECT MAX(seen_at) FROM programs WHERE task_queue = ? AND seen_at > ? "
        "AND seen_at NOT IN (SELECT seen_at FROM threadline_workers WHERE task_queue = ?)",
        (task_queue, time.time() - ALIVE_FOR, task_queue),
    )[0][0]
    return seen_at


def _save(transaction: Transaction, task_queue: str, worker: WorkerInfo, at: float) -> None:
    transaction.execute(
        "INSERT INTO threadline_workers (task_queue, id, name, format, definitions, seen_at) "
        "VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (task_queue, id) DO UPDATE SET definitions = excluded.definitions, seen_at = excluded.seen_at",
        (task_queue, worker.id, worker.name, worker.format, json.dumps(worker.definitions), at),
    )
