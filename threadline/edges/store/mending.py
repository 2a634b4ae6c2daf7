"""Making a session's journal agree with the checkpoints that history has, in one write or not at all."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from shlex import quote

from threadline.edges.store import removal
from threadline.edges.store.database import written
from threadline.edges.store.layout import CHECKPOINTS, SESSIONS
from threadline.edges.store.rows import above, at_least, at_most
from threadline.edges.store.store import Head, Store
from threadline.errors import DamagedJournal, StoreError, StoreUnavailable
from threadline.journal import formats
from threadline.journal.checkpoint import Checkpoint, EncodedCheckpoint, decode_checkpoint
from threadline.journal.entries import Forked
from threadline.logic.state import State, fold

_TRIES = 5

Chain = list[EncodedCheckpoint]


class AnotherJournal(DamagedJournal):
    """The store and history each have a session of this id, from its start."""


@dataclass(frozen=True)
class Mended:
    restored: int = 0  # checkpoints that the store lacked
    repaired: int = 0  # and those in whose place it had something else


@dataclass(frozen=True)
class _Saved:
    encoded: EncodedCheckpoint
    whole: bool  # its text has the hash that it was saved under

    def key(self, name: str) -> object:
        with suppress(ValueError, LookupError, TypeError):
            return self.encoded.document()[name]
        return None


def fork_of(session: str, chain: Chain) -> str | None:
    """The source, if the chain begins where a fork does."""
    entries = decode_checkpoint(session, chain[0], lambda _: None).entries if chain else []
    return next((entry.source for entry in entries if isinstance(entry, Forked)), None)


def mend(store: Store, session: str, task_queue: str, chain: Chain) -> Mended:
    """History wins where the two have split. Raises DamagedJournal where it can't make the journal whole."""
    for _ in range(_TRIES):
        head = store.head(session)
        head = head if head and head.seq else None
        saved = _saved(store, session, chain[0].seq, head.seq) if head and chain else {}
        wrong = [item for item in chain if item.seq not in saved or saved[item.seq] != _Saved(item, True)]
        if not wrong:
            return Mended()
        state, decoded = _mended_state(store, session, head, chain, saved)
        split = [item.seq for item in wrong if item.seq in saved and saved[item.seq].whole]
        for item in wrong:
            store.memory.restore(decoded[item.seq].entries)
        if _write(
            store, task_queue, head, state, [(decoded[item.seq], item) for item in wrong], min(split, default=None)
        ):
            repaired = sum(item.seq in saved for item in wrong)
            return Mended(len(wrong) - repaired, repaired)
    raise StoreUnavailable(f'Session "{session}" kept changing while it was being restored. Try again.')


def _saved(store: Store, session: str, first: int, last: int) -> dict[int, _Saved]:
    found = {}
    rows = CHECKPOINTS.where(session=session, seq=at_least(first)).where(seq=at_most(last))
    for seq, digest, body in store.db.find(rows, "seq", "hash", "body"):
        text = ""
        with suppress(StoreError, ValueError):
            text = store.cipher.decrypt(body.encode() if isinstance(body, str) else body).decode()
        found[seq] = _Saved(encoded := EncodedCheckpoint(seq, text), encoded.hash == digest)
    return found


def _mended_state(
    store: Store, session: str, head: Head | None, chain: Chain, saved: dict[int, _Saved]
) -> tuple[State, dict[int, Checkpoint]]:
    """Fold what the store has before the chain, the chain, and what it has after it, unless that has split off."""
    first, last, source = chain[0], chain[-1], fork_of(session, chain)
    # Before any write: the start of a journal alone would pass for the whole of it.
    formats.require(max(item.document()["format"] for item in chain), f'Session "{session}" is')
    own = saved.get(first.seq)
    if (source or first.seq == 1) and own and own.whole and own.key("run") != first.document()["run"]:
        raise AnotherJournal(
            f'The store has another journal for session "{session}" than history has.',
            "Nothing was changed. Check that every worker uses one store. If the id was deleted and used again "
            f"since this store was backed up, run: threadline rebuild {quote(session)} --replace",
        )
    state = fold(store.scan(session if head else source or session, until=first.seq - 1))
    if state.seq != first.seq - 1:
        raise DamagedJournal(
            f'The store lacks checkpoints {state.seq + 1} to {first.seq - 1} of session "{session}", and '
            "Temporal's history no longer has them.",
            "Restore the store from a backup.",
        )
    after = saved.get(last.seq + 1)
    split_off = after and after.whole and last.seq in saved and after.key("parent_hash") != last.hash
    later = [] if split_off or head is None else store.scan(session, after=last.seq, until=head.seq)
    decoded = {item.seq: decode_checkpoint(session, item, partial(store.large, session)) for item in chain}
    for checkpoint in (*decoded.values(), *later):
        if checkpoint.parent_hash != state.hash:
            raise DamagedJournal(
                f'The store and Temporal\'s history disagree about session "{session}" at checkpoint {state.seq}.',
                f"Check that every worker uses one store, then: threadline verify {session}",
            )
        state.add(checkpoint)
    return state, decoded


def _write(
    store: Store,
    task_queue: str,
    head: Head | None,
    state: State,
    checkpoints: list[tuple[Checkpoint, EncodedCheckpoint]],
    split_at: int | None,
) -> bool:
    """False if the journal has changed since `head`."""
    assert state.created_at and state.updated_at
    session, at = state.session, state.updated_at.timestamp()
    if head is None:
        changes = store.first_head(state, task_queue, state.created_at.timestamp(), at)
    else:
        changes = [store.next_head(state, head.hash, at), *store.labels.put(session, state.labels)]
    if split_at is not None:
        staying = 0
        for fork, shared in removal.forks_of(store.db, session):
            if shared >= split_at and _was_forked_from(store, fork, shared, session):
                removal.hand_over(store, session, fork, shared)
            else:
                staying += 1
        changes += [
            SESSIONS.where(source=session).hold().expecting(staying),
            CHECKPOINTS.where(session=session, seq=above(state.seq)).delete(),
            SESSIONS.where(id=session, exported=at_least(split_at)).update(exported=split_at - 1),
        ]
    for checkpoint, encoded in checkpoints:
        changes += [CHECKPOINTS.put(store.row_of(session, encoded)), *store.follow(session, checkpoint)]
    return written(store.db, *changes)


def _was_forked_from(store: Store, fork: str, shared: int, session: str) -> bool:
    """Whether the fork goes on from the checkpoint that is about to be replaced, and so needs it."""
    first = _saved(store, fork, shared + 1, shared + 1).get(shared + 1)
    return first is not None and first.key("parent_hash") == store.hash_at(session, shared)
