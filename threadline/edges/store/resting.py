"""Which of many sessions are still at work, in a few queries."""

from collections.abc import Sequence

from threadline.edges.store.database import Database
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.reading import among


def resting_at(db: Database, sessions: Sequence[str]) -> dict[str, int | None]:
    """The checkpoint at which each rests, or None if it is running. One that the store lacks is left out."""
    rows = among(db, SESSIONS.where(), "id", sessions, "id", "seq", "status")
    return {id: None if status == "running" else seq for id, seq, status in rows}
