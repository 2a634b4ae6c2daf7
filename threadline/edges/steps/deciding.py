"""Running the recorder's calls off the event loop, so that user code which blocks holds up only its own session."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from threadline.edges.steps.threads import Errand
from threadline.logic.engine.watch import WATCH, Abandoned, Watch

T = TypeVar("T")

_AT_ONCE = 8
_TICK = 0.25  # seconds. Time is counted in ticks, so that none counts while another thread holds the GIL.


class Deciding:
    def __init__(self, rule_timeout: float) -> None:
        self._limit = rule_timeout
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def call(self, session: str, function: Callable[[], T]) -> T:
        """One call at a time for each session. Where user code outlasts the limit, it is made again without it."""
        async with self._turns.setdefault(session, asyncio.Lock()):
            watch = Watch(self._limit)
            while (done := await self._watched(function, watch)) is None:
                assert watch.inside
                watch = Watch(self._limit, watch.barred | {watch.inside.what})
            return done.result()

    async def _watched(self, function: Callable[[], T], watch: Watch) -> Errand[T] | None:
        def run() -> T:
            WATCH.set(watch)
            return function()

        async with self._slots:
            errand = Errand(run)
            while not await errand.wait(_TICK) and not watch.inside:
                pass
        while not await errand.wait(_TICK):
            with watch.lock:
                if watch.inside:
                    watch.inside.seconds += _TICK
                    if watch.inside.seconds >= self._limit:
                        watch.abandoned = True
                        errand.interrupt(Abandoned)
                        return None
        return errand
