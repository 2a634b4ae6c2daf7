"""What `local` has in place of a server and a worker: it delivers signals, and fires timers in order."""

import asyncio
import contextvars
import math
import time
import uuid
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn

from threadline.api.plugin import Threadline, open_for_steps
from threadline.edges import clock
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.search import MemorySearch
from threadline.edges.models import Models
from threadline.edges.steps import messages as m
from threadline.edges.steps.alerting import Alerter
from threadline.edges.steps.calling import contain_exits
from threadline.edges.steps.deciding import Deciding
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.steps.runner import Runner
from threadline.edges.store import Head, Store
from threadline.edges.store.alerts import Row
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.presence import Presence
from threadline.edges.store.sql.in_memory import InMemory
from threadline.edges.store.states import States
from threadline.edges.temporal.lost_signals import Given
from threadline.errors import Refused, ThreadlineError, explain
from threadline.logic.spans import TraceOptions
from threadline.testing.serverless.clock import MovedClock
from threadline.testing.serverless.workflow import Host, Workflow

TASK_QUEUE = "local"

_NAMESPACE = "default"
_SLOW = 0.25  # real seconds, after which a step that still runs no longer delays another's retry
_GRACE = 1.0  # real seconds that running steps get at the end
_LATE_GRACE = 5.0  # and then those with effects, which can't be interrupted
_LEASE = 1e10  # no other worker could take an alert over, however far the clock moves
_BLOCKED = 10.0  # real seconds that a call from another thread waits for the test's event loop


