"""Taking turns at a model whose rate is limited.

A worker's calls stand in a line, and only the first books a turn, at most two seconds ahead. So workers alternate,
and one that is killed takes a single turn with it.
"""

import asyncio
import bisect
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from threadline.edges.store.outages import when_available

Book = Callable[[str, float, float], float]  # as `Rates.book`

_BOOK_AHEAD = 2.0  # seconds


@dataclass(eq=False)
class _Place:
    since: float
    at_front: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    """With no `book`, the rate holds for this process alone."""

    def __init__(self, book: Book | None = None) -> None:
        self._book = book or self._book_here
        self._lines: dict[str, list[_Place]] = {}
        self._last: dict[str, float] = {}

    async def take(self, model: str, per_second: float, since: float = 0.0, patience: float | None = None) -> None:
        """Wait for a turn, behind those with an earlier `since`. Raises TimeoutError if none is booked in time."""
        key = f"{model} at {per_second:g}"  # beside a quicker rate, a slow one would never find its gap
        async with asyncio.timeout(patience) as limit, self._at_front(key, since):
            while (wait := await when_available(self._book, key, 1 / per_second, _BOOK_AHEAD)) > _BOOK_AHEAD:
                await asyncio.sleep(wait - _BOOK_AHEAD)
            limit.reschedule(None)
            await asyncio.sleep(wait)

    @asynccontextmanager
    async def _at_front(self, model: str, since: float) -> AsyncIterator[None]:
        line = self._lines.setdefault(model, [])
        bisect.insort(line, place := _Place(since), lo=min(len(line), 1), key=lambda other: other.since)
        line[0].at_front.set()
        try:
            await place.at_front.wait()
            yield
        finally:
            line.remove(place)
            if line:
                line[0].at_front.set()

    def _book_here(self, model: str, interval: float, within: float) -> float:
        now = time.monotonic()
        if (wait := max(self._last.get(model, -math.inf) + interval - now, 0.0)) <= within:
            self._last[model] = now + wait
        return wait
