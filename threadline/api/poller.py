"""One reader of the store for all of a client's waits, so that fifty cost about as much as one."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from threadline.edges.store import Store
from threadline.edges.store.resting import resting_at
from threadline.errors import StoreError

_SHARE = 0.005  # seconds that each wait adds to the others' pauses: together they wake about 200 times a second


@dataclass(eq=False)
class _Wait:
    session: str
    seq: int
    began: float
    over: asyncio.Event = field(default_factory=asyncio.Event)


_lookouts: dict[tuple[Store, asyncio.AbstractEventLoop], tuple[set[_Wait], asyncio.Task[None]]] = {}


async def pause(store: Store, session: str, seq: int, began: float, seconds: float) -> None:
    """Sleep, but wake once the session is gone, or rests at another checkpoint than `seq`.

    began: when the caller started to wait. The longer ago, the less often the store is read.
    """
    key, wait = (store, asyncio.get_running_loop()), _Wait(session, seq, began)
    if key not in _lookouts:
        waits: set[_Wait] = set()
        _lookouts[key] = waits, asyncio.create_task(_keep_looking(store, waits))
    waits, looking = _lookouts[key]
    waits.add(wait)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(max(seconds, _SHARE * len(waits))):
                await wait.over.wait()
    finally:
        waits.remove(wait)
        if not waits:
            del _lookouts[key]
            looking.cancel()


async def _keep_looking(store: Store, waits: set[_Wait]) -> None:
    while waits:
        shortest = time.monotonic() - max(wait.began for wait in waits)
        await asyncio.sleep(min(max(shortest / 30, 0.01, len(waits) / 2000), 0.25))
        watched = list(waits)
        with suppress(StoreError):  # each wait meets the error itself, when its pause ends
            found = await asyncio.to_thread(resting_at, store.db, [wait.session for wait in watched])
            for wait in watched:
                if wait.session not in found or found[wait.session] not in (None, wait.seq):
                    wait.over.set()
