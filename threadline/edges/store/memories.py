"""Memories in the database, and the index of who used them.

A key is saved as its hash, its slot, since a model may have chosen it and then it is content. A memory that is
deleted or has expired leaves its slot and version behind, so that a version is never given out twice.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from threadline.edges import clock
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Row, Transaction
from threadline.journal.entries import Entry, MemoryRef, MemoryUsed
from threadline.journal.records import Record
from threadline.journal.values import dumps
from threadline.logic.programs.context import MemoryItem, Namespace

_COLUMNS = "namespace, slot, version, written_by, updated_at, expires_at, body"
_BELOW = "namespace >= ? AND namespace < ?"
_ONE = "namespace = ? AND slot = ?"
_PAGE = 5000


class MemoryUse(Record):
    session: str | None  # None for a client
    checkpoint: str | None  # None for a client, and for a write whose attempt hasn't reached the journal
    op: Literal["get", "search", "put", "delete", "conflict"]
    version: int  # the one that was read or written. 0: there was no such memory.
    at: datetime


class Saved(NamedTuple):
    """A row. `key` is None where only the version is left."""

    path: str
    slot: str
    version: int
    written_by: str | None
    updated_at: float
    expires_at: float | None
    key: str | None
    value: Any

    def live(self, now: float) -> bool:
        return self.key is not None and (self.expires_at is None or self.expires_at > now)

    def item(self, score: float | None = None) -> MemoryItem:
        return MemoryItem(
            namespace=tuple(map(unquote, self.path.split("/")[:-1])),
            key=self.key or "",
            value=json.loads(dumps(self.value)),  # a copy, since searches share rows
            version=self.version,
            written_by=self.written_by,
            updated_at=datetime.fromtimestamp(self.updated_at, UTC),
            expires_at=None if self.expires_at is None else datetime.fromtimestamp(self.expires_at, UTC),
            score=score,
        )


@dataclass(frozen=True)
class Vector:
    model: str
    data: bytes


@dataclass(frozen=True)
class Write:
    op: Literal["put", "delete"]
    namespace: tuple[str, ...]
    key: str
    value: Any = None
    ttl: float | None = None
    if_version: int | None = None
    vector: Vector | None = None


class Memories:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        saved = self._find(self._db, namespace, key)
        return saved.item() if saved and saved.live(clock.seconds()) else None

    def latest(self, namespace: Namespace, limit: int) -> list[MemoryItem]:
        rows = self._db.query(
            f"SELECT {_COLUMNS} FROM memories WHERE {_BELOW} AND body IS NOT NULL "
            "AND (expires_at IS NULL OR expires_at > ?) ORDER BY updated_at DESC LIMIT ?",
            (*_below(namespace), clock.seconds(), limit),
        )
        return [self._saved(row).item() for row in rows]

    def lock(self, transaction: Transaction) -> int:
        """Writers take turns, so stamps rise in the order of commits and a reader can ask for what is new."""
        sql = (
            "INSERT INTO memory_clock (id, epoch, stamp) VALUES (1, ?, 1) "
            "ON CONFLICT (id) DO UPDATE SET stamp = memory_clock.stamp + 1 RETURNING stamp"
        )
        return int(transaction.query(sql, (uuid.uuid4().hex,))[0][0])

    def write(
        self, transaction: Transaction, stamp: int, write: Write, session: str | None, use: str | None, now: datetime
    ) -> tuple[MemoryRef, bool]:
        """Follows `lock`. Gives what was written, or the current version and True for a conflict."""
        at = now.timestamp()
        saved = self._find(transaction, write.namespace, write.key)
        current = saved.version if saved and saved.live(at) else 0
        ref = MemoryRef(namespace=list(write.namespace), key=write.key, version=current)
        conflict = write.if_version not in (None, current)
        if conflict or (write.op == "delete" and not current):
            return ref, conflict
        ref = MemoryRef(
            namespace=ref.namespace,
            key=ref.key,
            version=saved.version + 1 if saved else 1,
            value=write.value,
            written_by=session,
            expires_at=None if write.ttl is None else datetime.fromtimestamp(at + write.ttl, UTC),
        )
        self._save(transaction, ref, write.op == "delete", at, stamp, write.vector)
        _record(transaction, ref, session or "", use or uuid.uuid4().hex, None, write.op, at)
        return ref, False

    def restore(self, entries: Iterable[Entry]) -> int:
        """Put back what these entries wrote or saw, unless the store has something later. Returns how many."""
        used = [entry for entry in entries if isinstance(entry, MemoryUsed) and not entry.conflict]
        if not used:
            return 0
        restored = set()
        with self._db.transaction() as transaction:
            stamp = self.lock(transaction)
            for entry in used:
                at = (entry.ended_at if entry.op in ("put", "delete") else entry.started_at).timestamp()
                for ref in (ref for ref in entry.items if ref.version):
                    saved = self._find(transaction, ref.namespace, ref.key)
                    if saved is None or (saved.version < ref.version and saved.updated_at <= at):
                        self._save(transaction, ref, entry.op == "delete", at, stamp, None)
                        restored.add(_place(ref.namespace, ref.key))
        return len(restored)

    def expire(self, dry_run: bool) -> int:
        """Wipe the memories that have expired. Until then they are only hidden."""
        where = "expires_at <= ? AND body IS NOT NULL"
        if dry_run:
            return int(self._db.query(f"SELECT COUNT(*) FROM memories WHERE {where}", (clock.seconds(),))[0][0])
        with self._db.transaction() as transaction:
            return transaction.execute(
                f"UPDATE memories SET body = NULL, model = NULL, vector = NULL, stamp = ? WHERE {where}",
                (self.lock(transaction), clock.seconds()),
            )

    def written_by(self, transaction: Transaction, session: str, wipe: bool) -> int:
        """Count the memories whose value a session wrote, and delete them if asked to."""
        where = "written_by = ? AND body IS NOT NULL"
        if not wipe:
            return int(transaction.query(f"SELECT COUNT(*) FROM memories WHERE {where}", (session,))[0][0])
        return transaction.execute(
            "UPDATE memories SET body = NULL, model = NULL, vector = NULL, written_by = NULL, version = version + 1, "
            f"updated_at = ?, stamp = ? WHERE {where}",
            (clock.seconds(), self.lock(transaction), session),
        )

    def count(self, namespace: Namespace) -> int:
        sql = f"SELECT COUNT(*) FROM memories WHERE {_BELOW} AND body IS NOT NULL"
        return int(self._db.query(sql, _below(namespace))[0][0])

    def erase(self, namespace: Namespace) -> None:
        """Remove every trace of a namespace and those below it, versions too."""
        with self._db.transaction() as transaction:
            self.lock(transaction)
            transaction.execute("UPDATE memory_clock SET epoch = ?", (uuid.uuid4().hex,))
            for table in ("memories", "memory_uses"):
                transaction.execute(f"DELETE FROM {table} WHERE {_BELOW}", _below(namespace))

    # For the search index

    def clock(self) -> tuple[str, int]:
        """The epoch, which changes when rows vanish without a stamp, and the last stamp."""
        rows = self._db.query("SELECT epoch, stamp FROM memory_clock")
        return (rows[0][0], rows[0][1]) if rows else ("", 0)

    def changes(self, namespace: Namespace, since: int, model: str | None) -> Iterator[tuple[Saved, bytes | None]]:
        """Rows written after a stamp, each with its vector if that model made it."""
        select = f"SELECT {_COLUMNS}, CASE WHEN model = ? THEN vector END FROM memories WHERE"
        first, end = _below(namespace)
        # The first read pages through the namespace. Later ones are small, and go by stamp.
        sql = (
            f"{select} stamp > ? AND (namespace || '', slot) > (?, ?) AND namespace || '' < ? "
            "ORDER BY namespace || '', slot LIMIT ?"
            if since
            else f"{select} stamp > ? AND (namespace, slot) > (?, ?) AND namespace < ? ORDER BY namespace, slot LIMIT ?"
        )
        after: Sequence[str] = (first, "")
        while True:
            rows = self._db.query(sql, (model, since, *after, end, _PAGE))
            for *row, vector in rows:
                yield self._saved(tuple(row)), vector and self._cipher.decrypt(vector)
            if len(rows) < _PAGE:
                return
            after = rows[-1][:2]

    def add_vectors(self, vectors: Iterable[tuple[Saved, Vector]]) -> None:
        with self._db.transaction() as transaction:
            stamp = self.lock(transaction)
            for saved, vector in vectors:
                transaction.execute(
                    f"UPDATE memories SET model = ?, vector = ?, stamp = ? WHERE {_ONE} AND version = ? "
                    "AND body IS NOT NULL",
                    (vector.model, self._cipher.encrypt(vector.data), stamp, saved.path, saved.slot, saved.version),
                )

    # Who used what

    def index(self, transaction: Transaction, session: str, seq: int, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, MemoryUsed):
                op = "conflict" if entry.conflict else entry.op
                use = use_id(entry.step, entry.id) + ("" if op in ("put", "delete") else f":{entry.attempt}")
                for ref in entry.items:
                    _record(transaction, ref, session, use, seq, op, entry.ended_at.timestamp())

    def in_journal(self, session: str, entry: MemoryUsed) -> bool:
        """Whether a checkpoint has this write."""
        place = _place(entry.namespace, entry.items[0].key)
        sql = f"SELECT 1 FROM memory_uses WHERE {_ONE} AND session = ? AND id = ? AND seq IS NOT NULL"
        return bool(self._db.query(sql, (*place, session, use_id(entry.step, entry.id))))

    def uses(self, namespace: Namespace, key: str) -> list[MemoryUse]:
        """Every write of a memory, and every read by a session, oldest first."""
        rows = self._db.query(
            f"SELECT session, seq, op, version, at FROM memory_uses WHERE {_ONE} AND op <> 'inherited' "
            "ORDER BY at, version",
            _place(namespace, key),
        )
        return [
            MemoryUse(
                session=session or None,
                checkpoint=None if seq is None else str(seq),
                op=op,
                version=version,
                at=datetime.fromtimestamp(at, UTC),
            )
            for session, seq, op, version, at in rows
        ]

    def users(self, namespace: Namespace) -> list[tuple[str, int]]:
        """The sessions that have used a namespace or one below it, each with the first checkpoint that did."""
        sql = f"SELECT session, MIN(seq) FROM memory_uses WHERE {_BELOW} AND session <> '' GROUP BY session"
        return [(session, seq or 0) for session, seq in self._db.query(sql, _below(namespace))]

    def _find(self, source: Database | Transaction, namespace: Namespace, key: str) -> Saved | None:
        rows = source.query(f"SELECT {_COLUMNS} FROM memories WHERE {_ONE}", _place(namespace, key))
        return self._saved(rows[0]) if rows else None

    def _saved(self, row: Row) -> Saved:
        return Saved(*row[:-1], *((None, None) if row[-1] is None else json.loads(self._cipher.decrypt(row[-1]))))

    def _save(
        self, transaction: Transaction, ref: MemoryRef, gone: bool, at: float, stamp: int, vector: Vector | None
    ) -> None:
        changing = ("version", "written_by", "updated_at", "expires_at", "body", "stamp", "model", "vector")
        transaction.execute(
            f"INSERT INTO memories (namespace, slot, {', '.join(changing)}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
            f"ON CONFLICT (namespace, slot) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in changing)}",
            (
                *_place(ref.namespace, ref.key),
                *(ref.version, ref.written_by, at, ref.expires_at and ref.expires_at.timestamp()),
                None if gone else self._cipher.encrypt(dumps([ref.key, ref.value]).encode()),
                *(stamp, vector and vector.model, vector and self._cipher.encrypt(vector.data)),
            ),
        )


def use_id(step: str, call: str) -> str:
    return f"{step}:{call}"


def _record(
    transaction: Transaction, ref: MemoryRef, session: str, use: str, seq: int | None, op: str, at: float
) -> None:
    transaction.execute(
        "INSERT INTO memory_uses (namespace, slot, session, id, seq, op, version, at) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (namespace, slot, session, id) DO UPDATE SET seq = COALESCE(memory_uses.seq, excluded.seq)",
        (*_place(ref.namespace, ref.key), session, use, seq, op, ref.version, at),
    )


def _path(namespace: Namespace) -> str:
    """Each part is closed by a slash and can't hold one, so ("user", "1") is no prefix of ("user", "10")."""
    return "".join(quote(part, safe="") + "/" for part in namespace)


def _below(namespace: Namespace) -> tuple[str, str]:
    return _path(namespace), _path(namespace) + "\x7f"


def _place(namespace: Namespace, key: str) -> tuple[str, str]:
    return _path(namespace), hashlib.sha256(key.encode()).hexdigest()[:32]
