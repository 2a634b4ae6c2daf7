"""`Models`: a worker's clients, and the one way to call a model."""

import asyncio
import importlib
import inspect
import os
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from threadline.edges.models.faults import ModelFailure, failure, scrubbed
from threadline.edges.models.wire import Request
from threadline.errors import explain
from threadline.journal.records import Reply
from threadline.logic.programs.options import Model

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class Models:
    """One for each worker. It closes the clients that it made, and leaves the application's own open."""

    def __init__(self) -> None:
        self._clients: dict[Hashable, AsyncOpenAI] = {}
        self._making = asyncio.Lock()
        self._loaded = False

    async def call(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """One attempt, never retried here. `on_text` gets the reply's text as it arrives."""
        if not self._loaded:
            await self._load()
        from threadline.edges.models.exchange import Exchange

        try:
            client = await self._client(request.model)
        except ModelFailure:
            raise
        except Exception as error:
            message = f'The client of model "{request.model.name}" could not be made: {explain(error)}'
            fault = failure("bad_client", message, "none").fault
            raise ModelFailure(scrubbed(fault, [os.environ.get("OPENAI_API_KEY", "")])) from None
        return await Exchange(client, request, on_text).run()

    async def aclose(self) -> None:
        clients, self._clients = self._clients, {}
        for source, client in clients.items():
            if isinstance(source, tuple):  # a factory may hand out a client that others use too
                await client.close()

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
