"""`Models`: a worker's clients, and the one way to call a model."""

import asyncio
import importlib
import inspect
import math
import os
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from threadline.edges.models.attachments import RefusedFiles, Send
from threadline.edges.models.faults import failure, scrubbed
from threadline.edges.models.provider import ask, secrets_near
from threadline.edges.models.providers import Providers
from threadline.edges.models.turns import Book, Turns
from threadline.edges.models.wire import Request
from threadline.edges.models.written import Conversations
from threadline.errors import ModelFailure, StoreError, explain
from threadline.journal.records import Reply
from threadline.logic.programs.options import Model

if TYPE_CHECKING:
    from openai import AsyncOpenAI


@dataclass
class _Turn:
    """One that was taken ahead of its attempt."""

    model: Model
    lapses_at: float  # by `time.monotonic`. Used later, it could fall together with other calls' turns.


_turn: ContextVar[_Turn | None] = ContextVar("threadline.turn", default=None)


class Models:
    """One for each worker. It closes the clients that it made, and leaves the application's own open.

    book: takes turns at models with a limited rate, in the store. Without it, rates hold for this process alone.
    """

    def __init__(self, book: Book | None = None) -> None:
        self._clients: dict[Hashable, AsyncOpenAI] = {}
        self._providers = Providers()
        self._turns = Turns(book)
        self._refused = RefusedFiles()
        self._conversations = Conversations()
        self._making = asyncio.Lock()
        self._loaded = False

    async def check(self, models: Iterable[Model]) -> None:
        """Load the SDKs that these models' providers need, and raise DefinitionError for a wrong setting."""
        for model in models:
            await self._providers.check(model)

    async def call(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """One attempt, never retried here. `on_text` gets the reply's text as it arrives."""
        model = request.model
        provider, send = await self._reach(model)
        if model.per_second:
            if (turn := _turn.get()) and turn.model is model and time.monotonic() < turn.lapses_at:
                turn.lapses_at = -math.inf
            else:
                await self._turns.take(f"{provider}/{model.name}", model.per_second)
        return await self._refused.send(provider, send, request, on_text)

    async def wait_ahead(self, model: Model, since: float, patience: float) -> bool:
        """Take a turn for the next call in this context, if the model has a rate. False if none came in time."""
        if not model.per_second:
            return True
        with suppress(ModelFailure, StoreError, TimeoutError):  # the call will meet it again, and record it
            async with asyncio.timeout(patience):
                provider, _ = await self._reach(model)
            try:
                await self._turns.take(f"{provider}/{model.name}", model.per_second, since, patience)
            except TimeoutError:
                return False
            _turn.set(_Turn(model, time.monotonic() + max(1 / model.per_second, 1.0)))
        return True

    async def aclose(self) -> None:
        clients, self._clients = self._clients, {}
        for source, client in clients.items():
            if isinstance(source, tuple):  # a factory may hand out a client that others use too
                await client.close()
        await self._providers.aclose()

    async def _reach(self, model: Model) -> tuple[str, Send]:
        """The provider's name, and how to send it a request."""
        if not self._loaded:
            await self._load()
        from threadline.edges.models.exchange import Exchange

        try:
            if model.provider is not None:
                provider = await self._providers.of(model)
                return provider.name, partial(ask, provider)
            client = await self._client(model)
            return "openai", lambda request, on_text: Exchange(client, request, on_text, self._conversations).run()
        except ModelFailure as failed:
            fault = failed.fault
        except Exception as error:
            message = f'The client of model "{model.name}" could not be made: {explain(error)}'
            fault = failure("bad_client", message, "none").fault
        raise ModelFailure(scrubbed(fault, secrets_near(model)))

    async def _load(self) -> None:
        """The imports take about a second, in which the loop must go on sending heartbeats."""
        async with self._making:
            if not self._loaded:
                for module in ("threadline.edges.models.exchange", "genai_prices.data"):
                    await asyncio.to_thread(importlib.import_module, module)
                self._loaded = True

    async def _client(self, model: Model) -> "AsyncOpenAI":
        from openai import AsyncOpenAI

        if isinstance(model.client, AsyncOpenAI):
            return model.client
        url, key = (os.environ.get(name, "").strip() for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"))
        source = (url, key) if model.client is None else model.client
        if source not in self._clients:
            async with self._making:
                if source not in self._clients:
                    self._clients[source] = await (_default(url, key) if model.client is None else _own(model))
        return self._clients[source]


async def _default(url: str, key: str) -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    if not url and not key:
        raise failure(
            "no_api_key",
            "The worker has no model to call. Start it with OPENAI_API_KEY set, "
            "or with OPENAI_BASE_URL for another server.",
            "none",
        )
    if url and not url.startswith(("http://", "https://")):
        raise ValueError("OPENAI_BASE_URL must start with http:// or https://.")
    if not (key.isascii() and key.isprintable()):
        raise ValueError("OPENAI_API_KEY holds characters that a key can't have.")
    return await asyncio.to_thread(
        AsyncOpenAI, base_url=url or "https://api.openai.com/v1", api_key=key or "none", max_retries=0
    )


async def _own(model: Model) -> "AsyncOpenAI":
    from openai import AsyncOpenAI

    client = model.client() if callable(model.client) else model.client
    if inspect.isawaitable(client):
        client = await client
    if not isinstance(client, AsyncOpenAI):
        raise TypeError(
            f"`client` must be an openai.AsyncOpenAI or a function that makes one, not {type(client).__name__}."
        )
    return client
