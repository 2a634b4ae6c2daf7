"""SQLite in this process's memory, for tests. Nothing else can open it."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadline.edges.store.database import Lock
from threadline.edges.store.rows import Row
from threadline.edges.store.sql import migrating
from threadline.edges.store.sql.base import SqlDatabase, T
from threadline.edges.store.sql.connection import Transaction
from threadline.edges.store.sql.sqlite import SqliteConnection
from threadline.edges.store.sql.statements import Dialect
from threadline.errors import StoreError


class InMemory(SqlDatabase):
    """Such a database has one connection, so threads take turns."""

    dialect: Dialect = "sqlite"
    name = "the test's store"

    def __init__(self, now: Callable[[], float]) -> None:
        self.place, self._now = uuid.uuid4().hex, now
        self.turn = threading.RLock()
        self._connection: SqliteConnection | None = SqliteConnection(Path(":memory:"))
        with self.transaction() as transaction:
            migrating.migrate(transaction, self.name)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self.turn:
            return self._open().query(sql, parameters)

    @contextmanager
    def transaction(self) -> Iterator[SqliteConnection]:
        with self.turn, self._open().transaction() as transaction:
            yield transaction

    def commit(self, work: Callable[[Transaction], T], durable: bool) -> T:
        with self.transaction() as transaction:
            return work(transaction)

    def now(self) -> float:
        with self.turn:
            return self._now()

    def lock(self, id: str) -> Lock:
        raise StoreError("A store in memory has no locks for workers, since no other process could see them.")

    def locked(self, ids: Sequence[str]) -> set[str]:
        return set()

    def forget_lock(self, id: str) -> None:
        """There are none."""

    def scrub(self, thorough: bool) -> None:
        """No file holds a copy."""

    def close(self) -> None:
        with self.turn:
            if self._connection:
                self._connection.raw.close()
            self._connection = None

    def _open(self) -> SqliteConnection:
        if self._connection is None:
            raise StoreError("The test's store was in memory, and is gone. Use the client inside its `async with`.")
        return self._connection
