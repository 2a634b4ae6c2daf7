"""Calls that a framework starts side by side begin in its order, however long each takes to be recorded.

Tools that never wait then run one after another, as they do alone, and their changes to shared state add up the same.
"""

import asyncio
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress


class Place:
    def __init__(self, before: "Future[None] | None") -> None:
        self._before, self.left = before, Future[None]()
        self.left.set_running_or_notify_cancel()  # so that a waiter which is cancelled can't cancel it

    async def take_turn(self) -> None:
        """The next call goes on only once this one's task waits for something."""
        if self._before and not self._before.done():
            await asyncio.wrap_future(self._before)
        self.leave()

    def leave(self, *_: object) -> None:
        """Also for a call that won't begin. It may be called again."""

        def pass_on(_: object = None) -> None:
            with suppress(InvalidStateError):
                self.left.set_result(None)

        self._before.add_done_callback(pass_on) if self._before else pass_on()


class Line:
    """It works from any thread and event loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: Future[None] | None = None

    def join(self) -> Place:
        with self._lock:
            place = Place(self._last)
            self._last = place.left
        return place
