"""When a client's waits read the store and ask the server, so that fifty cost about as much as one."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from threadline.edges.store import Head, Store, watching
from threadline.edges.store.resting import resting_at
from threadline.errors import StoreError

CHECK_EVERY = 1.0  # seconds with no progress, after which a wait looks for the cause

_SERVER_GAP = 0.25  # seconds between two such looks of one client
_SHARE = 0.005  # seconds that each wait adds to the others' pauses: together they wake about 200 times a second


@dataclass(eq=False)
class _Wait:
    session: str
    seq: int
    began: float
    receipt: str | None  # of a signal that may yet be refused
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Poller:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A client may be used from several event loops.
        self._polls: dict[asyncio.AbstractEventLoop, tuple[set[_Wait], asyncio.Task[None]]] = {}
        self._asked_server = 0.0

    async def pause(self, session: str, head: Head | None, began: float, receipt: str | None = None) -> None:
        """Sleep until the session is worth reading again.

        head: as it was last read, for a caller that waits for a rest. With None, the pause is a plain one.
        began: when the caller started to wait. The longer ago, the less often the store is read.
        receipt: that of a signal which the session hasn't taken yet.
        """
        seconds = _interval((time.monotonic() - began) / 10)
        if head is None:
            return await asyncio.sleep(seconds)
        running = head.seq and head.status == "running"
        wait = _Wait(session, head.seq, began, receipt)
        return await self._until_rest(wait, CHECK_EVERY if running or receipt else seconds)

    def server_is_crowded(self) -> bool:
        """Whether another wait has only just asked the server why its session is slow."""
        return time.monotonic() - self._asked_server < _SERVER_GAP

    def note_server_asked(self) -> None:
        self._asked_server = time.monotonic()

    async def _until_rest(self, wait: _Wait, seconds: float) -> None:
        """Wake early once the session is gone, rests at another checkpoint, or has refused the signal."""
        loop = asyncio.get_running_loop()
        if loop not in self._polls:
            waits: set[_Wait] = set()
            self._polls[loop] = waits, asyncio.create_task(self._poll(waits))
        waits, polling = self._polls[loop]
        waits.add(wait)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(seconds, _SHARE * len(waits))):
                    await wait.over.wait()
        finally:
            waits.remove(wait)
            if not waits:
                del self._polls[loop]
                polling.cancel()

    async def _poll(self, waits: set[_Wait]) -> None:
        while waits:
            shortest = time.monotonic() - max(wait.began for wait in waits)
            await asyncio.sleep(_interval(max(shortest / 30, len(waits) / 2000)))
            watched = list(waits)
            with suppress(StoreError):  # each wait meets the error itself, when its pause ends
                for wait in await asyncio.to_thread(self._over, watched):
                    wait.over.set()

    def _over(self, waits: list[_Wait]) -> list[_Wait]:
        resting = resting_at(self._store.db, [wait.session for wait in waits])
        refused = watching.refused(self._store.db, {(wait.session, wait.receipt) for wait in waits if wait.receipt})
        return [
            wait
            for wait in waits
            if resting.get(wait.session, -1) not in (None, wait.seq) or (wait.session, wait.receipt) in refused
        ]


def _interval(seconds: float) -> float:
    return min(max(seconds, 0.01), 0.25)
