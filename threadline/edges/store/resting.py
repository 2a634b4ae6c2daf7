"""Which of many sessions are still at work, in a few queries."""

from collections.abc import Sequence

from threadline.edges.store.database import Database

_AT_ONCE = 500


def resting_at(db: Database, sessions: Sequence[str]) -> dict[str, int | None]:
    """The checkpoint at which each rests, or None if it is running. One that the store lacks is left out."""
    found: dict[str, int | None] = {}
    for start in range(0, len(sessions), _AT_ONCE):
        ids = sessions[start : start + _AT_ONCE]
        rows = db.query(f"SELECT id, seq, status FROM sessions WHERE id IN ({', '.join('?' * len(ids))})", ids)
        found.update((id, None if status == "running" else seq) for id, seq, status in rows)
    return found
