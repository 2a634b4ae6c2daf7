"""Lets middleware that isn't async run in a hosted graph, which is always run as async."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from inspect import signature
from types import FunctionType
from typing import Any

from threadline.hosts.langgraph.frames import FRAME
from threadline.hosts.langgraph.threaded import in_thread

Handler = Callable[[Any], Awaitable[Any]]

_lock = threading.Lock()


def allow_sync() -> None:
    """The base class's async hooks only raise. An agent binds them as it is built, so their code is what we change."""
    base = getattr(sys.modules.get("langchain.agents.middleware.types"), "AgentMiddleware", None)
    with _lock:
        for name in ("wrap_model_call", "wrap_tool_call") if base else ():
            hook = getattr(base, f"a{name}")
            if hook.__code__ is not _stand_in.__code__:
                original = FunctionType(hook.__code__, hook.__globals__)
                hook.__signature__ = signature(hook)
                hook.__kwdefaults__ = {"bridge": partial(_bridge, original, name)}
                hook.__code__ = _stand_in.__code__


async def _stand_in(self: Any, request: Any, handler: Handler, *, bridge: Any) -> Any:
    return await bridge(self, request, handler)


async def _bridge(original: Callable[..., Any], name: str, middleware: Any, request: Any, handler: Handler) -> Any:
    if FRAME.get() is None:
        return await original(middleware, request, handler)
    loop, is_over = asyncio.get_running_loop(), False
    begun: list[Future[Any]] = []

    async def handle(request: Any) -> Any:
        if is_over:  # its node was cancelled, and a thread can't be
            raise asyncio.CancelledError
        return await handler(request)

    def wait(request: Any) -> Any:
        begun.append(future := asyncio.run_coroutine_threadsafe(handle(request), loop))
        return future.result()

    try:
        return await in_thread(partial(getattr(middleware, name), request, wait))
    finally:
        is_over = True
        for future in begun:
            future.cancel()
