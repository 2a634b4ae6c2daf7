"""Memories in the database, and the index of who used them.

A key is saved as its hash, its slot, since a model may have chosen it and then it is content. A memory that is
deleted or has expired leaves its slot and version behind, so that a version is never given out twice.
"""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from threadline.edges import clock
from threadline.edges.store.beside import kept
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.layout import MEMORIES, MEMORY_CLOCK, MEMORY_USES
from threadline.edges.store.reading import each, exists
from threadline.edges.store.rows import NOT_NULL, Change, Row, Rows, Table, above, at_least, at_most, below, starts_with
from threadline.edges.store.scratch import Scratch
from threadline.errors import NotFound, Unexpected
from threadline.journal.entries import Entry, MemoryRef, MemoryUsed
from threadline.journal.records import Record
from threadline.journal.values import dumps
from threadline.logic.programs.context import MemoryItem, Namespace

T = TypeVar("T")
_Planned = tuple[Sequence[Change], T]  # and what the caller gets once they are made

_COLUMNS = ("namespace", "slot", "version", "written_by", "updated_at", "expires_at", "body")
_WIPED = {"body": None, "model": None, "vector": None}
_PAGE = 5000
_WIPED_AT_ONCE = 200


class MemoryUse(Record):
    """One read or write of a memory."""

    session: str | None
    """The session's id, or None for a client."""
    checkpoint: str | None
    """The checkpoint's id. None for a client, and for a write whose attempt hasn't reached the journal."""
    op: Literal["get", "search", "put", "delete", "conflict"]
    """What was done. "conflict" is a conditional put that wrote nothing."""
    version: int
    """The version that was read or written. 0 if there was no such memory."""
    at: datetime
    """When."""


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


class Written(NamedTuple):
    ref: MemoryRef  # what was written, or else the current version
    conflict: bool
    at: datetime


