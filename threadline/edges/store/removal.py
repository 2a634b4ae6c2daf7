"""Taking a session out of the store."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from threadline.edges.store.beside import kept
from threadline.edges.store.database import Database, written
from threadline.edges.store.layout import CHECKPOINTS, LARGE_VALUES, MEMORY_USES, SESSIONS
from threadline.edges.store.reading import exists, value
from threadline.edges.store.rows import Change, at_most
from threadline.edges.store.store import Store
from threadline.edges.store.tables import whole_rows
from threadline.errors import DamagedJournal
from threadline.journal.packing import large_values


@dataclass(frozen=True)
class Removed:
    forks: list[str]
    memories: int


def forks_of(db: Database, session: str) -> list[tuple[str, int]]:
    """Each fork that reads its past from this session, and the last checkpoint that it shares."""
    return db.find(SESSIONS.where(source=session).by("id"), "id", "source_seq")


def remove(store: Store, session: str, *, memories: bool = False, unless_past: str | None = None) -> Removed | None:
    """Its forks get a copy of the past that they share.

    With `unless_past`, a hash, a session that has gone on from there or has a fork stays, and the result is None.
    """
    db, own = store.db, SESSIONS.where(id=session)
    # The session's row goes first. That waits for whatever is adding to it or forking it, and stops any more.
    changes = [
        own.delete() if unless_past is None else own.where(hash=unless_past).delete().expecting(1),
        SESSIONS.where(source=session).hold().expecting(0),
        *([store.memory.written_by(session).hold().expecting(0)] if memories else []),
        *(table.where(session=session).delete() for table in db.tables() if "session" in table.columns),
    ]
    forks, wiped = list[str](), 0
    while True:
        for fork, shared in forks_of(db, session) if unless_past is None else ():
            hand_over(store, session, fork, shared)
            forks.append(fork)
        wiped += store.memory.delete_written_by(session) if memories else 0
        if written(db, *changes):
            return Removed(sorted(set(forks)), wiped if memories else db.count(store.memory.written_by(session)))
        if unless_past is not None:
            return None


def hand_over(store: Store, session: str, fork: str, shared: int) -> None:
    """Give a fork its own copy of the checkpoints that it reads from this session.

    The copy may be large, so it takes many writes. Nobody reads it until the last, and it is safe to begin again.
    """
    db, reading = store.db, SESSIONS.where(id=fork, source=session, source_seq=shared)
    is_reading = reading.hold().expecting(1)
    for change in _copies(store, session, fork, shared):
        if not written(db, is_reading, change):
            return
    while exists(db, reading):
        guards, source, source_seq = list[Change](), None, 0
        for source, source_seq in db.find(SESSIONS.where(id=session), "source", "source_seq"):
            # Or the session that the fork reads from next could be deleted without seeing it.
            guards = [kept(source)] if source and exists(db, SESSIONS.where(id=source)) else []
            guards.append(SESSIONS.where(id=session, source=source, source_seq=source_seq).hold().expecting(1))
        written(db, *guards, reading.update(source=source, source_seq=min(source_seq, shared)))


def _copies(store: Store, session: str, fork: str, shared: int) -> Iterator[Change]:
    db, copied = store.db, set[str]()
    for page in whole_rows(db, CHECKPOINTS.where(session=session, seq=at_most(shared))):
        yield CHECKPOINTS.insert_all([{**row, "session": fork} for row in page])
        for digest in {digest for row in page for digest in _large_values(store, row["body"])} - copied:
            copied.add(digest)
            if (body := value(db, LARGE_VALUES.where(session=session, hash=digest), "body")) is not None:
                yield LARGE_VALUES.insert(session=fork, hash=digest, body=body)
    # So that erasing a namespace still finds the journals that hold its values.
    for page in whole_rows(db, MEMORY_USES.where(session=session, seq=at_most(shared))):
        inherited = [{**row, "session": fork, "id": f"inherited:{row['id']}", "op": "inherited"} for row in page]
        yield MEMORY_USES.insert_all(inherited)


def _large_values(store: Store, body: bytes) -> list[str]:
    with suppress(DamagedJournal, ValueError):  # damage must not stand in the way of an erasure
        return list(large_values(json.loads(store.cipher.decrypt(body))))
    return []
