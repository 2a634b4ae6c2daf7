"""Calling the user's functions, which may be async, may block, or may try to end the process."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from itertools import islice
from typing import Any, TypeVar

from threadline.edges.steps.threads import for_loop
from threadline.errors import ToolError

T = TypeVar("T")

MAX_ITEMS = 100_000  # that one call of a generator may yield
GIVEN_UP = "threadline has given the attempt up"  # the message of that cancellation
IN_STEP = contextvars.ContextVar("threadline.in_step", default=False)


def _in_thread(function: Callable[[], T]) -> "asyncio.Future[T]":
    """On a thread that the process doesn't wait for. One that hangs can't be stopped, and must not use up a pool."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(for_loop(error))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(future)


def blocks(function: Callable[..., Any]) -> bool:
    return not inspect.iscoroutinefunction(function)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run any other on a thread.

    A thread outlasts the attempt being given up, and so does this call, since what it returns must be recorded.
    """
    if not blocks(function):
        return await function(*args, **kwargs)
    future = _in_thread(lambda: function(*args, **kwargs))
    try:
        result = await asyncio.shield(future)
    except asyncio.CancelledError as cancel:
        if cancel.args != (GIVEN_UP,) or inspect.isawaitable(result := await future):
            raise
    finally:
        future.cancel()  # or asyncio would log an error that comes when nobody waits for it
    return await result if inspect.isawaitable(result) else result


async def call_through(function: Callable[..., Any], /, **kwargs: Any) -> Any:
    """As `call`. But a generator has done nothing yet, so it is run to its end, and gives a list of what it yields."""

    def drained() -> Any:
        returned = function(**kwargs)
        return _listed(returned) if isinstance(returned, Iterator) else returned

    returned = await (call(drained) if blocks(function) else function(**kwargs))
    if isinstance(returned, Iterator):
        return await call(_listed, returned)
    if not isinstance(returned, AsyncIterator):
        return returned
    items = []
    async for item in returned:
        items.append(item)
        _check_count(items)
        if not len(items) % 1000:  # it may never wait for anything
            await asyncio.sleep(0)
    return items


def _listed(items: Iterator[Any]) -> list[Any]:
    _check_count(listed := list(islice(items, MAX_ITEMS + 1)))
    return listed


def _check_count(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise ToolError(f"the tool yielded more than {MAX_ITEMS} items, and was stopped.")


def contain_exits() -> None:
    """asyncio stops the whole loop when a task raises SystemExit. Make it an error, in tasks that steps start."""
    loop = asyncio.get_running_loop()
    before: Any = loop.get_task_factory()
    if getattr(before, "contains_exits", False):  # another worker on this loop has done it
        return

    def factory(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Future[Any]":
        given = _contained(coroutine) if IN_STEP.get() else coroutine
        task = before(loop, given, **options) if before else asyncio.Task(given, loop=loop, **options)
        if given is not coroutine:
            task.add_done_callback(lambda _: coroutine.close())  # it may be cancelled before it starts
        return task

    vars(factory)["contains_exits"] = True
    loop.set_task_factory(factory)


async def _contained(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"a task raised {error!r}") from error