class LocalServer:
    """A `Gateway`. A signal is in the journal by the time that `signal` returns, so no run ever holds one."""

    def __init__(self, plugin: Threadline, start: float) -> None:
        self.clock = MovedClock(start)
        self._db = InMemory(self.clock)
        self.store = store = Store(self._db, Cipher())
        self.search = MemorySearch(store.memory, Embedder.from_env())
        self._plugin, self._models = plugin, Models()
        options = replace(plugin.options, ordered=False, batching=False)
        self._presence = Presence(store, _NAMESPACE, TASK_QUEUE, plugin.programs, exporting=False)
        self._host = Host(
            Recorder(store, plugin.programs, lambda: None, options),
            Runner(store, self.search, TraceOptions(), options.max_threads, self._models),
            Deciding(options.rule_timeout),
            States(store),
            self._spawn,
            self._alert,
        )
        self._alerter = Alerter(store, TASK_QUEUE, plugin.on_failure, _LEASE) if plugin.on_failure else None
        self._alerts: set[asyncio.Task[None]] = set()  # among the tasks
        self._alert_retry = math.inf
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._workflows: dict[str, Workflow] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed, self._advancing = asyncio.Event(), asyncio.Lock()
        self._failure: ThreadlineError | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self.store.close)
            self._host.runner.deps = await open_for_steps(stack, self._plugin, self._models)
            self._context = contextvars.copy_context()  # as on a worker, steps see the variables that `deps` has set
            self._presence.offer()
            if self._alerter:
                self._alerter.alerts.begin("failures")
            contain_exits()
            stack.push_async_callback(self._stop, asyncio.create_task(self._skip_backoffs()))
            yield

    async def _stop(self, skipping: "asyncio.Task[None]") -> None:
        self._host.stopping = True
        skipping.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_GRACE)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([skipping, *self._tasks])
        await self._host.runner.close(_LATE_GRACE)
        self._changed.set()

    # The client's side

    async def namespace(self) -> str:
        return _NAMESPACE

    async def signal(self, session: str, head: Head, name: str, text: str, start: m.Start) -> None:
        async def deliver() -> None:
            self._check()
            if session not in self._workflows:
                run = Run(session, str(uuid.uuid4()), head.program, TASK_QUEUE, _NAMESPACE)
                self._workflows[session] = Workflow(self._host, run)
            await asyncio.wait([self._spawn(session, self._workflows[session].signal(name, text))])
            self._check()

        await self._on_own_loop(deliver())

    async def describe(self, session: str) -> None:
        """A wait that makes no progress asks this, and so hears of a failure."""
        self._check()

    async def given_to(self, session: str) -> Given:
        return Given(is_open=True, text="")

    async def reach(self, purpose: str) -> NoReturn:
        raise _needs_temporal(purpose)

    def reached(self) -> NoReturn:
        raise _needs_temporal("client.temporal")

    async def advance(self, seconds: float, timeout: float | None) -> None:
        await self._on_own_loop(self._advance(seconds, timeout))

    async def _on_own_loop(self, work: Coroutine[Any, Any, None]) -> None:
        """A web application's test client may call from a thread with a loop of its own."""
        if asyncio.get_running_loop() is self._loop:
            return await work
        try:
            self._check()
            if not self._loop.is_running():
                raise Refused(
                    "This threadline.testing.local was opened on another event loop, which isn't running. "
                    "Open it on the test's own: with pytest-asyncio, give the fixture and the test one `loop_scope`."
                )
            answer = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop)
            await asyncio.wait_for(asyncio.wrap_future(answer), _BLOCKED)
        except BaseException as error:
            work.close()
            if isinstance(error, TimeoutError):
                raise Refused(
                    "The event loop that threadline.testing.local runs on is blocked, so nothing was sent. "
                    "Use an async HTTP client, or make the blocking call with asyncio.to_thread."
                ) from None
            raise
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        if self._host.stopping:
            raise Refused("This threadline.testing.local has ended. Use the client inside its `async with`.")

    # Work

    def _spawn(self, session: str, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """As on a worker, steps see nothing of the context of whoever sent the signal."""

        def begin() -> "asyncio.Task[None]":
            with clock.going_by(self.clock):
                return asyncio.create_task(work)

        def end(task: "asyncio.Task[None]") -> None:
            self._tasks.remove(task)
            self._alerts.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._failure:
                # A server would try again for ever, and the test would hang.
                self._failure = ThreadlineError(f'Session "{session}" can\'t go on. {explain(error)}')
                self._failure.__cause__ = error
            self._changed.set()

        self._tasks.add(task := self._context.copy().run(begin))
        task.add_done_callback(end)
        return task

    def _alert(self) -> None:
        """Tell `on_failure` of what is due."""

        async def tell(alerter: Alerter, row: Row) -> None:
            await alerter.tell(row)
            self._alert_retry = alerter.alerts.next_due() or math.inf

        if alerter := self._alerter:
            while rows := alerter.alerts.claim(100, _LEASE):
                self._alerts.update(self._spawn(row.session, tell(alerter, row)) for row in rows)
            self._alert_retry = alerter.alerts.next_due() or math.inf

    async def _change(self, seconds: float | None = None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    # Time

    async def _advance(self, seconds: float, timeout: float | None) -> None:
        async with self._advancing:
            await self._rest(timeout)
            mark = self.clock.mark(seconds)
            while self._next_wake() <= self.clock.time_of(mark):
                self._fire_next()
                await self._rest(timeout)
            self._move_to(self.clock.time_of(mark))

    async def _rest(self, timeout: float | None) -> None:
        try:
            async with asyncio.timeout(timeout):
                self._check()
                while self._tasks or self._is_backing_off():
                    await self._change()
                    self._check()
        except TimeoutError:
            running = [
                f'{attempt.label} in session "{session}"'
                for session, workflow in self._workflows.items()
                for attempt in workflow.attempts.values()
            ]
            raise TimeoutError(
                f"The clock moves only while sessions rest, and after {timeout:g} real seconds this still runs: "
                f"{', '.join(running[:5]) or 'a decision'}. Let it end first, or give `advance` a longer timeout."
            ) from None

    async def _skip_backoffs(self) -> None:
        """A session doesn't rest in a backoff, so the test that waits for it couldn't move the clock itself."""
        while not self._failure:
            attempts = [attempt for workflow in self._workflows.values() for attempt in workflow.attempts.values()]
            deciding = len(self._tasks) > len(attempts) + len(self._alerts)
            patience = max((attempt.began + _SLOW - time.monotonic() for attempt in attempts), default=0)
            if deciding or not (self._is_overdue() or self._is_backing_off()):
                await self._change()
            elif patience > 0 and not self._is_overdue():
                await self._change(patience)
            else:
                self._fire_next()

    def _is_backing_off(self) -> bool:
        return any(workflow.backs_off for workflow in self._workflows.values())

    def _is_overdue(self) -> bool:
        return self._next_wake() <= self.clock.peek()

    def _next_wake(self) -> float:
        return min([self._alert_retry, *(workflow.wake or math.inf for workflow in self._workflows.values())])

    def _fire_next(self) -> None:
        if self._alert_retry == self._next_wake():
            self._move_to(self._alert_retry)
            return self._alert()
        session, workflow = min(self._workflows.items(), key=lambda item: item[1].wake or math.inf)
        self._move_to(workflow.wake or 0)
        self._spawn(session, workflow.advance())
        return None

    def _move_to(self, at: float) -> None:
        """With a sign of life, before any reader can take the worker for gone."""
        with self._db.turn:
            self.clock.move_to(at)
            self._presence.offer()


def _needs_temporal(what: str) -> Refused:
    return Refused(
        f"{what} needs a Temporal server, and threadline.testing.local has none. "
        "Test it with threadline.testing.Server and worker."
    )
