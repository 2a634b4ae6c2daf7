"""Giving the store the checkpoints that history has and it lacks."""

import asyncio
from functools import partial

from temporalio.client import Client

from threadline.edges.store import Store
from threadline.edges.temporal import history
from threadline.errors import DamagedJournal
from threadline.journal.checkpoint import Sealed, unseal
from threadline.journal.entries import Forked
from threadline.logic.state import State, fold


async def restore(store: Store, temporal: Client, session: str, task_queue: str) -> int:
    """Returns how many checkpoints it wrote. Raises DamagedJournal where history can't fill the gap."""
    chain = await history.checkpoints(temporal, session)
    if not chain:
        return 0
    head = await asyncio.to_thread(store.head, session)
    if head and head.seq:
        state = await asyncio.to_thread(fold, store.scan(session))
    elif forks := [e for e in unseal(session, chain[0], lambda _: None).entries if isinstance(e, Forked)]:
        await restore(store, temporal, forks[0].source, task_queue)
        state = await asyncio.to_thread(fold, store.scan(forks[0].source, until=chain[0].seq - 1))
    else:
        state = State()
    return await asyncio.to_thread(_append, store, session, task_queue, state, chain)


def _append(store: Store, session: str, task_queue: str, state: State, chain: list[Sealed]) -> int:
    missing = [sealed for sealed in chain if sealed.seq > state.seq]
    for count, sealed in enumerate(missing):
        checkpoint = unseal(session, sealed, partial(store.large, session))
        if sealed.seq != state.seq + 1:
            raise DamagedJournal(
                f'The store lacks checkpoints {state.seq + 1} to {sealed.seq - 1} of session "{session}", and '
                "Temporal's history no longer has them. Restore the store from a backup."
            )
        if checkpoint.parent_hash != state.hash:
            raise DamagedJournal(
                f'The store and Temporal\'s history disagree about session "{session}" at checkpoint {state.seq}. '
                f"Check that every worker uses one store, then: threadline verify {session}"
            )
        state.add(checkpoint)
        if not store.append(state, checkpoint, sealed, task_queue):
            return count  # another process is restoring it
    return len(missing)
