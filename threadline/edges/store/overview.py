"""Counts and pages across the whole store, for the web page. None reads a journal."""

from threadline.edges.store.database import Database


def count_by_status(db: Database) -> dict[str, int]:
    return dict(db.query("SELECT status, COUNT(*) FROM sessions GROUP BY status"))


def count_open_asks(db: Database) -> int:
    return int(db.query("SELECT COALESCE(SUM(open_asks), 0) FROM sessions WHERE open_asks > 0")[0][0])


def asking(db: Database, offset: int, limit: int) -> list[tuple[str, str]]:
    """The sessions with an open ask, oldest first, each with the hash of its last checkpoint."""
    rows = db.query(
        "SELECT id, hash FROM sessions WHERE open_asks > 0 ORDER BY created_at, id LIMIT ? OFFSET ?", (limit, offset)
    )
    return [(id, digest) for id, digest in rows]
