"""Workers for tests: one in a process that can be killed, and one in the test's own process."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from threadline.api.app import READY
from threadline.edges import settings
from threadline.edges.devserver.processes import Child, Restartable
from threadline.errors import NoWorker
from threadline.logic.programs.program import Program

if TYPE_CHECKING:
    from threadline.api.client import Client


class WorkerProcess(Restartable):
    """`threadline worker APP` as a real process, to kill and start again. A `with` block starts and stops it.

    Args:
        app: The application, as the command takes it.
        env: Variables to lay over this process's environment.
        cwd: Its working directory.
    """

    def __init__(self, app: str | Path, env: Mapping[str, str] | None = None, cwd: str | Path | None = None) -> None:
        self.app = str(app)
        self.env = dict(env or {})
        self.cwd = None if cwd is None else Path(cwd)
        self._folder = tempfile.TemporaryDirectory(prefix="threadline-worker-", ignore_cleanup_errors=True)
        self._log = Path(self._folder.name) / "worker.log"
        self._log.touch()

    @property
    def log(self) -> str:
        """Everything that it has printed, over all its starts."""
        return self._log.read_text(errors="replace")

    def start(self, timeout: float = 120) -> Self:
        """Start a process, unless one runs, and return once it is ready for work.

        Args:
            timeout: How many seconds it may take.

        Raises:
            NoWorker: It didn't start. The message has what it printed.
        """
        if self.running:
            return self
        command = [sys.executable, "-m", "threadline", "worker", self.app]
        env = {**os.environ, "PYTHONUNBUFFERED": "1", **self.env}
        child = self._child = Child(command, self._log, env, self.cwd)
        if not child.wait_until(lambda: READY in child.output, timeout):
            raise NoWorker(f"The worker for {self.app} did not start. It printed:\n{child.output}")
        return self

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


@asynccontextmanager
async def worker(*programs: Program, **worker_options: Any) -> AsyncIterator["Client"]:
    """Run the programs on a worker in this process, and yield a client. It needs a Temporal server.

    Args:
        *programs: The programs to run.
        **worker_options: `deps`, `on_failure` and `redact` go to `Threadline`, and the rest to Temporal's `Worker`.
    """
    from temporalio.worker import Worker

    from threadline.api.client import connect
    from threadline.api.plugin import Threadline, until_running

    queue = worker_options.pop("task_queue", None) or settings.task_queue()
    own = {name: worker_options.pop(name, None) for name in ("deps", "on_failure", "redact")}
    plugins = [Threadline(*programs, **own, rollback_after=0), *worker_options.pop("plugins", ())]
    client = await connect(task_queue=queue)
    async with Worker(client.temporal, task_queue=queue, plugins=plugins, **worker_options) as running:
        await until_running(running)
        yield client
