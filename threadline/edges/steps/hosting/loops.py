"""Waiting for a coroutine in code that isn't async, even where that code holds up the worker's event loop."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_BLOCKED_AFTER = 0.2  # seconds
_OWN_THREADS = 32  # that the worker needs for the store


def wait(coroutine: Coroutine[Any, Any, T], home: asyncio.AbstractEventLoop) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, home if _is_free(home) else _spare_loop()).result()


def _is_free(home: asyncio.AbstractEventLoop) -> bool:
    """An async node may make a call that isn't async, or wait for threads that do."""
    if asyncio._get_running_loop() is home:
        return False
    answered = threading.Event()
    home.call_soon_threadsafe(answered.set)
    return answered.wait(_BLOCKED_AFTER)


@cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="threadline-spare-loop", daemon=True).start()
    return loop


def make_room(max_threads: int) -> None:
    """Frameworks run what isn't async on the loop's default pool, which has a few threads that the worker needs too."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(max_threads + _OWN_THREADS))
