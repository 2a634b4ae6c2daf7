"""Getting a result to its session when the attempt's activity has ended. The workflow may have closed by then."""

import asyncio
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.store.outages import report, when_available
from threadline.edges.temporal.connection import signal_with_start
from threadline.errors import NewerFormat, StoreError
from threadline.journal.entries import Finished

_PAUSE = 2.0  # seconds


async def deliver_late(recorder: Recorder, temporal: Client, run: Run, trace_id: str, end: Finished) -> None:
    """It keeps trying for as long as the worker lives."""
    store, wanted = recorder.store, True
    while True:
        try:
            with suppress(NewerFormat):  # a newer worker will judge
                wanted = await when_available(recorder.keep_late, run, end, trace_id)
            if wanted:
                text = await when_available(intake.late_signal, store, run.session, trace_id, end)
                await signal_with_start(temporal, run.session, run.workflow_type, run.task_queue, m.LATE, text)
            return
        except (RPCError, StoreError) as error:
            report(run.session, f"A late result can't be delivered yet: {error}")
            await asyncio.sleep(_PAUSE)
