"""Journals in a database."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from threadline.edges.store.beside import kept
from threadline.edges.store.catalog import Catalog
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, written
from threadline.edges.store.identity import Identity
from threadline.edges.store.labels import LabelIndex
from threadline.edges.store.layout import ALERTS, CHECKPOINTS, LABELS, LARGE_VALUES, SENT, SESSIONS
from threadline.edges.store.marks import Admission
from threadline.edges.store.memories import Memories
from threadline.edges.store.programs import Programs
from threadline.edges.store.rates import Rates
from threadline.edges.store.reading import value
from threadline.edges.store.rows import Change, above, at_most
from threadline.edges.store.scratch import Scratch
from threadline.edges.store.sent import SentSignals
from threadline.edges.store.survey import Survey
from threadline.edges.store.versions import Versions
from threadline.edges.store.workers import Workers
from threadline.errors import DamagedJournal, Unexpected
from threadline.journal.checkpoint import Checkpoint, EncodedCheckpoint, decode_checkpoint
from threadline.journal.records import Status
from threadline.logic.labels import Labels
from threadline.logic.state import State, fold

_PAGE = 200


@dataclass(frozen=True)
class Head:
    """Where a session's journal ends. `seq` is 0 from when a client starts it until a worker does."""

    program: str
    task_queue: str
    status: Status
    seq: int
    hash: str
    source: str | None  # the session that holds a fork's first `source_seq` checkpoints
    source_seq: int


