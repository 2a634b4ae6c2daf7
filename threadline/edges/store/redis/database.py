"""Redis, shared by the workers of many machines."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from threadline.edges.store import layout
from threadline.edges.store.checking import Checking
from threadline.edges.store.database import Check, place_of
from threadline.edges.store.fixed_layout import FixedLayout, require_version
from threadline.edges.store.redis.reader import Reader
from threadline.edges.store.redis.requests import PREFIX, Request, index_key
from threadline.edges.store.redis.scans import scan_of
from threadline.edges.store.redis.server import check_server, warn_of_settings
from threadline.edges.store.rows import Change, Row, Rows
from threadline.errors import SettingError, StoreError, StoreUnavailable, Unexpected

_DEFAULTS = {"socket_connect_timeout": 5, "socket_timeout": 30, "max_connections": 10, "timeout": 15}
# A write that is sent again after its answer was lost would take itself for a rival.
_FIXED = {
    "retry": Retry(NoBackoff(), 0),
    "retry_on_timeout": False,
    "decode_responses": False,
    "encoding": "utf-8",
    "protocol": 2,
}
_PASSING = re.compile("^(BUSY|MISCONF|NOREPLICAS|MASTERDOWN)|maxmemory|read only replica")


class _Lock:
    """A subscription, on a connection of its own."""

    def __init__(self, connection: Any, id: str) -> None:
        self._connection, self._turn = connection, threading.Lock()
        connection.send_command("SUBSCRIBE", _channel(id))
        connection.read_response()

    def is_held(self) -> bool:
        with self._turn:
            if self._connection:
                try:
                    self._connection.send_command("PING", check_health=False)
                    self._connection.read_response()
                except redis.RedisError:
                    self._connection = self._connection.disconnect()
            return self._connection is not None

    def release(self) -> None:
        with self._turn:
            self._connection = self._connection and self._connection.disconnect()


class Redis(FixedLayout):
    def __init__(self, url: str, check: Check) -> None:
        try:
            given: dict[str, Any] = dict(parse_url(url))  # type: ignore[no-untyped-call]
            if not re.fullmatch(r"/?\d*", urlsplit(url).path) or "@" in url.partition(urlsplit(url).netloc)[2]:
                raise ValueError
            options = {**_DEFAULTS, **given, **_FIXED}
            self._pool = redis.BlockingConnectionPool(**options)  # type: ignore[no-untyped-call]
            self._connection()  # which refuses an option that it doesn't know
        except (ValueError, TypeError, redis.RedisError):  # their messages may quote the password
            raise SettingError(
                "The store's URL can't be read. It looks like redis://USER:PASSWORD@HOST:6379/0, with the number of a "
                "database, only redis-py's options, and any @, /, #, ? or % in the password percent-encoded."
            ) from None
        host = given.get("host", "localhost")
        self.name = f"redis://{host}:{given.get('port', 6379)}/{given.get('db', 0)}"
        self.place = place_of(self.name, host)
        self._client, self._check = redis.Redis(connection_pool=self._pool), check
        self._script = self._client.register_script(files(__package__).joinpath("script.lua").read_text())
        self._reader = Reader(self._script)
        self._checking, self._has_warned = Checking(), False

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        with self._using():
            return self._reader.find(rows, *columns)

    def count(self, rows: Rows) -> int:
        scan = scan_of(rows := Rows(rows.table, rows.conditions))
        with self._using():
            if scan.tests or len(scan.stretches) != 1:
                return len(self._reader.read(rows, scan, ()))
            ((low, high),) = scan.stretches
            return int(self._client.zlexcount(index_key(rows.table, scan.name), f"[{low}", f"({high}"))

    def write(self, changes: Sequence[Change], durable: bool = False) -> list[int]:
        """The server's settings make every write durable, or none."""
        if not changes:
            return []
        request = Request()
        made = [request.change(change) for change in changes]
        arguments = request.arguments({"changes": made, "grows": any(map(_grows, changes))})
        with self._using():
            counts: list[int] | int = self._script(args=arguments)
        if isinstance(counts, int):
            raise Unexpected(changes[counts - 1])
        return counts

    def now(self) -> float:
        with self._using():
            seconds, microseconds = self._client.time()
        return float(seconds + microseconds / 1e6)

    def lock(self, id: str) -> _Lock:
        with self._using():
            return _Lock(self._connection(), id)

    def locked(self, ids: Sequence[str]) -> set[str]:
        if not ids:
            return set()
        with self._using():
            counts = self._client.pubsub_numsub(*map(_channel, ids))
        return {id for id, (_, count) in zip(ids, counts, strict=True) if count}

    def forget_lock(self, id: str) -> None:
        """It went with its connection."""

    def scrub(self, thorough: bool) -> None:
        """What was deleted stays in the append-only file until the server next rewrites that."""

    def close(self) -> None:
        self._pool.disconnect(inuse_connections=False)

    def _connection(self) -> Any:
        return self._pool.connection_class(**self._pool.connection_kwargs)

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            self._checking.when_due(self._prepare)
            yield
        except redis.RedisError as error:
            self._checking.forget()
            if isinstance(error, exceptions.ReadOnlyError):
                self.close()
            raise self._translated(error) from None

    def _prepare(self) -> None:
        try:
            check_server(self._client, self.name)
        except StoreError:
            self.close()  # so that its name is looked up again
            raise
        if not self._has_warned:
            warn_of_settings(self._client, self.name)
            self._has_warned = True
        key = f"{PREFIX}layout"
        while (version := self._client.get(key)) is None:
            self._client.set(key, layout.VERSION, nx=True)
        require_version(int(version), self.name)
        self._check(self._reader, self.name)

    def _translated(self, error: redis.RedisError) -> StoreError:
        cause = str(error).partition(" script: ")[0].rstrip(".")
        is_away = isinstance(error, (redis.ConnectionError, redis.TimeoutError)) or _PASSING.search(cause)
        if is_away and not isinstance(error, exceptions.AuthenticationError):
            return StoreUnavailable(f"The store at {self.name} is not available: {cause}.")
        return StoreError(f"The store at {self.name} can't be used: {cause}. Check THREADLINE_STORE.")


def _grows(change: Change) -> bool:
    has_content = any(isinstance(value, bytes) for values in change.values for value in values.values())
    return change.kind in ("insert", "put") or has_content


def _channel(id: str) -> str:
    return f"{PREFIX}worker:{id}"
