"""A threadline map with `batch=True`, at the default `concurrency`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks import workload
from benchmarks.programs import batched_squares
from benchmarks.systems import Run
from threadline.testing import worker


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    async with worker(batched_squares) as client:

        async def run(id: str, prompt: str) -> str | None:
            numbers = workload.numbers(prompt)
            view = await client.session(id, batched_squares).start({"numbers": numbers})
            return workload.DONE if view.state["squares"] == [n * n for n in numbers] else None

        yield run