class Memories:
    def __init__(self, db: Database, cipher: Cipher, scratch: Scratch) -> None:
        self._db, self._cipher, self._scratch = db, cipher, scratch
        self._turn = threading.Lock()  # so that only processes race, and not their threads too

    def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        saved = self._find(namespace, key)
        return saved.item() if saved and saved.live(clock.seconds()) else None

    def latest(self, namespace: Namespace, limit: int) -> list[MemoryItem]:
        rows = _below(MEMORIES, namespace).where(body=NOT_NULL).by("updated_at", descending=True).first(limit)
        live = (rows.where(expires_at=None), rows.where(expires_at=above(clock.seconds())))
        found = {row[:2]: self._saved(row) for some in live for row in self._db.find(some, *_COLUMNS)}
        return [saved.item() for saved in sorted(found.values(), key=lambda saved: -saved.updated_at)[:limit]]

    def write(self, write: Write) -> Written:
        """For a client."""
        return self._stamped(partial(self._writing, write, None, uuid.uuid4().hex))

    def write_once(
        self, write: Write, session: str, step: str, call: str, entry_of: Callable[[Written], MemoryUsed]
    ) -> MemoryUsed:
        """For a step. Its entry is noted with the write, and a call that finds the note gets that instead."""

        def plan(stamp: int) -> _Planned[MemoryUsed]:
            if isinstance(earlier := self._scratch.noted(session, step, call), MemoryUsed):
                return [], earlier
            changes, made = self._writing(write, session, use_id(step, call), stamp)
            entry = entry_of(made)
            noted = [kept(session), self._scratch.noting(session, step, call, entry)]
            return [] if made.conflict else [*noted, *changes], entry

        try:
            return self._stamped(plan)
        except Unexpected:
            raise NotFound(f'Session "{session}" is no longer in the store, so it can\'t write a memory.') from None

    def _stamped(self, plan: Callable[[int], _Planned[T]], epoch: str | None = None) -> T:
        """Plan a write with the next stamp, and again if another process takes that stamp first.

        So nothing that the plan has read has changed, stamps rise in the order of writes, and a reader can ask for
        what is new.
        """
        with self._turn:
            while True:
                was, stamp = self.clock()
                if was:
                    tick = MEMORY_CLOCK.where(id=1, epoch=was, stamp=stamp).update(epoch=epoch or was, stamp=stamp + 1)
                else:
                    tick = MEMORY_CLOCK.insert(id=1, epoch=uuid.uuid4().hex, stamp=1)
                changes, result = plan(stamp + 1)
                try:
                    self._db.write([tick := tick.expecting(1), *changes])
                    return result
                except Unexpected as unexpected:
                    if unexpected.change is not tick:
                        raise

    def _writing(self, write: Write, session: str | None, use: str, stamp: int) -> _Planned[Written]:
        at = (now := clock.now()).timestamp()
        saved = self._find(write.namespace, write.key)
        current = saved.version if saved and saved.live(at) else 0
        ref = MemoryRef(namespace=list(write.namespace), key=write.key, version=current)
        conflict = write.if_version not in (None, current)
        if conflict or (write.op == "delete" and not current):
            return [], Written(ref, conflict, now)
        ref = MemoryRef(
            namespace=ref.namespace,
            key=ref.key,
            version=saved.version + 1 if saved else 1,
            value=write.value,
            written_by=session,
            expires_at=None if write.ttl is None else datetime.fromtimestamp(at + write.ttl, UTC),
        )
        saving = self._saving(ref, write.op == "delete", at, stamp, write.vector)
        return [saving, MEMORY_USES.insert(**_use(ref, session or "", use, None, write.op, at))], Written(
            ref, False, now
        )

    def restore(self, entries: Iterable[Entry]) -> int:
        """Put back what these entries wrote or saw, unless the store has something later. Returns how many."""
        used = [entry for entry in entries if isinstance(entry, MemoryUsed) and not entry.conflict]

        def plan(stamp: int) -> _Planned[int]:
            changes: dict[tuple[str, str], Change] = {}
            known: dict[tuple[str, str], tuple[int, float]] = {}  # the version and its time
            for entry in used:
                at = (entry.ended_at if entry.op in ("put", "delete") else entry.started_at).timestamp()
                for ref in (ref for ref in entry.items if ref.version):
                    if (place := _place(ref.namespace, ref.key)) not in known:
                        saved = self._find(ref.namespace, ref.key)
                        known[place] = (saved.version, saved.updated_at) if saved else (0, at)
                    if known[place][0] < ref.version and known[place][1] <= at:
                        changes[place] = self._saving(ref, entry.op == "delete", at, stamp, None)
                        known[place] = ref.version, at
            return list(changes.values()), len(changes)

        return self._stamped(plan) if used else 0

    def expire(self, dry_run: bool) -> int:
        """Wipe the memories that have expired. Until then they are only hidden."""
        rows = MEMORIES.where(expires_at=at_most(clock.seconds()), body=NOT_NULL)
        return self._db.count(rows) if dry_run else self._wipe(rows, lambda version: {})

    def written_by(self, session: str) -> Rows:
        """The memories whose value a session wrote."""
        return MEMORIES.where(written_by=session, body=NOT_NULL)

    def delete_written_by(self, session: str) -> int:
        return self._wipe(
            self.written_by(session),
            lambda version: {"written_by": None, "version": version + 1, "updated_at": clock.seconds()},
        )

    def _wipe(self, rows: Rows, changed: Callable[[int], dict[str, Any]]) -> int:
        """A few at a time, so that other writers get their turns. `changed` is given each one's version."""

        def plan(stamp: int) -> _Planned[int]:
            changes = [
                MEMORIES.where(namespace=path, slot=slot).update(**_WIPED, **changed(version), stamp=stamp)
                for path, slot, version in self._db.find(rows.first(_WIPED_AT_ONCE), "namespace", "slot", "version")
            ]
            return changes, len(changes)

        wiped = 0
        while exists(self._db, rows):
            wiped += self._stamped(plan)
        return wiped

    def count(self, namespace: Namespace) -> int:
        return self._db.count(_below(MEMORIES, namespace).where(body=NOT_NULL))

    def erase(self, namespace: Namespace) -> None:
        """Remove every trace of a namespace and those below it, versions too."""
        for rows in (_below(table, namespace) for table in (MEMORIES, MEMORY_USES)):
            while keys := self._db.find(rows.first(_WIPED_AT_ONCE), *rows.table.key):
                self._stamped(partial(_deleting, rows.table, keys), epoch=uuid.uuid4().hex)

    # For the search index

    def clock(self) -> tuple[str, int]:
        """The epoch, which changes when rows vanish without a stamp, and the last stamp."""
        rows = self._db.find(MEMORY_CLOCK.where(id=1), "epoch", "stamp")
        return (rows[0][0], rows[0][1]) if rows else ("", 0)

    def changes(self, namespace: Namespace, since: int, model: str | None) -> Iterator[tuple[Saved, bytes | None]]:
        """Rows written after a stamp, each with its vector if that model made it."""
        # The first read pages through the namespace. Later ones are small, and go by stamp.
        rows = (
            MEMORIES.where(stamp=above(since), namespace=starts_with(_path(namespace))).by("stamp", *MEMORIES.key)
            if since
            else _below(MEMORIES, namespace).by(*MEMORIES.key)
        )
        for row in each(self._db, rows, _PAGE, *_COLUMNS, *(("model", "vector") if model else ())):
            vector = row[-1] if model and row[-2] == model else None
            yield self._saved(row[: len(_COLUMNS)]), vector and self._cipher.decrypt(vector)

    def add_vectors(self, vectors: Iterable[tuple[Saved, Vector]]) -> None:
        made = [
            (MEMORIES.where(namespace=saved.path, slot=saved.slot, version=saved.version, body=NOT_NULL), vector)
            for saved, vector in vectors
        ]
        self._stamped(lambda stamp: ([row.update(**self._vector(vector), stamp=stamp) for row, vector in made], None))

    # Who used what

    def index(self, session: str, seq: int, entries: Iterable[Entry]) -> Iterator[Change]:
        for entry in entries:
            if isinstance(entry, MemoryUsed):
                op = "conflict" if entry.conflict else entry.op
                is_write = op in ("put", "delete")
                use = use_id(entry.step, entry.id) + ("" if is_write else f":{entry.attempt}")
                for ref in entry.items:
                    row = _use(ref, session, use, seq, op, entry.ended_at.timestamp())
                    yield MEMORY_USES.insert(**row)
                    if is_write:  # which has had a row since it was made
                        yield MEMORY_USES.where(**{name: row[name] for name in MEMORY_USES.key}, seq=None).update(
                            seq=seq
                        )

    def in_journal(self, session: str, entry: MemoryUsed) -> bool:
        """Whether a checkpoint has this write."""
        rows = _one(MEMORY_USES, entry.namespace, entry.items[0].key)
        return exists(self._db, rows.where(session=session, id=use_id(entry.step, entry.id), seq=NOT_NULL))

    def uses(self, namespace: Namespace, key: str) -> list[MemoryUse]:
        """Every write of a memory, and every read by a session, oldest first."""
        rows = self._db.find(
            _one(MEMORY_USES, namespace, key).by("at", "version"), "session", "seq", "op", "version", "at"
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
            if op != "inherited"
        ]

    def users(self, namespace: Namespace) -> list[tuple[str, int]]:
        """The sessions that have used a namespace or one below it, each with the first checkpoint that did."""
        seqs: dict[str, list[int]] = {}
        for session, seq in self._db.find(_below(MEMORY_USES, namespace), "session", "seq"):
            seqs.setdefault(session, []).extend([] if seq is None else [seq])
        return [(session, min(used, default=0)) for session, used in seqs.items() if session]

    def _find(self, namespace: Namespace, key: str) -> Saved | None:
        rows = self._db.find(_one(MEMORIES, namespace, key), *_COLUMNS)
        return self._saved(rows[0]) if rows else None

    def _saved(self, row: Row) -> Saved:
        return Saved(*row[:-1], *((None, None) if row[-1] is None else json.loads(self._cipher.decrypt(row[-1]))))

    def _saving(self, ref: MemoryRef, gone: bool, at: float, stamp: int, vector: Vector | None) -> Change:
        body = None if gone else self._cipher.encrypt(dumps([ref.key, ref.value]).encode())
        expires_at = ref.expires_at and ref.expires_at.timestamp()
        row = (*_place(ref.namespace, ref.key), ref.version, ref.written_by, at, expires_at, body)
        return MEMORIES.put({**dict(zip(_COLUMNS, row, strict=True)), "stamp": stamp, **self._vector(vector)})

    def _vector(self, vector: Vector | None) -> dict[str, Any]:
        return {"model": vector and vector.model, "vector": vector and self._cipher.encrypt(vector.data)}


def _deleting(table: Table, keys: list[Row], stamp: int) -> _Planned[None]:
    return [table.row(key).delete() for key in keys], None


def use_id(step: str, call: str) -> str:
    return f"{step}:{call}"


def _use(ref: MemoryRef, session: str, use: str, seq: int | None, op: str, at: float) -> dict[str, Any]:
    row = (*_place(ref.namespace, ref.key), session, use, seq, op, ref.version, at)
    return MEMORY_USES.named(row)


def _path(namespace: Namespace) -> str:
    """Each part is closed by a slash and can't hold one, so ("user", "1") is no prefix of ("user", "10")."""
    return "".join(quote(part, safe="") + "/" for part in namespace)


def _below(table: Table, namespace: Namespace) -> Rows:
    path = _path(namespace)
    return table.where(namespace=at_least(path)).where(namespace=below(path + "\x7f"))


def _one(table: Table, namespace: Namespace, key: str) -> Rows:
    path, slot = _place(namespace, key)
    return table.where(namespace=path, slot=slot)


def _place(namespace: Namespace, key: str) -> tuple[str, str]:
    return _path(namespace), hashlib.sha256(key.encode()).hexdigest()[:32]
