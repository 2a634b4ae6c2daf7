"""The sessions that have an open ask, from a place that holds while asks are decided."""

from collections.abc import Iterator

from threadline.edges.store.database import Database, Row

_PAGE = 200


def asking_from(db: Database, created_at: float, session: str) -> Iterator[Row]:
    """The time and the id of each, oldest first, beginning with that one."""
    sql = "SELECT created_at, id FROM sessions WHERE open_asks > 0 AND (created_at, id) {} (?, ?) ORDER BY 1, 2 LIMIT ?"
    rows = db.query(sql.format(">="), (created_at, session, _PAGE))
    while rows:
        yield from rows
        rows = db.query(sql.format(">"), (*rows[-1], _PAGE))
