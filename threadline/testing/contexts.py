"""A `Context` for calling a tool, a step or a check alone."""

import asyncio
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel

from threadline.edges import clock
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.in_step import AttemptMemory
from threadline.edges.memory.search import MemorySearch
from threadline.edges.models import Models
from threadline.edges.steps.deps import NO_DEPS, given_deps
from threadline.edges.steps.notebook import Notebook
from threadline.edges.steps.once import once
from threadline.edges.steps.services import AttemptServices
from threadline.edges.store import Store
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.sql.in_memory import InMemory
from threadline.errors import Refused
from threadline.journal.records import AskDecision, Failure
from threadline.journal.values import plain, revive
from threadline.logic.attempt import AttemptLog
from threadline.logic.programs.context import Context
from threadline.logic.programs.options import Model

T = TypeVar("T")


def context(
    *,
    context: Mapping[str, Any] | None = None,
    deps: Any = NO_DEPS,
    session_id: str = "test",
    attempt: int = 1,
    decisions: Sequence[AskDecision] = (),
    failure: Failure | None = None,
) -> Context:
    """A `Context` to call a tool or a step with, in a unit test.

    It has an empty memory of its own, and needs no event loop and no closing.

    Args:
        context: What a sender would attach. It goes through JSON, as it would on its way to a session.
        deps: The value of `ctx.deps` itself, and not a function that opens it.
        session_id: The value of `ctx.session_id`.
        attempt: The value of `ctx.attempt`.
        decisions: The value of `ctx.decisions`.
        failure: The value of `ctx.failure`, for an `on_error` step.
    """
    try:
        attached = revive(plain({} if context is None else context))
    except ValueError as error:
        raise Refused(f"The context can't be sent as JSON: {error}. Give other objects as `deps`.") from None
    if not isinstance(attached, dict):
        raise Refused('The context must be a JSON object, such as {"name": "value"}.')
    services = _Alone(AttemptLog(session_id, "s1", attempt), deps)
    return Context(session_id, uuid.uuid4().hex, attempt, attached, services, tuple(decisions), failure)


class _Alone:
    """A worker's services, for whichever event loop each call comes from."""

    def __init__(self, attempt: AttemptLog, deps: Any) -> None:
        store = Store(InMemory(clock.seconds), Cipher())
        search = MemorySearch(store.memory, Embedder.from_env())
        store.reserve(attempt.session, "test", "test")
        self._attempt, self._scratch, self._deps = attempt, store.scratch, deps
        self.memory = AttemptMemory(store, search, attempt)
        weakref.finalize(self.memory, store.close)
        weakref.finalize(self.memory, search.close)

    @property
    def deps(self) -> Any:
        return given_deps(self._deps)

    async def llm(
        self,
        prompt: str,
        model: Model | str,
        instructions: str | None,
        images: Sequence[str],
        output: type[BaseModel] | None,
    ) -> Any:
        async with aclosing(Models()) as models:
            services = AttemptServices(self._attempt, models, self.memory, self._scratch)
            return await services.llm(prompt, model, instructions, images, output)

    async def once(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], idempotent: bool
    ) -> Any:
        return await once(Notebook(self._attempt, self._scratch), name, function, args, kwargs, idempotent)

    def wait(self, awaitable: Awaitable[T]) -> T:
        """On a thread, since an async test may well call a function that isn't async."""

        async def wrapped() -> T:
            return await awaitable

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, wrapped()).result()
