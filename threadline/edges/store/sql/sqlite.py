"""SQLite, shared by the processes of one machine."""

import os
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from threadline.edges.store.database import Check
from threadline.edges.store.rows import Row
from threadline.edges.store.sql import migrating
from threadline.edges.store.sql.base import SqlDatabase, T
from threadline.edges.store.sql.connection import Transaction
from threadline.edges.store.sql.grouping import Grouping
from threadline.edges.store.sql.statements import Dialect
from threadline.errors import SettingError, StoreError, StoreUnavailable

_BUSY_SECONDS = 5.0
_SCRUB_SECONDS = 60.0
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_PROTOCOL")


class SqliteConnection(Transaction):
    dialect: Dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        self.raw = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.inode = _inode(path)
        self._durable: bool | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        return self.raw.execute(sql, parameters).rowcount

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.raw.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator["SqliteConnection"]:
        if durable is not self._durable:
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.execute("BEGIN IMMEDIATE")
        try:
            yield self
            self.execute("COMMIT")
        finally:
            if self.raw.in_transaction:
                self.raw.rollback()


class _Lock:
    """An empty database in an exclusive transaction. Unlike `flock`, that is portable, and no child inherits it."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._path, self._connection = path, SqliteConnection(path)
        self._connection.query("PRAGMA journal_mode = OFF")
        self._connection.execute("BEGIN EXCLUSIVE")

    def is_held(self) -> bool:
        return self._connection.inode == _inode(self._path)

    def release(self) -> None:
        self._connection.raw.close()
        with suppress(OSError):
            self._path.unlink()


class Sqlite(SqlDatabase):
    dialect: Dialect = "sqlite"
    clock = "SELECT (julianday('now') - 2440587.5) * 86400"

    def __init__(self, path: Path, check: Check) -> None:
        self.path, self.name, self._check = path, str(path), check
        self.place = f"{socket.gethostname()}:{path.resolve()}"
        self._locks = path.resolve().with_name(f"{path.resolve().stem}-workers")
        self._idle: list[SqliteConnection] = []
        self._writing = threading.Lock()  # SQLite's own wait for a lock sleeps, which is slow between threads
        self._grouping = Grouping(self.transaction)

    @classmethod
    def from_url(cls, rest: str, check: Check) -> "Sqlite":
        """`sqlite:///data/x.db` and `sqlite:////data/x.db` are the same file. `sqlite:x.db` is relative."""
        text = rest.removeprefix("//")
        if text.startswith(("/./", "/../", "/~")) or text[2:3] == ":":
            text = text[1:]
        if not text.strip("/") or ":memory:" in text:
            raise SettingError(
                "A store, whether given or in THREADLINE_STORE, must name a file, since workers and clients share it."
            )
        return cls(Path("/" + text.lstrip("/") if text.startswith("/") else text).expanduser().absolute(), check)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._connection() as connection:
            return connection.query(sql, parameters)

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[SqliteConnection]:
        if not self._writing.acquire(timeout=_BUSY_SECONDS):
            raise StoreUnavailable(f"The store at {self.name} is busy.")
        try:
            with self._connection() as connection, connection.transaction(durable):
                yield connection
        finally:
            self._writing.release()

    def commit(self, work: Callable[[Transaction], T], durable: bool) -> T:
        return self._grouping.write(work, durable)

    def lock(self, id: str) -> _Lock:
        with self._translating():
            return _Lock(self._locks / id)

    def locked(self, ids: Sequence[str]) -> set[str]:
        return {id for id in ids if _is_locked(self._locks / id)}

    def forget_lock(self, id: str) -> None:
        with suppress(OSError):
            (self._locks / id).unlink()

    def scrub(self, thorough: bool) -> None:
        """`secure_delete` wipes a row, but not the copies that SQLite left when it moved it between pages."""
        deadline = time.monotonic() + _SCRUB_SECONDS
        for statement in ["VACUUM"] * thorough + ["PRAGMA wal_checkpoint(TRUNCATE)"]:
            while not self._tried(statement):
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"The rows are gone, but the files of {self.name} may still hold their text, since it was "
                        "too busy or its disk too full. When it is quiet, run: "
                        f"sqlite3 {self.name} 'VACUUM; PRAGMA wal_checkpoint(TRUNCATE)'"
                    )
                time.sleep(0.05)

    def _tried(self, statement: str) -> bool:
        with suppress(StoreUnavailable), self._writing:
            return not any(busy for busy, *_ in self.query(statement))
        return False

    def close(self) -> None:
        while self._idle:
            self._idle.pop().raw.close()

    @contextmanager
    def _connection(self) -> Iterator[SqliteConnection]:
        with self._translating():
            connection = self._take()
            try:
                yield connection
            finally:
                self._idle.append(connection)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_PASSING):
                raise StoreUnavailable(f"The store at {self.name} is not available: {error}.") from error
            raise StoreError(
                f"The store at {self.name} can't be used: {error}. It was left as it is. "
                "Check THREADLINE_STORE and THREADLINE_HOME, or restore it from a backup."
            ) from error

    def _take(self) -> SqliteConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._open()
            # A deleted or replaced file stays open and writable, and nobody would see those writes.
            if connection.inode == _inode(self.path):
                return connection
            connection.raw.close()

    def _open(self) -> SqliteConnection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        connection = SqliteConnection(self.path)
        try:
            tables = [name for (name,) in connection.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
            if tables and migrating.VERSION_TABLE not in tables:
                raise StoreError(f"{self.name} is another program's database. Give the store a file of its own.")
            connection.execute("PRAGMA secure_delete = ON")
            if not migrating.is_current(connection, self.name, tables):
                _use_wal(connection)
                with connection.transaction():
                    migrating.migrate(connection, self.name)
            self._check(connection, self.name)
        except BaseException:
            connection.raw.close()
            raise
        return connection


def _use_wal(connection: SqliteConnection) -> None:
    """This one statement doesn't wait for a lock, and several workers may be starting at once."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.query("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _is_locked(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error:  # whatever keeps this process from looking, it is no sign of the holder's death
        return os.path.exists(path)
    return False


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None
