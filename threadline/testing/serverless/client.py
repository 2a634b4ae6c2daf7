"""`local`, and the client that it yields."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from threadline.api.client import Client
from threadline.api.connection import Connection
from threadline.api.plugin import Threadline
from threadline.edges import clock
from threadline.edges.memory.stored import StoredMemory
from threadline.edges.steps.deps import OpenDeps
from threadline.edges.steps.options import Options
from threadline.errors import DefinitionError, Refused
from threadline.logic.alerts import AlertHook
from threadline.logic.programs.options import Duration, seconds
from threadline.logic.programs.program import Program
from threadline.logic.spans import TraceOptions
from threadline.testing.serverless.server import TASK_QUEUE, LocalServer

T = TypeVar("T")


class LocalClient(Client):
    """A client whose sessions run in this process, by a clock that stands still until it is moved."""

    def __init__(self, _server: LocalServer) -> None:
        # `Client` would open what the environment names. No timeout, since the worker can't be missing.
        Connection.__init__(self, _server.store, _server, TASK_QUEUE, worker_timeout=None)
        self._local, self._search = _server, _server.search
        self.memory, self.tracing = _Memory(_server), TraceOptions()

    def close(self) -> None:
        """Nothing, so that the application under test may call it. The store lasts until `local` ends."""

    @property
    def now(self) -> datetime:
        """The time by the sessions' clock."""
        return datetime.fromtimestamp(self._local.clock.peek(), UTC)

    async def advance(self, by: Duration, *, timeout: float | None = 30.0) -> None:
        """Let every session come to rest, and move the clock. What falls due happens in order, and has rested too.

        Args:
            by: How far.
            timeout: How many real seconds to wait for each rest.

        Raises:
            TimeoutError: A session didn't rest in time. It names the steps that still run.
        """
        try:
            length = seconds("The time to advance by", by)
        except DefinitionError as error:
            raise Refused(f"{error} The clock goes only forward, and at most 95 years at a time.") from None
        await self._local.advance(length, timeout)


class _Memory(StoredMemory):
    def __init__(self, server: LocalServer) -> None:
        super().__init__(server.store, server.search)
        self._clock = server.clock

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        with clock.going_by(self._clock):
            return await super()._call(function, *args)


@asynccontextmanager
async def local(
    *programs: Program,
    deps: OpenDeps | None = None,
    now: datetime | None = None,
    max_threads: int = Options.max_threads,
    max_parallel_steps: int = Options.max_parallel,
    rule_timeout: Duration = Options.rule_timeout,
    on_failure: AlertHook | None = None,
) -> AsyncIterator[LocalClient]:
    """Run the programs with no server and a store in memory, and yield a client that can move their clock.

    Args:
        *programs: The programs to run.
        deps: As for `Threadline`.
        now: Where the clock starts, with a time zone. Default: the present.
        max_threads: As for `Threadline`.
        max_parallel_steps: As for `Threadline`.
        rule_timeout: As for `Threadline`.
        on_failure: As for `Threadline`.
    """
    if not programs:
        raise DefinitionError("local needs the agents and graphs to run, as in local(support).")
    if now is not None and not (isinstance(now, datetime) and now.utcoffset() is not None and 1970 < now.year < 2200):
        raise Refused(f"`now` must be a datetime with a time zone, between the years 1970 and 2200, not {now!r}.")
    plugin = Threadline(
        *programs,
        deps=deps,
        max_threads=max_threads,
        max_parallel_steps=max_parallel_steps,
        rule_timeout=rule_timeout,
        on_failure=on_failure,
    )
    server = LocalServer(plugin, now.timestamp() if now else time.time())
    started, ended = asyncio.Event(), asyncio.Event()

    async def serve() -> None:
        """In one task, as toolsets and deps may need: a fixture is opened in one and closed in another."""
        async with server.running():
            started.set()
            await ended.wait()

    serving = asyncio.create_task(serve())
    serving.add_done_callback(lambda _: started.set())
    try:
        await started.wait()
        if not serving.done():
            yield LocalClient(server)
    finally:
        ended.set()
        if not started.is_set():
            serving.cancel()
        await serving
