"""What a tool, a step or an instructions function can reach while it runs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, TypeVar, overload

from pydantic import BaseModel

from threadline.journal.records import AskDecision, Failure, Record
from threadline.logic.programs.options import Duration, Model

T = TypeVar("T")
Output = TypeVar("Output", bound=BaseModel)
Namespace = Sequence[str]


class MemoryItem(Record):
    namespace: tuple[str, ...]
    key: str
    value: Any
    version: int
    written_by: str | None  # a session's id, or None for a client
    updated_at: datetime
    expires_at: datetime | None = None
    score: float | None = None  # in search results


class Memory(Protocol):
    """What an application keeps across sessions."""

    async def get(self, namespace: Namespace, key: str) -> MemoryItem | None: ...

    async def put(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        *,
        ttl: Duration | None = None,
        if_version: int | None = None,
    ) -> MemoryItem:
        """With `if_version` (0 for "doesn't exist"), raises MemoryConflict unless that version is current."""

    async def search(
        self,
        namespace: Namespace,
        query: str | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
    ) -> list[MemoryItem]:
        """Search a namespace and those below it."""

    async def delete(self, namespace: Namespace, key: str) -> bool: ...


class Services(Protocol):
    """The worker's side of a context."""

    @property
    def memory(self) -> Memory: ...

    @property
    def deps(self) -> Any: ...

    async def llm(
        self,
        prompt: str,
        model: Model | str,
        instructions: str | None,
        images: Sequence[str],
        output: type[BaseModel] | None,
    ) -> Any: ...

    async def once(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], idempotent: bool
    ) -> Any: ...

    def wait(self, awaitable: Awaitable[T]) -> T: ...


@dataclass(frozen=True)
class Context:
    session_id: str
    idempotency_key: str  # the same for every attempt at one step, and for nothing else
    attempt: int
    context: Mapping[str, Any]  # what the sender attached to the session, which the model can't set
    _services: Services = field(repr=False)
    decisions: Sequence[AskDecision] = ()  # on this call, or on the asks of this run of its graph and those around it
    failure: Failure | None = None  # in an `on_error` step, what led there

    @property
    def memory(self) -> Memory:
        return self._services.memory

    @property
    def deps(self) -> Any:
        """What the worker's `deps` has opened. All its steps share it, and it is never saved."""
        return self._services.deps

    @overload
    async def llm(
        self, prompt: str, *, model: Model | str, instructions: str | None = ..., images: Sequence[str] = ...
    ) -> str: ...

    @overload
    async def llm(
        self,
        prompt: str,
        *,
        model: Model | str,
        output: type[Output],
        instructions: str | None = ...,
        images: Sequence[str] = ...,
    ) -> Output: ...

    async def llm(
        self,
        prompt: str,
        *,
        model: Model | str,
        output: type[BaseModel] | None = None,
        instructions: str | None = None,
        images: Sequence[str] = (),
    ) -> Any:
        """Ask a model once. If the step is retried, the same call gets the recorded reply."""
        return await self._services.llm(prompt, model, instructions, images, output)

    async def once(
        self,
        name: str,
        function: Callable[..., Awaitable[T] | T],
        /,
        *args: Any,
        idempotent: bool = False,
        **kwargs: Any,
    ) -> T:
        """Call a function, and record its result. If the step is retried, the same name and arguments get that result.

        A call that began and has no result opens an `unknown_outcome` ask, unless it is idempotent.
        """
        result: T = await self._services.once(name, function, args, kwargs, idempotent)
        return result

    def wait(self, awaitable: Awaitable[T]) -> T:
        """In a function that isn't async, what `await` does: `ctx.wait(ctx.memory.get(...))`."""
        return self._services.wait(awaitable)
