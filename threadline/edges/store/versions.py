"""Each program's definitions, in the order in which they were first offered."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from threadline.edges.store.database import Database
from threadline.edges.store.layout import VERSIONS
from threadline.edges.store.rows import Change


class Offer(NamedTuple):
    """The latest of a version."""

    at: float
    worker: str


class Versions:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._first_at: dict[tuple[str, str, str], float] = {}  # so that a store which goes back keeps the order

    def offer(self, task_queue: str, versions: Mapping[str, str], by: Offer) -> list[Change]:
        """`versions` are by program."""
        changes = []
        for program, version in sorted(versions.items()):
            key = task_queue, program, version
            rows = VERSIONS.where(task_queue=task_queue, program=program)
            known: dict[str, float] = dict(self._db.find(rows, "version", "first_at"))
            last = max(known.values(), default=0)
            self._first_at[key] = first_at = known.get(version) or self._first_at.get(key) or max(by.at, last + 0.001)
            row = VERSIONS.named((*key, first_at, *by))
            changes.append(VERSIONS.put(row, "seen_at", "seen_by"))
        return changes

    def touch(self, task_queue: str, versions: Mapping[str, str], by: Offer) -> list[Change]:
        """They expect that the store still has each of them."""
        rows = (VERSIONS.where(task_queue=task_queue, program=p, version=v) for p, v in sorted(versions.items()))
        return [row.update(seen_at=by.at, seen_by=by.worker).expecting(1) for row in rows]

    def newer(self, task_queue: str, program: str, version: str | None) -> dict[str, Offer]:
        """The versions after this one. With None, all."""
        rows = VERSIONS.where(task_queue=task_queue, program=program)
        known = self._db.find(rows, "version", "first_at", "seen_at", "seen_by")
        own = -math.inf if version is None else next((row[1] for row in known if row[0] == version), math.inf)
        return {found: Offer(at, worker) for found, first_at, at, worker in known if first_at > own}
