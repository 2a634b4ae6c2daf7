"""PostgreSQL, shared by the workers of many machines."""

import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from threadline.edges.store.database import Check, place_of
from threadline.edges.store.rows import Row
from threadline.edges.store.sql import migrating
from threadline.edges.store.sql.base import SqlDatabase, T
from threadline.edges.store.sql.connection import Transaction
from threadline.edges.store.sql.statements import Dialect
from threadline.errors import SettingError, StoreError, StoreUnavailable

_CONNECTIONS = 10  # for each process, at most
_MIGRATING = 0x7468726561646C  # an advisory lock's number: "threadl"
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 15, "tcp_user_timeout": 30_000, "application_name": "threadline"}
# The limits free the rows of a worker that froze in a transaction. They are LOCAL so that a pooler can't lose them.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'"
)
# Any other value already waits for the disk.
_DURABLE = (
    "; SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'"
)
# So that the server notices within 4 seconds when a lock's whole machine has gone. A busy one's kernel answers.
_WATCH_PEER = (
    "SET tcp_keepalives_idle = 1; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = 4000"
)
# A failed connection has no error code.
_LASTING = re.compile("authentication failed|does not exist|pg_hba|no password|permission denied|invalid .* value")
_PASSING = (errors.ReadOnlySqlTransaction, errors.IdleInTransactionSessionTimeout, errors.UndefinedTable)


class _Connection(Transaction):
    dialect: Dialect = "postgresql"

    def __init__(self, raw: psycopg.Connection[Row]) -> None:
        self.raw = raw

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        return self._run(sql, parameters).rowcount

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._run(sql, parameters).fetchall()

    def _run(self, sql: str, parameters: Sequence[Any]) -> psycopg.Cursor[Row]:
        given = [item.replace("\0", "\ufffd") if isinstance(item, str) else item for item in parameters]
        return self.raw.execute(sql.replace("%", "%%").replace("?", "%s").encode(), given, binary=True)


class _Lock:
    """An advisory lock, on a connection of its own."""

    def __init__(self, raw: psycopg.Connection[Row]) -> None:
        self._raw = raw

    def is_held(self) -> bool:
        with suppress(psycopg.Error):
            self._raw.execute("SELECT 1")
        return not self._raw.closed

    def release(self) -> None:
        self._raw.close()


class Postgres(SqlDatabase):
    dialect: Dialect = "postgresql"
    clock = "SELECT extract(epoch FROM clock_timestamp())::float8"

    def __init__(self, url: str, check: Check) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            given = {}
        # The parser's own message quotes the URL, and a stray "@" or "/" moves the password into another part.
        if not given or any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
            raise SettingError(
                "The store's URL can't be read. It looks like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
                "with any @, / or % in the password percent-encoded."
            )
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self.place = place_of(self.name, str(given.get("host", "/")))
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._options |= {"autocommit": True, "prepare_threshold": None}
        self._check = check
        self._pool: ConnectionPool | None = None
        self._guard = threading.Lock()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._pooled() as stack:
            return self._first(stack, lambda connection: connection.query(sql, parameters))[1]

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[_Connection]:
        begin = _BEGIN + _DURABLE if durable else _BEGIN
        with self._pooled() as stack:
            # The pool commits on leaving, or rolls back after an error.
            yield self._first(stack, lambda connection: connection.raw.execute(begin))[0]

    def commit(self, work: Callable[[Transaction], T], durable: bool) -> T:
        with self.transaction(durable) as transaction:  # the server groups commits itself
            return work(transaction)

    def lock(self, id: str) -> _Lock:
        with self._pooled(), ExitStack() as undo:
            raw = undo.enter_context(psycopg.connect(**self._options))
            raw.execute(_WATCH_PEER)
            # Shared, so as not to wait for a connection of its own that has broken and isn't gone yet.
            raw.execute("SELECT pg_advisory_lock_shared(%s)", (int(id, 16),))
            undo.pop_all()
            return _Lock(raw)

    def locked(self, ids: Sequence[str]) -> set[str]:
        sql = "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted"
        return {f"{number:015x}" for (number,) in self.query(sql)} & set(ids) if ids else set()

    def forget_lock(self, id: str) -> None:
        """It went with its connection."""

    def scrub(self, thorough: bool) -> None:
        """Autovacuum frees what was deleted. Only the server's owner can overwrite its files and backups."""

    def close(self) -> None:
        self._drop(self._pool)

    @contextmanager
    def _pooled(self) -> Iterator[ExitStack]:
        try:
            with ExitStack() as stack:
                yield stack
        except psycopg.Error as error:
            if isinstance(error, _PASSING):
                self.close()
            raise self._translated(error) from None

    def _first(self, stack: ExitStack, statement: Callable[[_Connection], T]) -> tuple[_Connection, T]:
        """Take a connection and run its first statement, which is where one finds that the server has restarted."""

        def attempt() -> tuple[_Connection, T]:
            pool = self._open()
            with ExitStack() as taken:
                raw = None
                try:
                    connection = _Connection(raw := taken.enter_context(pool.connection()))
                    result = statement(connection)
                except psycopg.Error as error:
                    if raw is None or raw.broken or isinstance(error, _PASSING):
                        self._drop(pool)
                        raise _Stale(error) from None
                    raise
                stack.push(taken.pop_all())
                return connection, result

        with suppress(_Stale):
            return attempt()
        try:
            return attempt()
        except _Stale as stale:
            raise stale.args[0] from None

    def _open(self) -> ConnectionPool:
        """A pool hides why it can't connect, so a connection of our own goes first, and prepares the tables."""
        if pool := self._pool:
            return pool
        with psycopg.connect(**self._options) as raw:
            connection = _Connection(raw)
            own = (migrating.VERSION_TABLE, migrating.LOG_TABLE)
            tables = [name for name in own if connection.query("SELECT to_regclass(?) IS NOT NULL", (name,))[0][0]]
            if not migrating.is_current(connection, self.name, tables):
                raw.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                connection.query("SELECT pg_advisory_xact_lock(?)", (_MIGRATING,))
                migrating.migrate(connection, self.name)
                raw.commit()
            self._check(connection, self.name)
        with self._guard:
            if self._pool is None:
                self._pool = ConnectionPool(
                    kwargs=self._options, min_size=1, max_size=_CONNECTIONS, timeout=5, num_workers=1, open=True
                )
                self._closing = weakref.finalize(self, self._pool.close)
            return self._pool

    def _drop(self, pool: ConnectionPool | None) -> None:
        """Connections that are in use stay open until they are given back."""
        with self._guard:
            if pool is None or pool is not self._pool:
                return
            self._pool, closing = None, self._closing
        closing()

    def _translated(self, error: psycopg.Error) -> StoreError:
        cause = "every connection is busy" if isinstance(error, PoolTimeout) else str(error).partition("\n")[0]
        cause = " ".join(cause.split()).rstrip(".")
        if isinstance(error, errors.DuplicateTable):
            return StoreError(f"{self.name} is another program's database ({cause}). Give the store one of its own.")
        lasting = error.sqlstate.startswith("54") if error.sqlstate else _LASTING.search(str(error))
        if isinstance(error, (psycopg.OperationalError, *_PASSING)) and not lasting:
            return StoreUnavailable(f"The store at {self.name} is not available: {cause}.")
        return StoreError(f"The store at {self.name} can't be used: {cause}. Check THREADLINE_STORE.")


class _Stale(Exception):
    """The pool was made for a server, or for tables, that have gone since."""
