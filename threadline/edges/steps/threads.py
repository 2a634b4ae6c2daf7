"""Threads that are used again, and that the process doesn't wait for.

A pool from the standard library has a fixed size and is joined at exit, so one call that hung would hold both up.
"""

import asyncio
import contextvars
import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_KEPT = 8  # idle threads

_idle: list["_Thread"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def for_loop(error: BaseException) -> Exception:
    """What a thread raised, fit for an event loop. No future takes StopIteration, and an exit would end the loop."""
    if isinstance(error, StopIteration):
        return RuntimeError(repr(error))
    return error if isinstance(error, Exception) else RuntimeError(f"it raised {error!r}")


class Errand(Generic[T]):
    """A call on another thread, in a copy of this context. It begins at once."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._context = function, contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._end: tuple[T] | Exception | None = None
        self._is_interrupted = False
        try:
            self._thread = _idle.pop()
        except IndexError:
            self._thread = _Thread()
        self._thread.errands.put(self)

    async def wait(self, seconds: float) -> bool:
        """Whether it has ended by then."""
        if self._end is None:
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(seconds, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self._end is not None

    def result(self) -> T:
        assert self._end is not None
        if isinstance(self._end, Exception):
            raise self._end
        return self._end[0]

    def interrupt(self, error: type[BaseException]) -> None:
        """Ends a loop that would spin for ever. A call that blocks is left until it returns."""
        self._is_interrupted = True
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(error))

    def run(self) -> bool:
        """On its thread. Returns whether that is kept for another."""
        try:
            self._end = (self._context.run(self._function),)
        except BaseException as error:
            self._end = for_loop(error)
        if is_kept := not self._is_interrupted and len(_idle) < _KEPT:
            _idle.append(self._thread)
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._wake)
        return is_kept

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="threadline-deciding", daemon=True)
        self.errands: SimpleQueue[Errand[Any]] = SimpleQueue()
        self.start()

    def run(self) -> None:
        while self.errands.get().run():
            pass
