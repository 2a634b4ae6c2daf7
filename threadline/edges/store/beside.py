"""Writing what belongs to sessions, any of which may have been deleted meanwhile and must then get nothing."""

from collections.abc import Mapping, Sequence

from threadline.edges.store.database import Database
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.rows import Change
from threadline.errors import Unexpected


def kept(session: str) -> Change:
    """Undoes its write if the session is gone, and otherwise keeps it from going until the write is over."""
    return SESSIONS.where(id=session).hold().expecting(1)


def write_beside(db: Database, changes: Mapping[str, Sequence[Change]]) -> dict[str, list[int]]:
    """Make each session's changes in one write. Returns their counts, by session, for those that are still there."""
    guards = {session: kept(session) for session in sorted(changes)}  # in order, so that writers can't deadlock
    while True:
        try:
            counts = iter(db.write([*guards.values(), *(one for id in guards for one in changes[id])])[len(guards) :])
            return {session: [next(counts) for _ in changes[session]] for session in guards}
        except Unexpected as unexpected:
            guards = {session: guard for session, guard in guards.items() if guard is not unexpected.change}
