"""Erasing sessions, and all that is known under a namespace."""

import asyncio

from temporalio.client import Client

from threadline.edges.housekeeping import runs
from threadline.edges.housekeeping.reports import Deleted
from threadline.edges.store import Store, removal
from threadline.edges.temporal.trail import read_trail
from threadline.errors import NotFound


async def delete(store: Store, temporal: Client, session: str, memories: bool) -> Deleted:
    def is_stored() -> bool:
        """One whose first signal was refused never opened, but what it was sent is kept."""
        return bool(store.head(session) or (not store.scope and store.sent.has_any(session)))

    if not await asyncio.to_thread(is_stored) and not (await read_trail(temporal, session)).chain:
        raise NotFound(f'There is no session "{session}" in {store.db.name}. See: threadline list')
    await _from_temporal(temporal, [session])
    removed = await asyncio.to_thread(removal.remove, store, session, memories=memories)
    assert removed is not None
    await asyncio.to_thread(store.db.scrub, thorough=True)
    kept, deleted = (0, removed.memories) if memories else (removed.memories, 0)
    return Deleted(session=session, forks=removed.forks, memories_kept=kept, memories_deleted=deleted)


def holders(store: Store, namespace: tuple[str, ...]) -> list[str]:
    """The sessions whose journals hold a namespace's values: those that used it, and forks from after that."""
    found = dict(store.memory.users(namespace))
    waiting = list(found)
    while waiting:
        first = found[session := waiting.pop()]
        for fork, shared in removal.forks_of(store.db, session):
            if first <= shared and first < found.get(fork, first + 1):
                found[fork] = first
                waiting.append(fork)
    return sorted(found)


async def erase(store: Store, temporal: Client, namespace: tuple[str, ...]) -> list[str]:
    """Returns the sessions that went with it."""
    erased: list[str] = []
    while sessions := await asyncio.to_thread(holders, store, namespace):  # again, for any that came meanwhile
        await _from_temporal(temporal, sessions)
        for session in sessions:
            await asyncio.to_thread(removal.remove, store, session)
        erased += sessions
    await asyncio.to_thread(store.memory.erase, namespace)
    await asyncio.to_thread(store.db.scrub, thorough=True)
    return sorted(set(erased))


async def _from_temporal(temporal: Client, sessions: list[str]) -> None:
    """Before the store, which would otherwise be restored from history by the next worker or client to look."""
    dropped: dict[str, set[str]] = {session: set() for session in sessions}
    while True:
        new = {session: await runs.known(temporal, session) - dropped[session] for session in sessions}
        if not any(new.values()):
            return
        for session, found in new.items():
            await runs.drop(temporal, session, found)
        for session, found in new.items():
            await runs.until_gone(temporal, session, found)
            dropped[session] |= found
