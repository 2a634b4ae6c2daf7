"""Each program's definitions, in the order in which they were first offered."""

from collections.abc import Mapping

from threadline.edges.store.database import Database, Transaction

_OF_PROGRAM = "FROM threadline_versions WHERE task_queue = ? AND program = ?"


class Versions:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._first_at: dict[tuple[str, str, str], float] = {}  # so that a store which goes back keeps the order

    def offer(self, transaction: Transaction, task_queue: str, versions: Mapping[str, str], at: float) -> None:
        """`versions` are by program."""
        for program, version in sorted(versions.items()):
            key = task_queue, program, version
            ((last,),) = transaction.query(f"SELECT COALESCE(MAX(first_at), 0) {_OF_PROGRAM}", key[:2])
            ((self._first_at[key],),) = transaction.query(
                "INSERT INTO threadline_versions (task_queue, program, version, first_at, seen_at) "
                "VALUES (?, ?, ?, ?, ?) ON CONFLICT (task_queue, program, version) "
                "DO UPDATE SET seen_at = excluded.seen_at RETURNING first_at",
                (*key, self._first_at.get(key) or max(at, last + 0.001), at),
            )

    def touch(self, transaction: Transaction, task_queue: str, versions: Mapping[str, str], at: float) -> bool:
        """False if the store has lost any of them."""
        pairs = ", ".join(["(?, ?)"] * len(versions))
        sql = (
            "UPDATE threadline_versions SET seen_at = ? "
            f"WHERE task_queue = ? AND (program, version) IN (VALUES {pairs})"
        )
        given = [part for pair in versions.items() for part in pair]
        return not versions or len(versions) == transaction.execute(sql, (at, task_queue, *given))

    def newer(self, task_queue: str, program: str, version: str) -> dict[str, float]:
        """The versions after this one, each with when a worker last offered it."""
        sql = f"SELECT version, seen_at {_OF_PROGRAM} AND first_at > (SELECT first_at {_OF_PROGRAM} AND version = ?)"
        return dict(self._db.query(sql, (task_queue, program, task_queue, program, version)))
