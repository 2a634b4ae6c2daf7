"""Giving the store the checkpoints that history has and it lacks."""

import asyncio

from temporalio.client import Client

from threadline.edges.store import Store
from threadline.edges.store.mending import Mended, fork_of, mend
from threadline.edges.temporal.trail import Trail, read_trail


async def restore(
    store: Store, temporal: Client, session: str, task_queue: str, since: str | None = None, trail: Trail | None = None
) -> Mended:
    """Raises WrongStore, or DamagedJournal where history can't fill the gap.

    since: the run that wrote the store's last checkpoint. If nothing has come after that, earlier runs aren't read.
    trail: that of those runs, if it has been read already.
    """
    trail = trail or await read_trail(temporal, session, since)
    if trail.chain:
        await asyncio.to_thread(store.identity.require_session, session, trail.store)
    if since:
        last = trail.chain[-1] if trail.chain else None
        if last is None or await asyncio.to_thread(store.hash_at, session, last.seq) == last.hash:
            return Mended()
        return await restore(store, temporal, session, task_queue)
    source = fork_of(session, trail.chain)
    if source and await asyncio.to_thread(store.hash_at, session, trail.chain[0].seq - 1) is None:
        await restore(store, temporal, source, task_queue)
    return await asyncio.to_thread(mend, store, session, task_queue, trail.chain)
