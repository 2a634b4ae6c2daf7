"""What clients have sent, from just before it goes until a worker takes it, and for good if it is refused.

Temporal holds the signal itself. This is so that every reader knows of it with no worker and no server.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Row, Transaction
from threadline.journal import entries as e
from threadline.logic.labels import has_all
from threadline.logic.sent import SentSignal, refused_event
from threadline.logic.state import State
from threadline.logic.waits import MAX_REFUSED

# A worker of release 1.0 writes a refusal only in `refusals`.
_SELECT = (
    "SELECT s.id, s.target, s.signal, s.confirmed, s.body, COALESCE(s.refusal, r.body) FROM threadline_sent s "
    "LEFT JOIN refusals r ON r.session = s.target AND r.signal = s.id WHERE s.session = ? ORDER BY s.at, s.id"
)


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
        now = self._db.now()
        self._db.write(lambda transaction: self._insert(transaction, session, signal, sent, now), durable=False)

    def add_decision(self, state: State, sent: SentSignal, check: Callable[[list[SentSignal]], None]) -> None:
        """`check` is given what is pending, and may raise. Of two senders at once, the second sees the first."""
        rows, now = self._db.query(_SELECT, (state.session,)), self._db.now()
        ended = {row[0] for row in rows} - {known.id for known in self._sorted(state, rows).pending}
        with self._db.transaction() as transaction:
            transaction.execute("UPDATE sessions SET seq = seq WHERE id = ?", (state.session,))  # for its lock
            rows = transaction.query(_SELECT, (state.session,))
            check([self._signal(row) for row in rows if row[0] not in ended and row[-1] is None])
            self._insert(transaction, state.session, sent.id, sent, now)

    def _insert(self, transaction: Transaction, session: str, signal: str, sent: SentSignal, now: float) -> None:
        body = self._cipher.encrypt(sent.model_dump_json(exclude_defaults=True).encode())
        transaction.execute(
            "INSERT INTO threadline_sent (id, session, target, signal, at, body) VALUES (?, ?, ?, ?, ?, ?)",
            (sent.id, session, sent.fork or session, signal, now, body),
        )

    def of(self, session: str, state: State) -> Outstanding:
        """`state` is the session's, and is blank if it has no checkpoint."""
        return self._sorted(state, self._db.query(_SELECT, (session,)))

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
            elif not (sent.fork and self._db.query("SELECT 1 FROM sessions WHERE id = ? AND seq > 0", (target,))):
                found.pending.append(sent)
        found.refused.sort(key=lambda sent: sent.at)
        del found.refused[:-MAX_REFUSED]
        return found

    def _was_told(self, target: str, id: str) -> bool:
        """Whether a worker refused it. One that was only taken for lost may have arrived since."""
        return bool(self._db.query("SELECT 1 FROM refusals WHERE session = ? AND signal = ?", (target, id)))

    def _signal(self, row: Row) -> SentSignal:
        *_, confirmed, body, refusal = row
        reason = None if refusal is None else self._cipher.decrypt(refusal).decode()
        sent = SentSignal.model_validate_json(self._cipher.decrypt(body))
        return sent.model_copy(update={"confirmed": bool(confirmed), "refusal": reason})

    def open_in(self, sessions: Collection[str]) -> set[str]:
        """Those of the sessions that may have something pending."""
        rows = self._db.query("SELECT DISTINCT session FROM threadline_sent WHERE refusal IS NULL")
        return {session for (session,) in rows if session in sessions}

    def older_than(self, session: str, seconds: float) -> set[str]:
        """The ids of a session's that were sent that long ago, and have no refusal."""
        sql = "SELECT id FROM threadline_sent WHERE session = ? AND refusal IS NULL AND at < ?"
        return {id for (id,) in self._db.query(sql, (session, self._db.now() - seconds))}

    def overdue(self, seconds: float) -> list[str]:
        """The sessions that have any such."""
        sql = "SELECT DISTINCT session FROM threadline_sent WHERE refusal IS NULL AND at < ?"
        return [session for (session,) in self._db.query(sql, (self._db.now() - seconds,))]

    def doubt(self, id: str) -> None:
        with self._db.transaction() as transaction:
            transaction.execute("UPDATE threadline_sent SET confirmed = 0 WHERE id = ?", (id,))

    def confirm(self, id: str) -> None:
        with self._db.transaction() as transaction:
            transaction.execute("UPDATE threadline_sent SET confirmed = 1 WHERE id = ?", (id,))

    def forget(self, ids: Iterable[str]) -> None:
        with self._db.transaction() as transaction:
            for id in ids:
                transaction.execute("DELETE FROM threadline_sent WHERE id = ?", (id,))

    def has_any(self, session: str) -> bool:
        return bool(self._db.query("SELECT 1 FROM threadline_sent WHERE session = ? LIMIT 1", (session,)))

    def forget_orphans(self, seconds: float) -> None:
        """A session whose first signal was refused never opened, so nobody would think to delete it."""
        owner, before = "SELECT 1 FROM sessions WHERE sessions.id = session", self._db.now() - seconds
        with self._db.transaction() as transaction:
            for table in ("threadline_sent", "refusals"):
                transaction.execute(f"DELETE FROM {table} WHERE at < ? AND NOT EXISTS ({owner})", (before,))

    def refuse(self, id: str, reason: str) -> None:
        with self._db.transaction() as transaction:
            self._refuse(transaction, id, reason)

    def _refuse(self, transaction: Transaction, id: str, reason: str) -> None:
        sql = "UPDATE threadline_sent SET refusal = ?, confirmed = 1 WHERE id = ? RETURNING session"
        for (session,) in transaction.query(sql, (self._cipher.encrypt(reason.encode()), id)):
            refused = "FROM threadline_sent WHERE session = ? AND refusal IS NOT NULL"
            latest = f"SELECT id {refused} ORDER BY at DESC LIMIT {MAX_REFUSED}"
            transaction.execute(f"DELETE {refused} AND id NOT IN ({latest})", (session, session))

    def take(self, transaction: Transaction, session: str, entries: Iterable[e.Entry]) -> None:
        """With the checkpoint that holds these entries."""
        for entry in entries:
            if isinstance(entry, e.Ignored) and entry.signal:
                self._refuse(transaction, entry.signal, entry.reason)
            elif isinstance(entry, e.Signalled) and entry.signal:
                # One with a message id may have been refused, and then sent again.
                sql = "DELETE FROM threadline_sent WHERE target = ? AND signal = ? AND (refusal IS NULL OR id = signal)"
                transaction.execute(sql, (session, entry.signal))
