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

from threadline.edges.steps import intake, messages as m, plans
from threadline.edges.steps.recorder import Behind, Recorder, Run
from threadline.edges.steps.runner import Runner
from threadline.edges.store.outages import when_available
from threadline.edges.temporal import history
from threadline.edges.temporal.connection import payload
from threadline.edges.temporal.hand_back import HandBack
from threadline.edges.temporal.heartbeats import Beat, Heartbeats
from threadline.edges.temporal.restore import restore
from threadline.errors import DamagedJournal, NewerFormat, StoreError, StoreUnavailable
from threadline.journal.packing import LARGE_BYTES
from threadline.journal.values import dumps
from threadline.logic.engine.facts import Outcome

T = TypeVar("T")
log = logging.getLogger("threadline")

_STORE_PATIENCE = 20.0  # seconds that an activity waits for the store before it leaves that to the workflow


class Activities:
    def __init__(self, recorder: Recorder, runner: Runner, temporal: Client, max_events: int) -> None:
        self._recorder, self._runner, self._temporal, self._max_events = recorder, runner, temporal, max_events
        self._threads = ThreadPoolExecutor(8, "threadline-store")
        self._hand_back = HandBack(temporal, recorder.newer)
        self._heartbeats: Heartbeats | None = None

    def definitions(self) -> Sequence[Callable[..., Any]]:
        def named(name: str, method: Callable[[Any], Any]) -> Callable[..., Any]:
            async def run(request: Any) -> RawValue:
                return payload(dumps(await method(request)))

            return activity.defn(name=name)(run)

        return [named(m.ADVANCE, self.advance), *(named(name, self.step) for name in m.STEP_ACTIVITIES)]

    async def close(self) -> None:
        self._hand_back.close()
        if self._heartbeats:
            await asyncio.to_thread(self._heartbeats.close)
        await self._runner.close()
        self._threads.shutdown(wait=False)

    async def advance(self, request: m.AdvanceRequest) -> m.Plan:
        """If this fails, the workflow keeps its facts, shows the cause, and offers them again."""
        run = _run()
        origins = await self._origins(run, request["facts"])
        try:
            # A run that no client started, as a calling workflow's is, may follow runs that the store has lost.
            if not request["seq"] and not await asyncio.to_thread(self._recorder.store.head, run.session):
                await self._restore(run)
            plan = await self._record(run, self._recorder.advance, request, origins)
        except StoreError as error:
            if self._recorder.is_foreign(request, run.workflow_type):
                return plans.foreign()  # a failure would go into its history, which its own worker couldn't replay
            if isinstance(error, NewerFormat):
                raise await self._hand_back.session(run, error) from None
            raise ApplicationError(
                str(error), type=type(error).__name__, non_retryable=not isinstance(error, StoreUnavailable)
            ) from None
        plan["most_events"] = self._max_events
        return plan

    async def step(self, request: m.StepRequest) -> m.StepResult:
        self._heartbeats = self._heartbeats or Heartbeats(self._temporal)
        return await self._heartbeats.keep(partial(self._step, _run(), request))

    async def _step(self, run: Run, request: m.StepRequest, beat: Beat) -> m.StepResult:
        try:
            prepared = await self._record_patiently(run, self._recorder.begin, request, self._runner.prepare)
        except StoreError as error:
            if isinstance(error, NewerFormat):
                await self._hand_back.step(run, request["attempt"], error)
            return {"unstarted": True}
        if prepared is None:
            return {}
        beat.abandon = prepared.entry.idempotent
        return await self._finish(run, request, await self._runner.run(prepared), prepared.trace_id)

    async def _finish(self, run: Run, request: m.StepRequest, outcome: Outcome, trace_id: str) -> m.StepResult:
        """An outcome that this worker can't record goes to the workflow, which offers it until some worker can."""
        while True:
            try:
                plan = await self._record_patiently(run, self._recorder.finish, outcome, request, trace_id)
                return {} if plan is None else {"plan": plan}
            except StoreError as error:
                if len((fact := intake.outcome_fact(outcome))["text"]) < LARGE_BYTES:
                    return {"fact": fact}
                if isinstance(error, NewerFormat):
                    pack = partial(intake.packed_outcome_fact, self._recorder.store, run.session, outcome)
                    return {"fact": await when_available(pack)}

    async def _origins(self, run: Run, facts: Sequence[m.Fact]) -> intake.Origins:
        if any(map(intake.needs_origin, facts)):
            with suppress(RPCError, TimeoutError):
                return await asyncio.wait_for(history.signal_origins(self._temporal, run.session, run.id), 2)
        return ()

    async def _record(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        """Call the recorder, after restoring the store from history if it turns out to be behind."""
        loop = asyncio.get_running_loop()
        with suppress(Behind):
            return await loop.run_in_executor(self._threads, function, run, *args)
        await self._restore(run)
        try:
            return await loop.run_in_executor(self._threads, function, run, *args)
        except Behind as error:
            raise DamagedJournal(
                f"{error} History doesn't have it either.", "Restore the store from a backup."
            ) from None

    async def _record_patiently(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        deadline = time.monotonic() + _STORE_PATIENCE
        while True:
            try:
                return await self._record(run, function, *args)
            except StoreError as error:
                if isinstance(error, NewerFormat) or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.25)

    async def _restore(self, run: Run) -> None:
        try:
            restored = await restore(self._recorder.store, self._temporal, run.session, run.task_queue)
        except RPCError as error:
            raise StoreUnavailable(f'Session "{run.session}" could not be restored from history: {error}') from None
        if restored:
            log.warning('The store was behind history. Restored %d checkpoints of "%s".', restored, run.session)


def _run() -> Run:
    info = activity.info()
    return Run(info.workflow_id or "", info.workflow_run_id or "", info.workflow_type or "", info.task_queue)
