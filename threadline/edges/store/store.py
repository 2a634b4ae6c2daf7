"""Journals in a database."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from threadline.edges.store.catalog import Catalog
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.database import Database, Transaction
from threadline.edges.store.identity import Identity
from threadline.edges.store.labels import LabelIndex
from threadline.edges.store.memories import Memories
from threadline.edges.store.programs import Programs
from threadline.edges.store.rates import Rates
from threadline.edges.store.scratch import Scratch
from threadline.edges.store.sent import SentSignals
from threadline.edges.store.versions import Versions
from threadline.edges.store.workers import Workers
from threadline.errors import DamagedJournal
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
    def __init__(self, db: Database, cipher: Cipher) -> None:
        self.db, self.cipher = db, cipher
        self.labels = LabelIndex(db, cipher)
        self.catalog = Catalog(db, cipher, self.labels, lambda session: fold(self.scan(session)))
        self.programs = Programs(db, cipher)
        self.workers = Workers(db)
        self.versions = Versions(db)
        self.rates = Rates(db)
        self.identity = Identity(db)
        self.scratch = Scratch(db, cipher)
        self.sent = SentSignals(db, cipher)
        self.memory = Memories(db, cipher)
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
        scope, tokens = self.labels.checking(self.scope.items())
        rows = self.db.query(
            f"SELECT program, task_queue, status, seq, hash, source, source_seq FROM sessions WHERE id = ? AND {scope}",
            (session, *tokens),
        )
        return Head(*rows[0]) if rows else None

    def reserve(self, session: str, program: str, task_queue: str, labels: Labels | None = None) -> bool:
        """Make a session known before any worker has seen it. False if the id is in use."""
        now = self.db.now()

        def reserve(transaction: Transaction) -> bool:
            if claimed := reserve_in(transaction, session, program, task_queue, now):
                self.labels.put(transaction, session, labels or {})
                transaction.execute("DELETE FROM threadline_sent WHERE session = ?", (session,))  # they were another's
            return claimed

        return self.db.write(reserve, durable=False)

    def release(self, session: str) -> None:
        """Free an id that never got a checkpoint."""
        with self.db.transaction() as transaction:
            if transaction.execute("DELETE FROM sessions WHERE id = ? AND seq = 0", (session,)):
                transaction.execute("DELETE FROM large_values WHERE session = ?", (session,))

    def append(
        self, state: State, checkpoint: Checkpoint, encoded: EncodedCheckpoint, task_queue: str, durable: bool = False
    ) -> bool:
        """Write a checkpoint that `state` has taken in. The first write wins: False if another came first."""
        session, at = state.session, checkpoint.at.timestamp()
        fork = state.forked if state.forked and int(state.forked.source_checkpoint) + 1 == encoded.seq else None
        first = fork is not None or encoded.seq == 1
        shown = self.catalog.summary_of(state)

        def append(transaction: Transaction) -> bool:
            # An update, for its lock: the source can't be deleted without seeing this fork.
            if fork and not transaction.execute("UPDATE sessions SET seq = seq WHERE id = ?", (fork.source,)):
                return False
            if first:
                reserve_in(transaction, session, state.program, task_queue, at)
            if not transaction.execute(
                "UPDATE sessions SET seq = ?, hash = ?, status = ?, open_asks = ?, updated_at = ?, summary = ? "
                "WHERE id = ? AND hash = ?",
                (
                    *(encoded.seq, encoded.hash, state.status, len(state.asks), at, shown),
                    *(session, "" if first else checkpoint.parent_hash),
                ),
            ):
                return False
            if first:
                self.labels.put(transaction, session, state.labels)
            if fork:
                transaction.execute(
                    "UPDATE sessions SET source = ?, source_seq = ?, exported = ? WHERE id = ?",
                    (fork.source, encoded.seq - 1, encoded.seq - 1, session),
                )
            transaction.execute(
                "INSERT INTO checkpoints (session, seq, hash, body) VALUES (?, ?, ?, ?)",
                (session, encoded.seq, encoded.hash, self.cipher.encrypt(encoded.text.encode())),
            )
            self._put_large(transaction, session, encoded.large)
            self.follow(transaction, session, checkpoint)
            return True

        return self.db.write(append, durable)

    def follow(self, transaction: Transaction, session: str, checkpoint: Checkpoint) -> None:
        """Bring what is kept beside a journal into line with a checkpoint that is being written."""
        self.scratch.tidy(transaction, session, checkpoint)
        self.sent.take(transaction, session, checkpoint.entries)
        self.memory.index(transaction, session, checkpoint.seq, checkpoint.entries)

    def summarise(self, state: State) -> None:
        """Make the session's row say what its journal says, unless the journal has grown since."""
        with self.db.transaction() as transaction:
            transaction.execute(
                "UPDATE sessions SET hash = ?, status = ?, open_asks = ?, summary = ? WHERE id = ? AND seq = ?",
                (state.hash, state.status, len(state.asks), self.catalog.summary_of(state), state.session, state.seq),
            )

    def put_large(self, session: str, values: Mapping[str, bytes]) -> None:
        with self.db.transaction() as transaction:
            self._put_large(transaction, session, values)

    def _put_large(self, transaction: Transaction, session: str, values: Mapping[str, bytes]) -> None:
        for digest, data in values.items():
            transaction.execute(
                "INSERT INTO large_values (session, hash, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (session, digest, self.cipher.encrypt(data)),
            )

    def large(self, session: str, digest: str) -> bytes | None:
        rows = self.db.query("SELECT body FROM large_values WHERE session = ? AND hash = ?", (session, digest))
        return self.cipher.decrypt(rows[0][0]) if rows else None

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
            for seq, digest, body in self.db.query(
                "SELECT seq, hash, body FROM checkpoints WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq",
                (session, start, min(until, start + _PAGE)),
            ):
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


def reserve_in(transaction: Transaction, session: str, program: str, task_queue: str, at: float) -> bool:
    return bool(
        transaction.execute(
            "INSERT INTO sessions (id, program, task_queue, status, created_at, updated_at) "
            "VALUES (?, ?, ?, 'running', ?, ?) ON CONFLICT DO NOTHING",
            (session, program, task_queue, at, at),
        )
    )
