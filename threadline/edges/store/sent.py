"""What clients have sent, from just before it goes until a worker takes it, and for good if it is refused.

Temporal holds the signal itself. This is so that every reader knows of it with no worker and no server.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, written
from threadline.edges.store.layout import REFUSALS, SENT, SESSIONS
from threadline.edges.store.reading import AT_ONCE, among, exists, values
from threadline.edges.store.rows import NOT_NULL, Change, Row, above, below, one_of
from threadline.journal import entries as e
from threadline.logic.labels import has_all
from threadline.logic.sent import SentSignal, refused_event
from threadline.logic.state import State
from threadline.logic.waits import MAX_REFUSED

_OPEN = SENT.where(refusal=None)


@dataclass(frozen=True)
class Outstanding:
    """Each oldest first."""

    pending: list[SentSignal]
    refused: list[SentSignal]


class SentSignals:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher

    def add(self, session: str, signal: str, sent: SentSignal) -> None:
        """signal: its id as the journal will know it."""
        self._db.write([self._adding(session, signal, sent)])

    def add_decision(self, state: State, sent: SentSignal, check: Callable[[list[SentSignal]], None]) -> None:
        """`check` is given what is pending, and may raise. Of two senders at once, the second sees the first."""
        session, own = state.session, SENT.where(session=state.session)
        rows = self._rows(session)
        ended = {row[0] for row in rows} - {known.id for known in self._sorted(state, rows).pending}
        while True:
            check([self._signal(row) for row in rows if row[0] not in ended and row[-1] is None])
            ids = [row[0] for row in rows]
            some = (ids[start : start + AT_ONCE] for start in range(0, len(ids), AT_ONCE))
            if written(
                self._db,
                SESSIONS.where(id=session).hold(),  # so that senders take turns
                own.hold().expecting(len(ids)),
                *(own.where(id=one_of(part)).hold().expecting(len(part)) for part in some),
                self._adding(session, sent.id, sent),
            ):
                return
            rows = self._rows(session)

    def _adding(self, session: str, signal: str, sent: SentSignal) -> Change:
        body = self._cipher.encrypt(sent.model_dump_json(exclude_defaults=True).encode())
        target, now = sent.fork or session, self._db.now()
        return SENT.insert(id=sent.id, session=session, target=target, signal=signal, at=now, body=body)

    def of(self, session: str, state: State) -> Outstanding:
        """`state` is the session's, and is blank if it has no checkpoint."""
        return self._sorted(state, self._rows(session))

    def _rows(self, session: str) -> list[Row]:
        own = SENT.where(session=session).by("at", "id")
        rows = self._db.find(own, "id", "target", "signal", "confirmed", "body", "refusal")
        # A worker of release 1.0 writes a refusal only in `refusals`.
        targets = (row[1] for row in rows if row[-1] is None)
        refusals = among(self._db, REFUSALS.where(), "session", targets, "session", "signal", "body")
        told = {(target, id): body for target, id, body in refusals}
        return [(*row[:-1], told.get((row[1], row[0]))) if row[-1] is None else row for row in rows]

    def _sorted(self, state: State, rows: Sequence[Row]) -> Outstanding:
        """A worker of release 1.0 leaves these rows alone, so the journal and its refusals have the last word."""
        events = {sent.id: sent for sent in (refused_event(*refused) for refused in state.mailbox.refused)}
        found = Outstanding([], list(events.values()))
        for row in rows:
            id, target, signal, *_ = row
            sent, known = self._signal(row), id if id in state.signals else signal
            if id in events or (state.seq and not has_all(state.labels, sent.labels)):  # or it was for another's id
                continue
            if known in state.signals and state.signals[known] is None and not self._was_told(target, id):
                continue
            if reason := state.signals.get(known) or sent.refusal:
                found.refused.append(sent.model_copy(update={"refusal": reason}))
            elif not (sent.fork and exists(self._db, SESSIONS.where(id=target, seq=above(0)))):
                found.pending.append(sent)
        found.refused.sort(key=lambda sent: sent.at)
        del found.refused[:-MAX_REFUSED]
        return found

    def _was_told(self, target: str, id: str) -> bool:
        """Whether a worker refused it. One that was only taken for lost may have arrived since."""
        return exists(self._db, REFUSALS.where(session=target, signal=id))

    def _signal(self, row: Row) -> SentSignal:
        *_, confirmed, body, refusal = row
        reason = None if refusal is None else self._cipher.decrypt(refusal).decode()
        sent = SentSignal.model_validate_json(self._cipher.decrypt(body))
        return sent.model_copy(update={"confirmed": bool(confirmed), "refusal": reason})

    def open_in(self, sessions: Collection[str]) -> set[str]:
        """Those of the sessions that may have something pending."""
        return {session for session in values(self._db, _OPEN, "session") if session in sessions}

    def older_than(self, session: str, seconds: float) -> set[str]:
        """The ids of a session's that were sent that long ago, and have no refusal."""
        return set(values(self._db, _OPEN.where(session=session, at=below(self._db.now() - seconds)), "id"))

    def overdue(self, seconds: float) -> list[str]:
        """The sessions that have any such."""
        return sorted(set(values(self._db, _OPEN.where(at=below(self._db.now() - seconds)), "session")))

    def doubt(self, id: str) -> None:
        self._db.write([SENT.where(id=id).update(confirmed=0)])

    def confirm(self, id: str) -> None:
        self._db.write([SENT.where(id=id).update(confirmed=1)])

    def forget(self, ids: Iterable[str]) -> None:
        self._db.write([SENT.where(id=id).delete() for id in ids])

    def has_any(self, session: str) -> bool:
        return exists(self._db, SENT.where(session=session))

    def forget_orphans(self, seconds: float) -> None:
        """A session whose first signal was refused never opened, so nobody would think to delete it."""
        old = [table.where(at=below(self._db.now() - seconds)) for table in (SENT, REFUSALS)]
        named = {session for rows in old for session in values(self._db, rows, "session")}
        for session in named - {id for (id,) in among(self._db, SESSIONS.where(), "id", named, "id")}:
            gone = SESSIONS.where(id=session).hold().expecting(0)
            written(self._db, gone, *(rows.where(session=session).delete() for rows in old))

    def refuse(self, id: str, reason: str) -> None:
        self._db.write(list(self._refusing({id: reason})))

    def _refusing(self, reasons: Mapping[str, str]) -> Iterator[Change]:
        """`reasons` are by id. A session keeps only its latest refusals."""
        refused: dict[str, list[Row]] = {}
        for session, *row in among(self._db, SENT.where(), "id", reasons, "session", "at", "id"):
            refused.setdefault(session, []).append(tuple(row))
        for id, reason in reasons.items():
            yield SENT.where(id=id).update(refusal=self._cipher.encrypt(reason.encode()), confirmed=1)
        for session, rows in refused.items():
            earlier = self._db.find(SENT.where(session=session, refusal=NOT_NULL), "at", "id")
            yield from (SENT.where(id=id).delete() for _, id in sorted({*earlier, *rows})[:-MAX_REFUSED])

    def take(self, session: str, entries: Iterable[e.Entry]) -> Iterator[Change]:
        """With the checkpoint that holds these entries."""
        reasons = {}
        for entry in entries:
            if isinstance(entry, e.Ignored) and entry.signal:
                reasons[entry.signal] = entry.reason
            elif isinstance(entry, e.Signalled) and entry.signal:
                # One with a message id may have been refused, and then sent again.
                rows = SENT.where(target=session, signal=entry.signal)
                yield from (rows.where(refusal=None).delete(), rows.where(id=entry.signal).delete())
        yield from self._refusing(reasons)
