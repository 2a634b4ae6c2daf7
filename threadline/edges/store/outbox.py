"""Which checkpoints a tracing backend has yet to accept, and which worker is sending them.

A lease only saves work. Two workers that send the same checkpoint send the same spans.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from threadline.edges.store.database import Database

LEASE = 4.0  # seconds

_MAX_LEFT = 100_000
_FREE = "exported < seq AND (lease_until <= ? OR lease_owner = ?)"


@dataclass(frozen=True)
class Claim:
    session: str
    created_at: float  # tells a session from a deleted one that had its id
    seq: int
    exported: int


@dataclass(frozen=True)
class Progress:
    claim: Claim
    exported: int
    rest: float | None = None  # give up the lease, and have every worker leave the session for so many seconds


class Outbox:
    """One worker's view. Rows are written in the order of their ids, so that workers can't deadlock."""

    def __init__(self, db: Database) -> None:
        self._db, self._owner = db, uuid.uuid4().hex
        self._left: set[tuple[str, float]] = set()  # sessions, each with when it was created

    def claim(self, after: str, limit: int) -> list[Claim]:
        """Lease sessions with unsent checkpoints, in id order. With none to find, nothing is written."""
        now = self._db.now()
        found = list(islice(self._free(after, limit, now), limit))
        if not found:
            return []
        claims = {}
        with self._db.transaction() as transaction:
            for session in sorted(found):
                if transaction.execute(
                    f"UPDATE sessions SET lease_owner = ?, lease_until = ? WHERE id = ? AND {_FREE}",
                    (self._owner, now + LEASE, session, now, self._owner),
                ):
                    sql = "SELECT id, created_at, seq, exported FROM sessions WHERE id = ?"
                    claims[session] = Claim(*transaction.query(sql, (session,))[0])
        return [claims[session] for session in found if session in claims]  # the database's own order

    def leave_to_others(self, claim: Claim) -> None:
        """Don't claim this session again. The caller still gives up the lease."""
        if len(self._left) >= _MAX_LEFT:
            self._left.clear()
        self._left.add((claim.session, claim.created_at))

    def _free(self, after: str, page: int, now: float) -> Iterator[str]:
        sql = f"SELECT id, created_at FROM sessions WHERE {_FREE} AND id > ? ORDER BY id LIMIT ?"
        while True:
            rows = self._db.query(sql, (now, self._owner, after, page))
            yield from (session for session, created_at in rows if (session, created_at) not in self._left)
            if len(rows) < page:
                return
            after = rows[-1][0]

    def renew(self, sessions: Iterable[str]) -> None:
        self._set_leases(sessions, self._db.now() + LEASE)

    def release(self, sessions: Iterable[str]) -> None:
        self._set_leases(sessions, 0.0)

    def _set_leases(self, sessions: Iterable[str], until: float) -> None:
        with self._db.transaction() as transaction:
            for session in sorted(sessions):
                sql = "UPDATE sessions SET lease_until = ? WHERE id = ? AND lease_owner = ?"
                transaction.execute(sql, (until, session, self._owner))

    def record(self, progress: Sequence[Progress]) -> None:
        """A lease that is kept stays with the worker that has already read the session's journal."""
        now = self._db.now()
        with self._db.transaction() as transaction:
            for item in sorted(progress, key=lambda item: item.claim.session):
                claim = item.claim
                transaction.execute(
                    "UPDATE sessions SET exported = ? WHERE id = ? AND created_at = ? AND exported < ? AND seq >= ?",
                    (item.exported, claim.session, claim.created_at, item.exported, item.exported),
                )
                if item.rest is not None:
                    transaction.execute(
                        "UPDATE sessions SET lease_owner = NULL, lease_until = ? WHERE id = ? AND lease_owner = ?",
                        (now + item.rest, claim.session, self._owner),
                    )
