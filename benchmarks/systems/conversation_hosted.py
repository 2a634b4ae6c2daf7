"""The LangGraph conversation hosted by threadline, with the journal in SQLite and every span exported."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.systems import Run, conversation
from threadline import Limits, host
from threadline.testing import worker


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    reader = host("reader", conversation.builder().compile(), config=conversation.CONFIG, limits=Limits(steps=10**6))
    async with worker(reader) as client:

        async def run(id: str, prompt: str) -> str | None:
            return (await client.session(id, reader).send(prompt)).reply

        yield run