class Store:
    def __init__(self, db: Database, cipher: Cipher, admission: Admission | None = None) -> None:
        """admission: the check that the database was given."""
        self.db, self.cipher, self.admission = db, cipher, admission or Admission(cipher)
        self.labels = LabelIndex(db, cipher)
        self.catalog = Catalog(db, cipher, self.labels, lambda session: fold(self.scan(session)))
        self.survey = Survey(db)
        self.programs = Programs(db, cipher)
        self.workers = Workers(db)
        self.versions = Versions(db)
        self.rates = Rates(db)
        self.identity = Identity(db)
        self.scratch = Scratch(db, cipher)
        self.sent = SentSignals(db, cipher)
        self.memory = Memories(db, cipher, self.scratch)
        self.scope: Labels = {}
        self.whole = self

    def within(self, labels: Labels) -> "Store":
        """The store as one who is confined to some labels sees it: no other session has a head or is in a listing."""
        narrowed = copy.copy(self.whole)
        narrowed.scope, narrowed.catalog = labels, self.whole.catalog.within(labels)
        return narrowed

    def close(self) -> None:
        self.db.close()

    def head(self, session: str) -> Head | None:
        rows = self.db.find(
            self.labels.checking(self.scope.items()).where(id=session),
            *("program", "task_queue", "status", "seq", "hash", "source", "source_seq"),
        )
        return Head(*rows[0]) if rows else None

    def reserve(self, session: str, program: str, task_queue: str, labels: Labels | None = None) -> bool:
        """Make a session known before any worker has seen it. False if the id is in use."""
        return written(
            self.db,
            _reservation(session, program, task_queue, self.db.now()).expecting(1),
            *self.labels.put(session, labels or {}),
            SENT.where(session=session).delete(),  # they were another's
        )

    def release(self, session: str) -> None:
        """Free an id that never got a checkpoint."""
        beside = (table.where(session=session).delete() for table in (LARGE_VALUES, LABELS, ALERTS))
        written(self.db, SESSIONS.where(id=session, seq=0).delete().expecting(1), *beside)

    def append(
        self, state: State, checkpoint: Checkpoint, encoded: EncodedCheckpoint, task_queue: str, durable: bool = False
    ) -> bool:
        """Write a checkpoint that `state` has taken in. The first write wins: False if another came first."""
        session, at = state.session, checkpoint.at.timestamp()
        fork = state.forked if state.forked and int(state.forked.source_checkpoint) + 1 == encoded.seq else None
        # Held, so that the source can't be deleted without seeing this fork.
        changes = [kept(fork.source)] if fork else []
        if fork or encoded.seq == 1:
            changes += self.first_head(state, task_queue, at, at)
        else:
            changes.append(self.next_head(state, checkpoint.parent_hash, at))
        changes.append(added := CHECKPOINTS.insert(**self.row_of(session, encoded)).expecting(1))
        changes += [*self._large(session, encoded.large), *self.follow(session, checkpoint)]
        try:
            self.db.write(changes, durable)
        except Unexpected as unexpected:
            if unexpected.change is added:
                raise DamagedJournal(
                    f'The store has a checkpoint {encoded.seq} of session "{session}" beyond the end of its journal.',
                    f"Check it with `threadline verify {session}`; restore it with `threadline rebuild {session}`.",
                ) from None
            return False
        return True

    def first_head(self, state: State, task_queue: str, created_at: float, at: float) -> list[Change]:
        """Give a session that has no checkpoint yet the head, the labels and the source that the state has."""
        changes = [_reservation(state.session, state.program, task_queue, created_at), self.next_head(state, "", at)]
        if state.forked:
            shared = int(state.forked.source_checkpoint)
            own = SESSIONS.where(id=state.session)
            changes.append(own.update(source=state.forked.source, source_seq=shared, exported=shared))
        return changes + self.labels.put(state.session, state.labels)

    def next_head(self, state: State, parent: str, at: float) -> Change:
        """Move the head to the state's last checkpoint, provided that it is still at the one with this hash."""
        row = SESSIONS.where(id=state.session, hash=parent)
        return row.update(seq=state.seq, updated_at=at, **self._listed(state)).expecting(1)

    def _listed(self, state: State) -> dict[str, object]:
        summary = self.catalog.summary_of(state)
        return {"hash": state.hash, "status": state.status, "open_asks": len(state.asks), "summary": summary}

    def row_of(self, session: str, encoded: EncodedCheckpoint) -> dict[str, object]:
        body = self.cipher.encrypt(encoded.text.encode())
        return {"session": session, "seq": encoded.seq, "hash": encoded.hash, "body": body}

    def follow(self, session: str, checkpoint: Checkpoint) -> list[Change]:
        """Bring what is kept beside a journal into line with a checkpoint that is being written."""
        return [
            *self.scratch.tidy(session, checkpoint),
            *self.sent.take(session, checkpoint.entries),
            *self.memory.index(session, checkpoint.seq, checkpoint.entries),
        ]

    def summarise(self, state: State) -> None:
        """Make the session's row say what its journal says, unless the journal has grown since."""
        self.db.write([SESSIONS.where(id=state.session, seq=state.seq).update(**self._listed(state))])

    def put_large(self, session: str, values: Mapping[str, bytes]) -> None:
        self.db.write(self._large(session, values))

    def _large(self, session: str, values: Mapping[str, bytes]) -> list[Change]:
        return [
            LARGE_VALUES.insert(session=session, hash=digest, body=self.cipher.encrypt(data))
            for digest, data in values.items()
        ]

    def large(self, session: str, digest: str) -> bytes | None:
        body = value(self.db, LARGE_VALUES.where(session=session, hash=digest), "body")
        return None if body is None else self.cipher.decrypt(body)

    def rows(
        self, session: str, after: int = 0, until: int | None = None
    ) -> Iterator[tuple[str, str, EncodedCheckpoint]]:
        """Each saved checkpoint, unchecked, with the session that holds it and the hash that it was saved under."""
        return self._rows(session, self.head(session), after, until)

    def _rows(
        self, session: str, head: Head | None, after: int, until: int | None
    ) -> Iterator[tuple[str, str, EncodedCheckpoint]]:
        if head is None:
            return
        until = head.seq if until is None else min(until, head.seq)
        if head.source is not None and after < head.source_seq:
            yield from self.rows(head.source, after, min(until, head.source_seq))
            after = head.source_seq
        for start in range(after, until, _PAGE):
            page = CHECKPOINTS.where(session=session, seq=above(start)).where(seq=at_most(min(until, start + _PAGE)))
            for seq, digest, body in self.db.find(page.by("seq"), "seq", "hash", "body"):
                text = self.cipher.decrypt(body.encode() if isinstance(body, str) else body).decode(errors="replace")
                yield session, digest, EncodedCheckpoint(seq, text)

    def hash_at(self, session: str, seq: int) -> str | None:
        return next((encoded.hash for *_, encoded in self.rows(session, seq - 1, seq)), None)

    def read(self, session: str, after: int = 0, until: int | None = None) -> list[Checkpoint]:
        return list(self.scan(session, after, until))

    def scan(self, session: str, after: int = 0, until: int | None = None) -> Iterator[Checkpoint]:
        """A journal, a fork's shared past included. Raises DamagedJournal instead of giving part of one."""
        head = self.head(session)
        last = 0 if head is None else head.seq if until is None else min(until, head.seq)
        parent = None
        for holder, digest, encoded in self._rows(session, head, after, last):
            if encoded.seq != after + 1:
                break
            checkpoint = decode_checkpoint(session, encoded, partial(self.large, holder))
            if digest != encoded.hash or parent not in (None, checkpoint.parent_hash):
                raise DamagedJournal(
                    f'The journal of session "{session}" was altered at or just before checkpoint {encoded.seq}.',
                    f"Check it with `threadline verify {session}`; restore it with `threadline rebuild {session}`.",
                )
            yield checkpoint
            after, parent = encoded.seq, encoded.hash
        if after < last:
            raise DamagedJournal(
                f'The store lacks checkpoint {after + 1} of session "{session}".',
                f"Restore it with: threadline rebuild {session}",
            )


def _reservation(session: str, program: str, task_queue: str, at: float) -> Change:
    return SESSIONS.insert(
        id=session, program=program, task_queue=task_queue, status="running", created_at=at, updated_at=at
    )
