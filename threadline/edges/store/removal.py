"""Taking a session out of the store."""

import json
from contextlib import suppress
from dataclasses import dataclass

from threadline.edges.store.database import Database, Transaction
from threadline.edges.store.store import Store
from threadline.edges.store.tables import tables
from threadline.errors import DamagedJournal
from threadline.journal.packing import large_values

_PAGE = 200


@dataclass(frozen=True)
class Removed:
    forks: list[str]
    memories: int


def forks_of(source: Database | Transaction, session: str) -> list[tuple[str, int]]:
    """Each fork that reads its past from this session, and the last checkpoint that it shares."""
    return source.query("SELECT id, source_seq FROM sessions WHERE source = ? ORDER BY id", (session,))


def remove(store: Store, session: str, *, memories: bool = False, unless_past: str | None = None) -> Removed | None:
    """Its forks get a copy of the past that they share.

    With `unless_past`, a hash, a session that has gone on from there or has a fork stays, and the result is None.
    """
    with store.db.transaction() as transaction:
        store.memory.lock(transaction)  # before the session's row, as a step that writes a memory does
        # An update, for its lock: nothing can add to the session or fork it until this commits.
        rows = transaction.query("UPDATE sessions SET seq = seq WHERE id = ? RETURNING hash", (session,))
        digest = rows[0][0] if rows else ""
        forks = forks_of(transaction, session)
        if unless_past is not None and (digest != unless_past or forks):
            return None
        for fork, shared in forks:
            hand_over(store, transaction, session, fork, shared)
        written = store.memory.written_by(transaction, session, wipe=memories)
        transaction.execute("DELETE FROM sessions WHERE id = ?", (session,))  # first, which stops new notes
        for table in tables(transaction):
            if "session" in table.columns:
                transaction.execute(f"DELETE FROM {table.name} WHERE session = ?", (session,))
    return Removed([fork for fork, _ in forks], written)


def hand_over(store: Store, transaction: Transaction, session: str, fork: str, shared: int) -> None:
    """Give a fork its own copy of the checkpoints that it reads from this session."""
    rows = transaction.query("SELECT source, source_seq FROM sessions WHERE id = ?", (session,))
    source, source_seq = rows[0] if rows else (None, 0)
    transaction.execute(
        "UPDATE sessions SET source = ?, source_seq = ? WHERE id = ?", (source, min(source_seq, shared), fork)
    )
    transaction.execute(
        "INSERT INTO checkpoints (session, seq, hash, body) "
        "SELECT ?, seq, hash, body FROM checkpoints WHERE session = ? AND seq <= ?",
        (fork, session, shared),
    )
    transaction.execute(  # so that erasing a namespace still finds the journals that hold its values
        "INSERT INTO memory_uses (namespace, slot, session, id, seq, op, version, at) "
        "SELECT namespace, slot, ?, 'inherited:' || id, seq, 'inherited', version, at "
        "FROM memory_uses WHERE session = ? AND seq <= ? ON CONFLICT DO NOTHING",
        (fork, session, shared),
    )
    for start in range(0, shared, _PAGE):
        sql = "SELECT body FROM checkpoints WHERE session = ? AND seq > ? AND seq <= ?"
        for (body,) in transaction.query(sql, (session, start, min(shared, start + _PAGE))):
            with suppress(DamagedJournal, ValueError):  # damage must not stand in the way of an erasure
                for digest in large_values(json.loads(store.cipher.decrypt(body))):
                    transaction.execute(
                        "INSERT INTO large_values (session, hash, body) SELECT ?, hash, body FROM large_values "
                        "WHERE session = ? AND hash = ? ON CONFLICT DO NOTHING",
                        (fork, session, digest),
                    )
