"""What is kept beside a journal for a while: notes from inside a step, streamed text, and refusals."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from threadline.edges.store.beside import write_beside
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database
from threadline.edges.store.layout import DELTAS, NOTES, REFUSALS
from threadline.edges.store.reading import among, value, values
from threadline.edges.store.rows import Change, at_least, starts_with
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

    def note(self, session: str, step: str, key: str, entry: e.Entry) -> bool:
        """Keep an entry that must outlive the attempt that made it.

        False if the step has a note with this key already, or the session has been deleted.
        """
        return write_beside(self._db, {session: [self.noting(session, step, key, entry)]}).get(session) == [1]

    def noting(self, session: str, step: str, key: str, entry: e.Entry) -> Change:
        body = self._cipher.encrypt(dumps(dump_entries([entry])).encode())
        return NOTES.insert(session=session, step=step, key=key, body=body)

    def noted(self, session: str, step: str, key: str) -> e.Entry | None:
        body = value(self._db, NOTES.where(session=session, step=step, key=key), "body")
        return None if body is None else self._entry(session, body)

    def notes(self, session: str, step: str) -> dict[str, e.Entry]:
        rows = self._db.find(NOTES.where(session=session, step=step), "key", "body")
        return {key: self._entry(session, body) for key, body in rows}

    def _entry(self, session: str, body: bytes) -> e.Entry:
        return load_entries(session, json.loads(self._cipher.decrypt(body)))[0]

    def forget(self, session: str, step: str, keys: list[str]) -> None:
        self._db.write([NOTES.where(session=session, step=step, key=key).delete() for key in keys])

    def ask_to_give_way(self, session: str) -> None:
        """Tell a session's batch that its workflow is waiting to write."""
        note = NOTES.insert(session=session, step="", key=_GIVE_WAY, body=self._cipher.encrypt(b""))
        write_beside(self._db, {session: [note]})

    def asked_to_give_way(self, sessions: Iterable[str]) -> set[str]:
        return {id for (id,) in among(self._db, NOTES.where(step="", key=_GIVE_WAY), "session", sessions, "session")}

    def note_given_way(self, session: str) -> None:
        self.forget(session, "", [_GIVE_WAY])

    def add_deltas(self, deltas: Sequence[Delta]) -> list[Delta]:
        """Returns those that were left out, since their streams have been ended."""
        changes: dict[str, list[Change]] = {}
        for session, attempt, position, text in (ordered := sorted(deltas)):
            body = self._cipher.encrypt(text.encode())
            added = DELTAS.insert(session=session, attempt=attempt, position=position, body=body)
            changes.setdefault(session, []).append(added)
        counts = {session: iter(counted) for session, counted in write_beside(self._db, changes).items()}
        return [delta for delta in ordered if delta.session not in counts or not next(counts[delta.session])]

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
        rows = DELTAS.where(session=session, attempt=attempt, position=at_least(position)).by("position")
        return "".join(self._cipher.decrypt(body).decode() for body in values(self._db, rows, "body"))

    def refuse(self, session: str, signal: str, reason: str) -> None:
        body = self._cipher.encrypt(reason.encode())
        self._db.write([REFUSALS.insert(session=session, signal=signal, at=time.time(), body=body)])

    def refusal(self, session: str, signal: str) -> str | None:
        body = value(self._db, REFUSALS.where(session=session, signal=signal), "body")
        return None if body is None else self._cipher.decrypt(body).decode()

    def tidy(self, session: str, checkpoint: Checkpoint) -> Iterator[Change]:
        """Drop what this checkpoint makes needless."""
        prompted = any(isinstance(entry, e.Prompted) for entry in checkpoint.entries)
        for entry in checkpoint.entries:
            if isinstance(entry, e.Faulted) or (isinstance(entry, e.Finished) and entry.reply):
                yield DELTAS.where(session=session, attempt=attempt_id(entry.step, entry.attempt)).delete()
            if isinstance(entry, e.Finished) and (prompted or entry.attempt > 1):
                yield NOTES.where(session=session, step=entry.step, key=starts_with(LLM_NOTE)).delete()
