"""Everything that a fault can reach."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos import traps
from tests.chaos.fleet import Fleet, Worker
from tests.chaos.people import People
from tests.chaos.script import Script
from tests.chaos.stores import Operated
from tests.chaos.timeline import Timeline
from threadline.testing import Collector, Server


@dataclass
class World:
    folder: Path
    server: Server
    store: Operated
    collector: Collector
    script: Script
    people: People
    workers: Fleet
    timeline: Timeline
    taken: set[object] = field(default_factory=set)  # what a fault is busy with

    @asynccontextmanager
    async def take(self, thing: object) -> AsyncIterator[None]:
        while thing in self.taken:
            await asyncio.sleep(0.05)
        self.taken.add(thing)
        try:
            yield
        finally:
            self.taken.discard(thing)

    def caught(self, sprung: traps.Sprung | None) -> Worker | None:
        return next((worker for worker in self.workers if sprung and worker.pid == sprung.pid), None)

    async def move(self, worker: Worker, release: int) -> None:
        async with self.take(worker):
            await worker.replace(release)

    async def spring(self, name: str) -> traps.Sprung | None:
        """Set a trap, and wait a while for a worker to walk into it."""
        async with self.take(trap := traps.trap_file(self.folder, name)):
            trap.touch()
            await happens(lambda: not trap.exists(), 10)
            trap.unlink(missing_ok=True)
            return traps.sprung(trap)


async def happens(done: Callable[[], object], seconds: float = 30) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True
