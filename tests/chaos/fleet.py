"""The worker processes, and which release each runs."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress

from tests.chaos.timeline import Life, Timeline
from threadline.errors import NoWorker
from threadline.testing import WorkerProcess


class Worker(WorkerProcess):
    life: Life

    def __init__(self, env: Mapping[str, str], timeline: Timeline) -> None:
        super().__init__("tests.chaos.app", env)
        self._timeline = timeline

    async def begin(self, release: int, skew: float = 0) -> None:
        while True:
            life = self.life = Life(f"worker-{len(self._timeline.lives)}", release, skew)
            self._timeline.lives[life.name] = life
            self.env |= {"CHAOS_WORKER": life.name, "CHAOS_RELEASE": str(release), "CHAOS_SKEW": str(skew)}
            try:
                await asyncio.to_thread(self.start)
            except NoWorker:
                if self._child and self._child.exit_code != -signal.SIGKILL:  # or it has sprung a trap already
                    raise
                life.end()
            else:
                life.ready = time.monotonic()
                return

    async def revive(self) -> None:
        """SIGKILL it if it lives, and start the same release, with a true clock."""
        self.life.end()
        self.kill()
        await self.begin(self.life.release)

    async def replace(self, release: int, skew: float = 0) -> None:
        """As a deploy does."""
        self.life.end()
        await asyncio.to_thread(self.stop)
        await self.begin(release, skew)

    def send(self, number: int) -> None:
        if self.running and self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Fleet(list[Worker]):
    """No worker is more than one release behind the newest."""

    newest = 0

    @property
    def behind(self) -> list[Worker]:
        return [worker for worker in self if worker.life.release < self.newest]

    def serving(self) -> int:
        """The newest release that has a worker ready."""
        ready = (worker.life for worker in self if worker.life.ready < time.monotonic())
        return max((life.release for life in ready), default=max(self.newest - 1, 0))
