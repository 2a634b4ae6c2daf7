"""Runs a function that isn't async, for a caller that is itself waiting in one of the event loop's threads."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T]) -> T:
    """Not in the loop's pool, which such callers could fill."""
    done = Future[T]()

    def work() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(function())
            except StopIteration as error:  # a future can't hold it
                done.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                done.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], name="threadline-call", daemon=True).start()
    return await asyncio.wrap_future(done)
