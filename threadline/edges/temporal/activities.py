"""The activities: `advance`, one for each kind of step, and one for a batch of steps.

A step's own activity records its result and decides what follows, which saves a round trip for each step and
keeps a result that was reached just before a kill. `advance` does the same for signals, timers and lost steps.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from threadline.edges import clock
from threadline.edges.steps import intake, messages as m, plans
from threadline.edges.steps.options import Options
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.steps.runner import Runner
from threadline.edges.store.outages import report
from threadline.edges.temporal.adopting import await_child_activity
from threadline.edges.temporal.connection import payload
from threadline.edges.temporal.pollers import is_polled
from threadline.edges.temporal.step_activity import StepActivity
from threadline.edges.temporal.steps import HANDS_BACK, Steps
from threadline.errors import StoreError, StoreUnavailable
from threadline.journal.values import dumps


class Activities:
    def __init__(
        self,
        recorder: Recorder,
        runner: Runner,
        temporal: Client,
        options: Options,
        on_held_up: Callable[[Exception], None],
    ) -> None:
        self._on_held_up = on_held_up
        self._recorder, self._runner, self._temporal = recorder, runner, temporal
        self._steps = steps = Steps(recorder, runner, temporal, options)
        self._calls, self._targets, self._hand_back = steps.calls, steps.targets, steps.hand_back
        self.interrupts = steps.interrupts
        self._cut_short = False  # a step outlasted the time that the worker had to stop in

    def definitions(self) -> Sequence[Callable[..., Any]]:
        def named(name: str, method: Callable[[Any], Any]) -> Callable[..., Any]:
            async def run(request: Any) -> RawValue:
                return payload(dumps(await method(request)))

            return activity.defn(name=name)(run)

        steps = [named(name, self.step) for name in m.STEP_ACTIVITIES]
        calls = [named(m.PREPARE_CALL, self.prepare_call), await_child_activity(self._temporal)]
        return [named(m.ADVANCE, self.advance), *steps, *calls]

    async def close(self, patience: float) -> None:
        """`patience` is how many seconds to wait for late results."""
        self._hand_back.close()
        await asyncio.to_thread(self._steps.heartbeats.close)
        await self._runner.close(0 if self._cut_short else patience)

    async def advance(self, request: m.AdvanceRequest) -> m.Plan:
        """If this fails, the workflow keeps its facts, shows the cause, and offers them again."""
        run = _run()
        if request["result"] and self._recorder.is_foreign(request, run.workflow_type):
            return plans.foreign()  # its input is for another worker, even if a session has its id
        clock.observe(request["now"])
        if any("returned" in fact for fact in request["facts"]):
            request["facts"] = await asyncio.to_thread(list, map(self._targets.as_outcome, request["facts"]))
        try:
            return await self._calls.advance(run, request)
        except StoreError as error:
            if self._recorder.is_foreign(request, run.workflow_type):
                return plans.foreign()  # a failure would go into its history, which its own worker couldn't replay
            details = [m.LISTED] if self._recorder.lists else []
            if isinstance(error, HANDS_BACK):
                handed = await self._hand_back.session(run, error, *details)
                if handed.type != m.HANDED_BACK:  # no other worker is up to take it
                    self._on_held_up(error)
                raise handed from None
            report(run.session, error)
            self._on_held_up(error)
            raise ApplicationError(
                str(error),
                *details,
                type=type(error).__name__,
                non_retryable=not isinstance(error, StoreUnavailable),
                category=ApplicationErrorCategory.BENIGN,  # or the SDK would log a traceback each time
            ) from None

    async def step(self, request: m.StepRequest) -> m.StepResult:
        clock.observe(activity.info().started_time.timestamp())
        try:
            run = _run(request.get("task_queue"))
            return await self._steps.heartbeats.keep(StepActivity(self._steps, run, request).run)
        except asyncio.CancelledError:
            if activity.cancellation_details():
                raise
            return {}  # the journal has ended the attempt, or the server has
        finally:
            if cause := activity.cancellation_details():
                self._cut_short |= cause.worker_shutdown

    async def prepare_call(self, request: m.StepRequest) -> m.StepResult:
        """For a tool that the workflow schedules itself. It passes the same checks as any attempt."""
        begun = await self._steps.begin(_run(), request)
        if not isinstance(begun, list):
            if "call" in begun and (queue := begun["call"].get("activity_queue")):
                with suppress(RPCError):
                    begun["call"]["unserved"] = not await is_polled(self._temporal, queue, "activity")
            return begun
        outcome = await self._runner.run(begun[0], lambda end: asyncio.sleep(0))  # it has its end, and nothing runs
        assert outcome is not None
        return {"fact": intake.outcome_fact(outcome)}


def _run(task_queue: str | None = None) -> Run:
    """task_queue: the session's, where that may not be the activity's."""
    info = activity.info()
    session, run = info.workflow_id or "", info.workflow_run_id or ""
    other = None if task_queue in (None, info.task_queue) else info.task_queue
    return Run(session, run, info.workflow_type or "", task_queue or info.task_queue, info.namespace, other)
