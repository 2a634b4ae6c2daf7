"""Giving the store the checkpoints that history has and it lacks."""

import asyncio
from functools import partial

from temporalio.client import Client

from threadline.edges.steps.recorder import disagreement
from threadline.edges.store import Store
from threadline.edges.temporal import history
from threadline.errors import DamagedJournal
from threadline.journal import formats
from threadline.journal.checkpoint import EncodedCheckpoint, decode_checkpoint
from threadline.journal.entries import Forked
from threadline.logic.state import State, fold


async def restore(store: Store, temporal: Client, session: str, task_queue: str) -> int:
    """Returns how many checkpoints it wrote. Raises DamagedJournal where history can't fill the gap."""
    chain = await history.checkpoints(temporal, session)
    head = await asyncio.to_thread(store.head, session)
    if not (head and head.seq) and (source := fork_of(session, chain)):
        await restore(store, temporal, source, task_queue)
    return await asyncio.to_thread(extend, store, session, task_queue, chain)


def fork_of(session: str, chain: list[EncodedCheckpoint]) -> str | None:
    """The source, if the chain begins where a fork does."""
    entries = decode_checkpoint(session, chain[0], lambda _: None).entries if chain else []
    return next((entry.source for entry in entries if isinstance(entry, Forked)), None)


def extend(store: Store, session: str, task_queue: str, chain: list[EncodedCheckpoint]) -> int:
    """Append what is new in the chain, with the memories that it wrote or read."""
    head = store.head(session)
    if not chain or (head and head.seq >= chain[-1].seq):
        return 0
    if head and head.seq:
        state = fold(store.scan(session))
    elif source := fork_of(session, chain):
        state = fold(store.scan(source, until=chain[0].seq - 1))
    else:
        state = State()
    missing = [encoded for encoded in chain if encoded.seq > state.seq]
    # Before any write: the start of a journal alone would pass for the whole of it.
    formats.require(max((item.document()["format"] for item in missing), default=1), f'Session "{session}" is')
    for count, encoded in enumerate(missing):
        checkpoint = decode_checkpoint(session, encoded, partial(store.large, session))
        if encoded.seq != state.seq + 1:
            raise DamagedJournal(
                f'The store lacks checkpoints {state.seq + 1} to {encoded.seq - 1} of session "{session}", and '
                "Temporal's history no longer has them.",
                "Restore the store from a backup.",
            )
        if checkpoint.parent_hash != state.hash:
            raise disagreement(session, state.seq)
        state.add(checkpoint)
        store.memory.restore(checkpoint.entries)
        if not store.append(state, checkpoint, encoded, task_queue):
            return count  # another process is restoring it
    return len(missing)
