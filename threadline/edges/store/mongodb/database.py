"""MongoDB, shared by the workers of many machines."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC
from typing import Any

from pymongo import errors
from pymongo.database import Database

from threadline.edges.store import layout
from threadline.edges.store.checking import Checking
from threadline.edges.store.database import Check
from threadline.edges.store.fixed_layout import FixedLayout, require_version
from threadline.edges.store.mongodb import locks, pieces, writer
from threadline.edges.store.mongodb.address import Address
from threadline.edges.store.mongodb.documents import collection_of, indexes_of
from threadline.edges.store.mongodb.reader import Reader
from threadline.edges.store.rows import Change, Row, Rows
from threadline.errors import StoreError, StoreUnavailable

_WIRE_VERSION = 25  # MongoDB 8.0, the first to take a write to several collections in one request
_PASSING_LABELS = ("TransientTransactionError", "UnknownTransactionCommitResult", "RetryableWriteError")
# A cursor or its plan was lost, a wait ran out, no majority can be read from yet, or the disk is full.
_PASSING_CODES = (43, 175, 237, 50, 64, 262, 134, 11601, 14031, writer.CACHE_FULL)
_TOO_LARGE_FOR_CACHE = 388
# The driver repeats the last signed time that it saw, which a restored server can't check. A new client has seen none.
_OTHER_KEYS = (207, 211)


class MongoDB(FixedLayout):
    def __init__(self, url: str, check: Check) -> None:
        self._address, self._check = Address(url), check
        self.name, self.place = self._address.name, self._address.place
        self._guard = threading.Lock()
        self._checking = Checking()
        self._database: Database[Any] | None = None
        self._opened()  # which reads the URL, and doesn't connect

    def find(self, rows: Rows, *columns: str) -> list[Row]:
        with self._using() as database:
            return Reader(database).find(rows, *columns)

    def count(self, rows: Rows) -> int:
        with self._using() as database:
            return Reader(database).count(rows)

    def write(self, changes: Sequence[Change], durable: bool = False) -> list[int]:
        """Every write is durable. Reads come from a majority, so no other could be read back."""
        if not changes:
            return []
        with self._using() as database:
            return writer.write(database, changes)

    def now(self) -> float:
        with self._using() as database:
            return float(database.command("hello")["localTime"].replace(tzinfo=UTC).timestamp())

    def lock(self, id: str) -> locks.Lock:
        with self._using(), ExitStack() as undo:
            client = self._address.open(socketTimeoutMS=None, timeoutMS=None, minPoolSize=0, maxPoolSize=2).client
            lock = locks.Lock(undo.enter_context(client), id)
            undo.pop_all()
            return lock

    def locked(self, ids: Sequence[str]) -> set[str]:
        if not ids:
            return set()
        with self._using() as database:
            return locks.locked(database.client, ids)

    def forget_lock(self, id: str) -> None:
        """It went with its connection."""

    def scrub(self, thorough: bool) -> None:
        """Only the server's owner can overwrite its files, its oplog and its backups."""
        with self._using() as database:
            pieces.sweep(database)

    def close(self) -> None:
        with self._guard:
            database, self._database = self._database, None
        if database is not None:
            database.client.close()

    def _opened(self) -> Database[Any]:
        with self._guard:
            if self._database is None:
                self._database = self._address.open()
            return self._database

    @contextmanager
    def _using(self) -> Iterator[Database[Any]]:
        database = self._opened()
        try:
            self._checking.when_due(lambda: self._prepare(database))
            yield database
        except errors.PyMongoError as error:
            self._checking.forget()
            cause = writer.unwrapped(error)
            if getattr(cause, "code", None) in _OTHER_KEYS and database is self._database:
                self.close()
            raise self._translated(cause, was_closed=database is not self._database) from None

    def _prepare(self, database: Database[Any]) -> None:
        hello = database.command("hello")
        if "setName" not in hello:
            raise StoreError(
                f"The MongoDB at {self.name} is not a replica set, so it can't write a checkpoint and its head "
                "together. Set `replication.replSetName` (or --replSet) and run rs.initiate(). One member is enough."
            )
        if hello["maxWireVersion"] < _WIRE_VERSION:
            raise StoreError(f"The MongoDB at {self.name} is older than 8.0, which a store needs.")
        if not hello["isWritablePrimary"]:  # only a URL with `directConnection` reaches such a member
            raise StoreUnavailable(f"The MongoDB at {self.name} is not its replica set's primary.")
        versions = database["threadline_layout"]
        if (found := versions.find_one({"_id": "version"})) is None:
            for table in layout.TABLES:
                database[collection_of(table)].create_indexes(indexes_of(table))
            database[pieces.PIECES].create_index(["of", "at"])
            database[pieces.CLAIMS].create_index("_id")
            versions.update_one({"_id": "version"}, {"$setOnInsert": {"version": layout.VERSION}}, upsert=True)
        else:
            require_version(found["version"], self.name)
        self._check(Reader(database), self.name)

    def _translated(self, error: errors.PyMongoError, was_closed: bool) -> StoreError:
        cause = re.split(r" \(configured timeouts|, Timeout: |, full error|\. [A-Z]| to execute command", str(error))[0]
        cause, code = cause.rstrip("."), getattr(error, "code", None)
        if cause.startswith("No servers match"):
            cause = "no member is the primary. A new replica set needs rs.initiate()"
        if code == _TOO_LARGE_FOR_CACHE:
            return StoreError(
                f"A write is too large for the cache of the MongoDB at {self.name}. "
                "Raise `storage.wiredTiger.engineConfig.cacheSizeGB`."
            )
        if (
            was_closed
            or isinstance(error, errors.ConnectionFailure)
            or code in _PASSING_CODES
            or any(map(error.has_error_label, _PASSING_LABELS))
        ):
            return StoreUnavailable(f"The store at {self.name} is not available: {cause}.")
        return StoreError(f"The store at {self.name} can't be used: {cause}. Check THREADLINE_STORE.")
