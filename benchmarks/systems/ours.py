"""threadline with default settings: the journal in SQLite, and every span exported."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.programs import reader
from benchmarks.systems import Run
from threadline import Agent
from threadline.testing import worker


@asynccontextmanager
async def running(home: Path, program: Agent = reader) -> AsyncIterator[Run]:
    async with worker(program) as client:

        async def run(id: str, prompt: str) -> str | None:
            return (await client.session(id, program).send(prompt)).reply

        yield run
