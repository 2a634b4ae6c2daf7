"""What is kept beside a journal for a while: notes from inside a step, streamed text, and refusals."""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint, dump_entries, load_entries
from threadline.journal.ids import attempt_id
from threadline.journal.values import dumps

LLM_NOTE = "llm:"  # notes with this prefix go when their step finishes, since the journal then has them
LATE_RESULT = "outcome"  # the note that holds the result of an attempt which was given up for lost
_GIVE_WAY = "give way"  # the one note that belongs to no step


class Delta(NamedTuple):
    """A piece of a reply that is being written."""

    session: str
    attempt: str
    position: int  # how many characters came before
    text: str


class Scratch:
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self._db, self._cipher = db, cipher
        # A step can still be running when its session is deleted, and must then leave nothing behind.
        lock = "FOR KEY SHARE" if db.dialect == "postgresql" else ""
        self._if_kept = f"SELECT id, ?, ?, ? FROM sessions WHERE id = ? {lock} ON CONFLICT DO NOTHING"

    def note(self, session: str, step: str, key: str, entry: e.Entry) -> bool:
        """Keep an entry that must outlive the attempt that made it."""
        with self._db.transaction() as transaction:
            return self.note_in(transaction, session, step, key, entry)

    def note_in(self, transaction: Transaction, session: str, step: str, key: str, entry: e.Entry) -> bool:
        """False if the step has a note with this key already, or the session has been deleted."""
        body = self._cipher.encrypt(dumps(dump_entries([entry])).encode())
        sql = f"INSERT INTO notes (session, step, key, body) {self._if_kept}"
        return bool(transaction.execute(sql, (step, key, body, session)))

    def noted(self, transaction: Transaction, session: str, step: str, key: str) -> e.Entry | None:
        sql = "SELECT body FROM notes WHERE session = ? AND step = ? AND key = ?"
        return next((self._entry(session, body) for (body,) in transaction.query(sql, (session, step, key))), None)

    def notes(self, session: str, step: str) -> dict[str, e.Entry]:
        rows = self._db.query("SELECT key, body FROM notes WHERE session = ? AND step = ?", (session, step))
        return {key: self._entry(session, body) for key, body in rows}

    def _entry(self, session: str, body: bytes) -> e.Entry:
        return load_entries(session, json.loads(self._cipher.decrypt(body)))[0]

    def forget(self, session: str, step: str, keys: list[str]) -> None:
        with self._db.transaction() as transaction:
            for key in keys:
                transaction.execute(
                    "DELETE FROM notes WHERE session = ? AND step = ? AND key = ?", (session, step, key)
                )

    def ask_to_give_way(self, session: str) -> None:
        """Tell a session's batch that its workflow is waiting to write."""
        with self._db.transaction() as transaction:
            sql = f"INSERT INTO notes (session, step, key, body) {self._if_kept}"
            transaction.execute(sql, ("", _GIVE_WAY, self._cipher.encrypt(b""), session))

    def must_give_way(self, session: str) -> bool:
        """Whether that has been asked since this last said so."""
        if found := self._db.query("SELECT 1 FROM notes WHERE session = ? AND step = ''", (session,)):
            self.forget(session, "", [_GIVE_WAY])
        return bool(found)

    def add_deltas(self, deltas: Sequence[Delta]) -> list[Delta]:
        """Returns those that were left out, since their streams have been ended."""
        sql = f"INSERT INTO deltas (session, attempt, position, body) {self._if_kept}"

        def add(transaction: Transaction, delta: Delta) -> int:
            body = self._cipher.encrypt(delta.text.encode())
            return transaction.execute(sql, (delta.attempt, delta.position, body, delta.session))

        return self._db.write(lambda writing: [delta for delta in sorted(deltas) if not add(writing, delta)], False)

    def end_deltas(self, session: str, attempt: str) -> str:
        """All of a reply that readers will ever be given. An empty delta takes the place of its writer's next."""
        text = self.deltas(session, attempt, 0)
        while self.add_deltas([Delta(session, attempt, len(text), "")]):
            if not (more := self.deltas(session, attempt, len(text))):
                break
            text += more
        return text

    def deltas(self, session: str, attempt: str, position: int) -> str:
        """The streamed text from `position`, which must be where an earlier read ended."""
        rows = self._db.query(
            "SELECT body FROM deltas WHERE session = ? AND attempt = ? AND position >= ? ORDER BY position",
            (session, attempt, position),
        )
        return "".join(self._cipher.decrypt(body).decode() for (body,) in rows)

    def refuse(self, session: str, signal: str, reason: str) -> None:
        with self._db.transaction() as transaction:
            transaction.execute(
                "INSERT INTO refusals (session, signal, at, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                (session, signal, time.time(), self._cipher.encrypt(reason.encode())),
            )

    def refusal(self, session: str, signal: str) -> str | None:
        rows = self._db.query("SELECT body FROM refusals WHERE session = ? AND signal = ?", (session, signal))
        return self._cipher.decrypt(rows[0][0]).decode() if rows else None

    def tidy(self, transaction: Transaction, session: str, checkpoint: Checkpoint) -> None:
        """Drop what this checkpoint makes needless."""
        prompted = any(isinstance(entry, e.Prompted) for entry in checkpoint.entries)
        for entry in checkpoint.entries:
            if isinstance(entry, e.Faulted) or (isinstance(entry, e.Finished) and entry.reply):
                sql = "DELETE FROM deltas WHERE session = ? AND attempt = ?"
                transaction.execute(sql, (session, attempt_id(entry.step, entry.attempt)))
            if isinstance(entry, e.Finished) and (prompted or entry.attempt > 1):
                sql = "DELETE FROM notes WHERE session = ? AND step = ? AND key LIKE ?"
                transaction.execute(sql, (session, entry.step, f"{LLM_NOTE}%"))
