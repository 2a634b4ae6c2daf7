"""What a worker's step activities share, and how each begins."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from temporalio.client import Client

from threadline.edges.steps import messages as m
from threadline.edges.steps.interrupts import Interrupts
from threadline.edges.steps.options import Options
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.steps.runner import Prepared, Runner
from threadline.edges.store.outages import report
from threadline.edges.temporal.checked_calls import CheckedCalls
from threadline.edges.temporal.hand_back import HandBack
from threadline.edges.temporal.heartbeats import Heartbeats
from threadline.edges.temporal.late_results import LateResults
from threadline.edges.temporal.targets import Targets
from threadline.errors import NewerFormat, StoreError, WrongStore
from threadline.journal import entries as e
from threadline.logic.engine.draft import Code

T = TypeVar("T")

HANDS_BACK = (NewerFormat, WrongStore)

_STORE_PATIENCE = 20.0  # seconds that an activity waits for the store before it leaves that to the workflow


class Steps:
    def __init__(self, recorder: Recorder, runner: Runner, temporal: Client, options: Options) -> None:
        self.recorder, self.runner, self.temporal = recorder, runner, temporal
        self.calls = CheckedCalls(recorder, temporal, options)
        self.late = LateResults(recorder, self.calls, temporal)
        self.targets = Targets(temporal.data_converter)
        self.hand_back = HandBack(temporal, recorder.newer)
        self.heartbeats = Heartbeats(temporal)
        self.interrupts = Interrupts(recorder.store, self.calls.unwanted)

    async def begin(self, run: Run, request: m.StepRequest) -> list[Prepared] | m.StepResult:
        """An activity's attempts, or its result where it has none to run."""
        try:
            found: Mapping[str, Prepared | m.StepResult | None]
            found = await self.patiently(run, self.recorder.begin, request, self.prepare) or {}
        except StoreError as error:
            if isinstance(error, HANDS_BACK):
                await self.hand_back.step(run, request["attempt"], error)
            return {"unstarted": True}
        if (first := found.get(request["attempt"])) is not None and not isinstance(first, Prepared):
            return first
        return [item for item in found.values() if isinstance(item, Prepared)] or m.StepResult()

    def prepare(self, code: Code, entry: e.Attempted) -> Prepared | m.StepResult:
        if entry.task_queue and code.state.is_called_off(code.state.steps[entry.step]):
            return {"unstarted": True}
        return self.targets.divert(code, self.runner.prepare(code, entry))

    async def patiently(
        self, run: Run, function: Callable[..., T], *args: Any, final: tuple[type[StoreError], ...] = ()
    ) -> T | None:
        """Call the recorder, and wait out an error that isn't `final`. None if the session has been deleted."""
        deadline = time.monotonic() + _STORE_PATIENCE
        while True:
            try:
                return await self.calls.for_step(run, function, *args)
            except StoreError as error:
                if isinstance(error, HANDS_BACK + final):
                    raise
                report(run.session, error)
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.25)
