"""Getting a result to its session when the attempt's activity has ended. The workflow may have closed by then."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from temporalio.client import Client
from temporalio.service import RPCError

from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.store.outages import report, when_available
from threadline.edges.temporal.checked_calls import CheckedCalls
from threadline.edges.temporal.connection import signal_with_start
from threadline.errors import DamagedJournal, NewerFormat, StoreError, WrongStore
from threadline.journal.entries import Finished

_PAUSE = 2.0  # seconds


@dataclass(frozen=True)
class LateResults:
    recorder: Recorder
    calls: CheckedCalls
    temporal: Client

    async def deliver(self, run: Run, request: m.StepRequest, trace_id: str, is_scheduled: bool, end: Finished) -> None:
        """It keeps trying for as long as the worker lives. is_scheduled: the workflow began the attempt."""
        while True:
            try:
                return await self._deliver(run, request, trace_id, end)
            except (RPCError, StoreError) as error:
                if isinstance(error, DamagedJournal) and not is_scheduled:
                    return None  # the store has gone back to before the attempt, and history never had it
                report(run.session, f"A late result can't be delivered yet: {error}")
                await asyncio.sleep(_PAUSE)

    async def _deliver(self, run: Run, request: m.StepRequest, trace_id: str, end: Finished) -> None:
        with suppress(NewerFormat, WrongStore):  # another worker will judge
            if not await self.calls.for_step(run, self.recorder.keep_late, end, request, trace_id):
                return
        text = await when_available(intake.late_signal, self.recorder.store, run.session, trace_id, end)
        start = m.Start(threadline=1, once=True)  # a run that stayed open would be in the way of `run_session`
        await signal_with_start(self.temporal, run.session, run.workflow_type, run.task_queue, m.LATE, text, start)
