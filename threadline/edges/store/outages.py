"""Waiting out a store that is unavailable."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from threadline.errors import StoreUnavailable

T = TypeVar("T")
log = logging.getLogger("threadline")


def report(session: str, cause: object) -> None:
    """Log why a session is held up, once a minute."""
    _log_once(session, str(cause), time.monotonic() // 60)


@lru_cache(4096)
def _log_once(session: str, cause: str, minute: float) -> None:
    log.warning('Session "%s" is held up. %s', session, cause)


async def when_available(function: Callable[..., T], /, *args: Any) -> T:
    """Call the store, and wait for as long as it is away. The step's time limit still holds."""
    pause = 0.1
    while True:
        try:
            return await asyncio.to_thread(function, *args)
        except StoreUnavailable:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)
