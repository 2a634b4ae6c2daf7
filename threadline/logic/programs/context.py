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
"""Where memories are kept: a path of names, such as `("customer", "42")`."""


class MemoryItem(Record):
    """One memory."""

    namespace: tuple[str, ...]
    """Its namespace."""
    key: str
    """Its name there."""
    value: Any
    """Its value, as JSON."""
    version: int
    """Goes up with each write."""
    written_by: str | None
    """The id of the session that wrote it, or None for a client."""
    updated_at: datetime
    """When it was last written."""
    expires_at: datetime | None = None
    """When its `ttl` ends."""
    score: float | None = None
    """In search results, how well it matches."""


class Memory(Protocol):
    """What an application keeps across sessions."""

    async def get(self, namespace: Namespace, key: str) -> MemoryItem | None:
        """The memory, or None."""

    async def put(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        *,
        ttl: Duration | None = None,
        if_version: int | None = None,
    ) -> MemoryItem:
        """Write a memory, and return it as written.

        Args:
            namespace: Such as `("customer", "42")`.
            key: Its name there.
            value: A value that has a JSON form.
            ttl: How long it is kept. Default: for ever.
            if_version: Write only if this version is current. 0 stands for a memory that doesn't exist.

        Raises:
            MemoryConflict: Another version is current.
        """

    async def search(
        self,
        namespace: Namespace,
        query: str | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
    ) -> list[MemoryItem]:
        """Search a namespace and those below it, best match first. With no query, newest first.

        Args:
            namespace: Where to look.
            query: Text to match.
            filter: Fields of the value that must all match, as in `{"kind": "plan", "cost.total": {"$lt": 50}}`.
            limit: At most so many.

        Raises:
            EmbeddingFailed: An embedding model is set, and its endpoint gave no vectors.
        """

    async def delete(self, namespace: Namespace, key: str) -> bool:
        """Delete a memory, and return whether there was one."""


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
    """What a tool, a step or a check is told of the attempt that it runs in, and the calls that it can have recorded.

    Attributes:
        session_id: The session's id.
        idempotency_key: The same for every attempt at one step, and for nothing else. Give it to the service that you
            call.
        attempt: The attempt's number, from 1.
        context: What the sender attached to the session, which the model can't set.
        decisions: The decisions on this call, or on the asks of this run of its graph and those around it.
        failure: In an `on_error` step, what led there.
    """

    session_id: str
    idempotency_key: str
    attempt: int
    context: Mapping[str, Any]
    _services: Services = field(repr=False)
    decisions: Sequence[AskDecision] = ()
    failure: Failure | None = None

    @property
    def memory(self) -> Memory:
        """What is kept across sessions. Each use is recorded in the journal."""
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
        """Ask a model once. If the step is retried, the same call gets the recorded reply.

        Args:
            prompt: The user's message.
            model: A `Model`, or a model's name.
            output: A pydantic model for the answer. One that doesn't fit goes back for repair.
            instructions: The system prompt.
            images: Images to go with the prompt, as https: or data: URLs.

        Returns:
            The reply's text, or an instance of `output`.

        Raises:
            ModelFailure: The model gave no reply, or none that fits `output`.
        """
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
        """Call a function, and record its result.

        If the step is retried, the same name and arguments get that result.

        A call that began and has no result opens an `unknown_outcome` ask, unless it is idempotent.

        Args:
            name: The call's name in the journal.
            function: A function, async or not.
            *args: Its positional arguments. They need a JSON form, by which a retry finds the call.
            idempotent: Whether a call that has no result may run again unasked.
            **kwargs: Its keyword arguments, likewise.

        Returns:
            The function's result.

        Raises:
            DefinitionError: An argument or the result can't be saved.
        """
        result: T = await self._services.once(name, function, args, kwargs, idempotent)
        return result

    def wait(self, awaitable: Awaitable[T]) -> T:
        """In a function that isn't async, what `await` does: `ctx.wait(ctx.memory.get(...))`."""
        return self._services.wait(awaitable)
