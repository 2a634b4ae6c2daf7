"""What an application opens once for each worker, and reads as `ctx.deps`."""

import inspect
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from typing import Any, Final

from threadline.errors import DefinitionError, SettingError, explain
from threadline.logic.programs.functions import name_of

log = logging.getLogger("threadline")

OpenDeps = Callable[[], AbstractAsyncContextManager[Any]]

NO_DEPS: Final[Any] = object()  # None is a value that `deps` may yield

_FORM = (
    "`deps` takes a function with no arguments that returns an async context manager, "
    "such as an async generator under @contextlib.asynccontextmanager"
)


def check_deps(deps: OpenDeps | None) -> OpenDeps | None:
    """All that can be told without calling it."""
    if deps is None:
        return None
    if isinstance(deps, AbstractAsyncContextManager):
        raise DefinitionError(f"{_FORM}. Each worker opens its own, so give the function, and not what it returns.")
    if not callable(deps):
        raise DefinitionError(
            f"{_FORM}, not a {type(deps).__name__}. For a value that needs no opening: "
            "deps=lambda: contextlib.nullcontext(value)"
        )
    if inspect.isasyncgenfunction(deps) or inspect.iscoroutinefunction(deps):
        raise DefinitionError(f"{_FORM}. Put that decorator on {name_of(deps)}, and have it yield the value.")
    with suppress(ValueError):  # it has no signature
        try:
            inspect.signature(deps).bind()
        except TypeError as error:
            raise DefinitionError(f"{_FORM}. This one is {error}. Bind it with functools.partial.") from None
    return deps


async def open_deps(stack: AsyncExitStack, deps: OpenDeps | None) -> Any:
    """The value of `ctx.deps`, which is good for as long as the stack is open."""
    if deps is None:
        return NO_DEPS
    try:
        manager: object = deps()
        if isinstance(manager, AbstractAsyncContextManager):
            value = await manager.__aenter__()
            stack.push_async_exit(partial(_close, manager))
            return value
    except Exception as error:
        raise SettingError(f"`deps` could not be opened, so nothing was run. {explain(error)}") from error
    if inspect.iscoroutine(manager):
        manager.close()
    raise DefinitionError(f"{_FORM}. This one returned a {type(manager).__name__}.")


async def _close(manager: AbstractAsyncContextManager[Any], *raised: Any) -> bool | None:
    try:
        return await manager.__aexit__(*raised)
    except Exception as error:
        if error is not raised[1]:  # Temporal's `async with Worker` drops what is raised once the worker is stopping
            log.exception("`deps` failed while it was open, or as it was closed. %s", explain(error))
        raise


def given_deps(deps: Any) -> Any:
    if deps is NO_DEPS:
        raise DefinitionError(
            "ctx.deps was read, and there are none. Give them to the worker, as in Threadline(..., deps=open_pools), "
            "or as `deps` to the test's local, worker or context."
        )
    return deps
