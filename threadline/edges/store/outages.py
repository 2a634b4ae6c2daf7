"""Waiting out a store that is unavailable."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from threadline.errors import StoreUnavailable

T = TypeVar("T")


async def when_available(function: Callable[..., T], /, *args: Any) -> T:
    """Call the store, and wait for as long as it is away. The step's time limit still holds."""
    pause = 0.1
    while True:
        try:
            return await asyncio.to_thread(function, *args)
        except StoreUnavailable:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)
