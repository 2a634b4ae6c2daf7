"""What is new in many sessions, with one query for each question."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from threadline.edges.store.database import Database, Row
from threadline.edges.store.store import Store

_AT_ONCE = 5000  # rows. SQLite takes 32,766 parameters.


class ReplyPosition(NamedTuple):
    """How much of an attempt's streamed text a reader has."""

    session: str
    attempt: str
    characters: int


def hashes(db: Database, sessions: Collection[str]) -> dict[str, str]:
    """That of each one's last checkpoint. A session that the store lacks is left out."""
    sql = "SELECT id, hash FROM {} JOIN sessions ON id = column1"
    return dict(_joined(db, sql, [(session,) for session in sessions]))


def texts(store: Store, positions: Collection[ReplyPosition]) -> dict[ReplyPosition, str]:
    """The text that has been streamed since, where there is any."""
    sql = (
        "SELECT column1, column2, column3, body FROM {} "
        "JOIN deltas ON session = column1 AND attempt = column2 AND position >= column3 ORDER BY position"
    )
    found: dict[ReplyPosition, str] = defaultdict(str)
    for session, attempt, characters, body in _joined(store.db, sql, list(positions)):
        found[ReplyPosition(session, attempt, characters)] += store.cipher.decrypt(body).decode()
    return dict(found)


def refused(db: Database, signals: Collection[tuple[str, str]]) -> set[Row]:
    """Those of these pairs of a session and a receipt that a worker has refused."""
    sql = "SELECT session, signal FROM {} JOIN refusals ON session = column1 AND signal = column2"
    return set(_joined(db, sql, list(signals)))


def _joined(db: Database, sql: str, wanted: list[tuple[Any, ...]]) -> Iterator[Row]:
    for start in range(0, len(wanted), _AT_ONCE):
        rows = wanted[start : start + _AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
        yield from db.query(sql.format(f"(VALUES {values}) AS wanted"), [value for row in rows for value in row])
