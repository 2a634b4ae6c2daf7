"""A reply's text on its way to readers, while the model is still writing it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from threadline.edges.steps.services import AttemptServices
from threadline.errors import StoreError
from threadline.journal.ids import attempt_id

_FLUSH_SECONDS = 0.05


@asynccontextmanager
async def streaming(services: AttemptServices) -> AsyncIterator[Callable[[str], None]]:
    """Text goes to the store in batches, for readers in other processes, and never to history."""
    pending: list[str] = []
    ended = asyncio.Event()
    flusher: list[asyncio.Task[None]] = []

    async def flush() -> None:
        position, session = 0, services.attempt.session
        attempt = attempt_id(services.attempt.step, services.attempt.number)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _FLUSH_SECONDS)
            if ended.is_set():
                return  # readers get the rest from the journal
            if text := "".join(pending):
                count = len(pending)
                with suppress(StoreError):  # tried again with the next batch
                    if await asyncio.to_thread(services.scratch.add_delta, session, attempt, position, text) is False:
                        return
                    position += len(text)
                    del pending[:count]

    def on_text(text: str) -> None:
        pending.append(text)
        if not flusher:
            flusher.append(asyncio.create_task(flush()))

    try:
        yield on_text
    finally:
        ended.set()
        await asyncio.gather(*flusher)
