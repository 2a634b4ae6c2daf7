"""The activities: `advance`, and one for each kind of step.

A step's own activity records its result and decides what follows, which saves a round trip for each step and
keeps a result that was reached just before a kill. `advance` does the same for signals, timers and lost steps.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Behind, Origins, Recorder, Run, require
from threadline.edges.steps.runner import Prepared, Runner
from threadline.edges.temporal import history
from threadline.edges.temporal.connection import payload
from threadline.edges.temporal.heartbeats import Beat, Heartbeats
from threadline.edges.temporal.restore import restore
from threadline.errors import (
    DamagedJournal,
    StoreError,
    StoreUnavailable,
)
from threadline.journal import ids
from threadline.journal.checkpoint import dump_entries
from threadline.journal.packing import LARGE_BYTES
from threadline.journal.values import dumps
from threadline.logic.engine.draft import Code

T = TypeVar("T")
log = logging.getLogger("threadline")

_STORE_PATIENCE = 20.0  # seconds that an activity waits for the store before it leaves that to the workflow


class Activities:
    def __init__(self, recorder: Recorder, runner: Runner, temporal: Client, max_events: int) -> None:
        self._recorder, self._runner, self._temporal, self._max_events = recorder, runner, temporal, max_events
        self._threads = ThreadPoolExecutor(8, "threadline-store")
        self._heartbeats: Heartbeats | None = None

    def definitions(self) -> Sequence[Callable[..., Any]]:
        def named(name: str, method: Callable[[Any], Any]) -> Callable[..., Any]:
            async def run(request: Any) -> RawValue:
                return payload(await method(request))

            return activity.defn(name=name)(run)

        return [
            named(m.ADVANCE, self.advance),
            *(named(name, self.step) for name in m.STEP_ACTIVITIES),
        ]

    async def close(self) -> None:
        if self._heartbeats:
            await asyncio.to_thread(self._heartbeats.close)
        await self._runner.close()
        self._threads.shutdown(wait=False)

    async def advance(self, request: m.AdvanceRequest) -> str:
        run = _run()
        origins = await self._origins(run, request["facts"])
        try:
            # A run that no client started, as a calling workflow's is, may follow runs that the store has lost.
            if not request["seq"] and not await asyncio.to_thread(self._recorder.store.head, run.session):
                await self._restore(run)
            return await self._stored(run, self._recorder.advance, request, origins, self._max_events)
        except StoreError as error:
            raise ApplicationError(
                str(error), type=type(error).__name__, non_retryable=not isinstance(error, StoreUnavailable)
            ) from None

    async def _origins(self, run: Run, facts: Sequence[m.Fact]) -> Origins:
        """A signal from the Temporal CLI or UI has no stamp, and may have waited days for a worker."""
        if any(fact["type"] == "signal" and "number" in fact and '"at":' not in fact["text"] for fact in facts):
            with suppress(RPCError, TimeoutError):
                return await asyncio.wait_for(history.signal_origins(self._temporal, run.session, run.id), 2)
        return ()

    async def _stored(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        """Call the recorder, after restoring the store from history if it turns out to be behind."""
        loop = asyncio.get_running_loop()
        with suppress(Behind):
            return await loop.run_in_executor(self._threads, function, run, *args)
        await self._restore(run)
        try:
            return await loop.run_in_executor(self._threads, function, run, *args)
        except Behind as error:
            raise DamagedJournal(f"{error} History doesn't have it either. Restore the store from a backup.") from None

    async def _restore(self, run: Run) -> None:
        try:
            restored = await restore(self._recorder.store, self._temporal, run.session, run.task_queue)
        except RPCError as error:
            raise StoreUnavailable(f'Session "{run.session}" could not be restored from history: {error}') from None
        if restored:
            log.warning('The store was behind history. Restored %d checkpoints of "%s".', restored, run.session)

    async def step(self, request: m.StepRequest) -> str:
        """Returns a `StepResult`."""
        self._heartbeats = self._heartbeats or Heartbeats(self._temporal)
        return await self._heartbeats.keep(partial(self._step, _run(), request))

    async def _step(self, run: Run, request: m.StepRequest, beat: Beat) -> str:
        try:
            prepared = await self._patiently(run, self._prepare, request)
        except StoreError:
            return '{"unstarted":true}'
        if prepared is None:
            return "{}"
        beat.abandon = prepared.entry.idempotent
        outcome = await self._runner.run(prepared)
        while True:
            try:
                plan = await self._patiently(run, self._recorder.finish, outcome, request, prepared.trace_id)
            except StoreError:
                text = dumps(dump_entries([*outcome.before, outcome.end]))
                if len(text) < LARGE_BYTES:
                    return dumps({"fact": m.OutcomeFact(type="outcome", text=text)})
            else:
                return "{}" if plan is None else f'{{"plan":{plan}}}'

    async def _patiently(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        deadline = time.monotonic() + _STORE_PATIENCE
        while True:
            try:
                return await self._stored(run, function, *args)
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.25)

    def _prepare(self, run: Run, request: m.StepRequest) -> Prepared | None:
        """None if the attempt must not run: it has ended, or a reset handed it to this run from another."""
        with self._recorder.states.hold(run.session) as state:
            require(run, state, request["seq"])
            running = state.running(*ids.split_attempt_id(request["attempt"]))
            if running is None or running.run != run.id:
                return None
            return self._runner.prepare(Code(state, self._recorder.programs.get(state.program)), running.entry)


def _run() -> Run:
    info = activity.info()
    return Run(info.workflow_id or "", info.workflow_run_id or "", info.workflow_type or "", info.task_queue)
