"""What is new in many sessions, with one query for each question."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from threadline.edges.store.database import Database
from threadline.edges.store.layout import DELTAS, REFUSALS, SESSIONS
from threadline.edges.store.reading import AT_ONCE, among
from threadline.edges.store.rows import Row
from threadline.edges.store.store import Store


class ReplyPosition(NamedTuple):
    """How much of an attempt's streamed text a reader has."""

    session: str
    attempt: str
    characters: int


def hashes(db: Database, sessions: Collection[str]) -> dict[str, str]:
    """That of each one's last checkpoint. A session that the store lacks is left out."""
    return dict(among(db, SESSIONS.where(), "id", sessions, "id", "hash"))


def texts(store: Store, positions: Collection[ReplyPosition]) -> dict[ReplyPosition, str]:
    """The text that has been streamed since, where there is any."""
    readers: dict[tuple[str, str], list[ReplyPosition]] = defaultdict(list)
    for position in set(positions):
        readers[position.session, position.attempt].append(position)
    starts = [tuple(min(reply)) for reply in readers.values()]
    found: dict[ReplyPosition, str] = defaultdict(str)
    for first in range(0, len(starts), AT_ONCE):
        rows = DELTAS.where()._replace(starts=starts[first : first + AT_ONCE])
        for session, attempt, at, body in sorted(store.db.find(rows, *DELTAS.columns)):
            text = store.cipher.decrypt(body).decode()
            for reader in (reader for reader in readers[session, attempt] if reader.characters <= at):
                found[reader] += text
    return dict(found)


def refused(db: Database, signals: Collection[tuple[str, str]]) -> set[Row]:
    """Those of these pairs of a session and a receipt that a worker has refused."""
    sessions = (session for session, _ in signals)
    return set(among(db, REFUSALS.where(), "session", sessions, "session", "signal")) & set(signals)
