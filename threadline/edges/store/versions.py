"""Each program's definitions, in the order in which they were first offered."""

from collections.abc import Mapping
from typing import NamedTuple

from threadline.edges.store.database import Database, Transaction

_OF_PROGRAM = "FROM threadline_versions WHERE task_queue = ? AND program = ?"


class Offer(NamedTuple):
    """The latest of a version."""

    at: float
    worker: str


class Versions:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._first_at: dict[tuple[str, str, str], float] = {}  # so that a store which goes back keeps the order

    def offer(self, transaction: Transaction, task_queue: str, versions: Mapping[str, str], by: Offer) -> None:
        """`versions` are by program."""
        for program, version in sorted(versions.items()):
            key = task_queue, program, version
            ((last,),) = transaction.query(f"SELECT COALESCE(MAX(first_at), 0) {_OF_PROGRAM}", key[:2])
            ((self._first_at[key],),) = transaction.query(
                "INSERT INTO threadline_versions (task_queue, program, version, first_at, seen_at, seen_by) "
                "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (task_queue, program, version) "
                "DO UPDATE SET seen_at = excluded.seen_at, seen_by = excluded.seen_by RETURNING first_at",
                (*key, self._first_at.get(key) or max(by.at, last + 0.001), *by),
            )

    def touch(self, transaction: Transaction, task_queue: str, versions: Mapping[str, str], by: Offer) -> bool:
        """False if the store has lost any of them."""
        pairs = ", ".join(["(?, ?)"] * len(versions))
        sql = (
            "UPDATE threadline_versions SET seen_at = ?, seen_by = ? "
            f"WHERE task_queue = ? AND (program, version) IN (VALUES {pairs})"
        )
        given = [part for pair in versions.items() for part in pair]
        return not versions or len(versions) == transaction.execute(sql, (*by, task_queue, *given))

    def newer(self, task_queue: str, program: str, version: str | None) -> dict[str, Offer]:
        """The versions after this one. With None, all."""
        sql, key = f"SELECT version, seen_at, seen_by {_OF_PROGRAM}", (task_queue, program)
        if version is None:
            rows = self._db.query(sql, key)
        else:
            after = f"first_at > (SELECT first_at {_OF_PROGRAM} AND version = ?)"
            rows = self._db.query(f"{sql} AND {after}", (*key, *key, version))
        return {found: Offer(at, worker) for found, at, worker in rows}
