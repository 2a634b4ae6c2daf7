"""Calling, from an activity, what may block: a user's function, or the store."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from threadline.errors import StoreUnavailable

T = TypeVar("T")


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
            except BaseException as error:
                future.set_exception(RuntimeError(f"it raised {error!r}"))

    # A thread of its own: one that hangs past its time limit can't be stopped, and must not use up a pool.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result


async def patiently(function: Callable[..., T], /, *args: Any) -> T:
    """Call the store, and wait for as long as it is away. The step's time limit still holds."""
    pause = 0.1
    while True:
        try:
            return await asyncio.to_thread(function, *args)
        except StoreUnavailable:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)
