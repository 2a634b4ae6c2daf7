"""Which checkpoints a tracing backend has yet to accept, and which worker is sending them.

A lease only saves work. Two workers that send the same checkpoint send the same spans.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from threadline.edges.store.database import Database
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.reading import among, each
from threadline.edges.store.rows import Change, at_least, at_most, below, below_column

LEASE = 4.0  # seconds

_MAX_LEFT = 100_000
_PAGE = 200
_UNSENT = SESSIONS.where(exported=below_column("seq"))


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
        taking = []
        for session, is_own in sorted(found):
            row = _UNSENT.where(lease_owner=self._owner) if is_own else _UNSENT.where(lease_until=at_most(now))
            taking.append(row.where(id=session).update(lease_owner=self._owner, lease_until=now + LEASE))
        self._db.write(taking)
        ids = [session for session, _ in found]
        own = among(self._db, _UNSENT.where(lease_owner=self._owner), "id", ids, "id", "created_at", "seq", "exported")
        claims = {row[0]: Claim(*row) for row in own}
        return [claims[session] for session in ids if session in claims]  # the database's own order

    def leave_to_others(self, claim: Claim) -> None:
        """Don't claim this session again. The caller still gives up the lease."""
        if len(self._left) >= _MAX_LEFT:
            self._left.clear()
        self._left.add((claim.session, claim.created_at))

    def _free(self, after: str, page: int, now: float) -> Iterator[tuple[str, bool]]:
        """Each with whether this worker had the last lease."""
        rows = _UNSENT.by("id").after((after,))
        for session, created_at, owner, until in each(
            self._db, rows, max(page, _PAGE), "id", "created_at", "lease_owner", "lease_until"
        ):
            if (until <= now or owner == self._owner) and (session, created_at) not in self._left:
                yield session, owner == self._owner

    def renew(self, sessions: Iterable[str]) -> None:
        self._set_leases(sessions, self._db.now() + LEASE)

    def release(self, sessions: Iterable[str]) -> None:
        self._set_leases(sessions, 0.0)

    def _set_leases(self, sessions: Iterable[str], until: float) -> None:
        own = SESSIONS.where(lease_owner=self._owner)
        self._db.write([own.where(id=session).update(lease_until=until) for session in sorted(sessions)])

    def record(self, progress: Sequence[Progress]) -> None:
        """A lease that is kept stays with the worker that has already read the session's journal."""
        now, changes = self._db.now(), list[Change]()
        for item in sorted(progress, key=lambda item: item.claim.session):
            row, reached = SESSIONS.where(id=item.claim.session), item.exported
            behind = row.where(created_at=item.claim.created_at, exported=below(reached), seq=at_least(reached))
            changes.append(behind.update(exported=reached))
            if item.rest is not None:
                changes.append(row.where(lease_owner=self._owner).update(lease_owner=None, lease_until=now + item.rest))
        self._db.write(changes)


def backlog(db: Database, task_queue: str) -> int:
    """How many checkpoints of a task queue's sessions have yet to be accepted."""
    return sum(seq - exported for seq, exported in db.find(_UNSENT.where(task_queue=task_queue), "seq", "exported"))
