"""Which workers are up, busy or dead, and which formats they read."""

import json
from dataclasses import dataclass, field

from threadline.edges.store.database import Database
from threadline.edges.store.layout import PROGRAMS, WORKERS
from threadline.edges.store.reading import exists, values
from threadline.edges.store.rows import Change, above, at_least, below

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

    def beat(self, task_queue: str, worker: WorkerInfo, at: float) -> list[Change]:
        """The caller gives the worker's programs the same time, in the same write."""
        seen_at = self._first_release_seen(task_queue, at)  # before that time is overwritten
        return [*([_saved(task_queue, FIRST_RELEASE, seen_at)] if seen_at else []), _saved(task_queue, worker, at)]

    def forget_gone(self) -> None:
        for id in values(self._db, WORKERS.where(seen_at=below(self._db.now() - _KEPT_FOR)), "id"):
            if not self._db.locked([id]):
                self.forget(id)

    def forget(self, id: str) -> None:
        self._db.write([WORKERS.where(id=id).delete()])
        self._db.forget_lock(id)

    def live(self, task_queue: str) -> list[WorkerInfo]:
        """Those with a recent sign of life, and those that are too busy to give one."""
        now = self._db.now()
        found = {FIRST_RELEASE.id: FIRST_RELEASE} if self._first_release_seen(task_queue, now) else {}
        own = WORKERS.where(task_queue=task_queue).by("name")
        rows = self._db.find(own, "id", "name", "format", "definitions", "seen_at")
        silent = [id for id, *_, seen_at in rows if seen_at <= now - ALIVE_FOR]
        busy = self._db.locked([id for id, *_, seen_at in rows if id in silent and seen_at > now - BUSY_FOR])
        for id, name, format, definitions, _ in rows:
            if id not in silent or id in busy:
                found[id] = WorkerInfo(id, name, format, json.loads(definitions))
        return list(found.values())

    def holding_locks(self) -> list[str]:
        """Their names, on any task queue and however long they have been silent."""
        names = {id: name for id, name in self._db.find(WORKERS.where(), "id", "name") if id != FIRST_RELEASE.id}
        return sorted({names[id] for id in self._db.locked(list(names))})

    def reads(self, task_queue: str, format: int) -> bool:
        """Whether every live worker does, or with none alive, the last that was seen is known to."""
        if live := self.live(task_queue):
            return all(worker.format >= format for worker in live)
        last = max(values(self._db, PROGRAMS.where(task_queue=task_queue), "seen_at"), default=0.0)
        return exists(self._db, WORKERS.where(task_queue=task_queue, format=at_least(format), seen_at=last))

    def unlocked(self, task_queue: str, silent_since: float) -> list[Unlocked]:
        rows = WORKERS.where(task_queue=task_queue, seen_at=below(silent_since))
        silent = [
            Unlocked(*row) for row in self._db.find(rows, "id", "seen_at", "swept_at") if row[0] != FIRST_RELEASE.id
        ]
        busy = self._db.locked([worker.id for worker in silent])
        return [worker for worker in silent if worker.id not in busy]

    def mark_swept(self, worker: Unlocked, at: float) -> bool:
        """False if it has given a sign of life since it was read, or another worker has marked it first."""
        row = WORKERS.where(id=worker.id, seen_at=worker.seen_at, swept_at=worker.swept_at)
        return any(self._db.write([row.update(swept_at=at)]))

    def _first_release_seen(self, task_queue: str, now: float) -> float | None:
        """A recent time in `programs` that no worker's row accounts for."""
        recent = PROGRAMS.where(task_queue=task_queue, seen_at=above(now - ALIVE_FOR))
        times = set(values(self._db, recent, "seen_at"))
        while times and (unknown := times - set(values(self._db, WORKERS.where(task_queue=task_queue), "seen_at"))):
            # A worker's time is also missing if it gave another between the two reads. Then it has left `programs`.
            times = set(values(self._db, recent, "seen_at"))
            if lasting := unknown & times:
                return float(max(lasting))
        return None


def _saved(task_queue: str, worker: WorkerInfo, at: float) -> Change:
    row = {"task_queue": task_queue, "id": worker.id, "name": worker.name, "format": worker.format}
    return WORKERS.put({**row, "definitions": json.dumps(worker.definitions), "seen_at": at}, "definitions", "seen_at")
