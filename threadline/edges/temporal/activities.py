"""The activities: `advance`, and one for each kind of step.

A step's own activity records its result and decides what follows, which saves a round trip for each step and
keeps a result that was reached just before a kill. `advance` does the same for signals, timers and lost steps.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from threadline.edges import clock
from threadline.edges.steps import intake, messages as m, plans
from threadline.edges.steps.hosting.link import Link
from threadline.edges.steps.hosting.run import attach
from threadline.edges.steps.interrupts import Interrupts
from threadline.edges.steps.options import Options
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.steps.runner import Prepared, Runner
from threadline.edges.store.outages import report, when_available
from threadline.edges.temporal.adopting import await_child_activity
from threadline.edges.temporal.checked_calls import CheckedCalls
from threadline.edges.temporal.connection import payload
from threadline.edges.temporal.hand_back import HandBack
from threadline.edges.temporal.heartbeats import Beat, Heartbeats
from threadline.edges.temporal.late_results import LateResults
from threadline.edges.temporal.pollers import is_polled
from threadline.edges.temporal.targets import Targets
from threadline.errors import NewerFormat, StoreError, StoreUnavailable, WrongStore
from threadline.journal import entries as e
from threadline.journal.packing import LARGE_BYTES
from threadline.journal.values import dumps
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import Outcome

T = TypeVar("T")

_STORE_PATIENCE = 20.0  # seconds that an activity waits for the store before it leaves that to the workflow
_HANDS_BACK = (NewerFormat, WrongStore)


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
        self._calls = CheckedCalls(recorder, temporal, options)
        self._late = LateResults(recorder, self._calls, temporal)
        self._targets = Targets(temporal.data_converter)
        self._hand_back = HandBack(temporal, recorder.newer)
        self._heartbeats: Heartbeats | None = None
        self.interrupts = Interrupts(recorder.store, self._calls.unwanted)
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
        if self._heartbeats:
            await asyncio.to_thread(self._heartbeats.close)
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
            if isinstance(error, _HANDS_BACK):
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
        self._heartbeats = self._heartbeats or Heartbeats(self._temporal)
        try:
            return await self._heartbeats.keep(partial(self._step, _run(request.get("task_queue")), request))
        except asyncio.CancelledError:
            if cause := activity.cancellation_details():
                self._cut_short |= cause.worker_shutdown
                raise
            return {}  # the journal has ended the attempt, or the server has

    async def prepare_call(self, request: m.StepRequest) -> m.StepResult:
        """For a tool that the workflow schedules itself. It passes the same checks as any attempt."""
        begun = await self._begin(_run(), request)
        if not isinstance(begun, Prepared):
            if "call" in begun and (queue := begun["call"].get("activity_queue")):
                with suppress(RPCError):
                    begun["call"]["unserved"] = not await is_polled(self._temporal, queue, "activity")
            return begun
        outcome = await self._runner.run(begun, lambda end: asyncio.sleep(0))  # it has its end, and nothing runs
        assert outcome is not None
        return {"fact": intake.outcome_fact(outcome)}

    async def _begin(self, run: Run, request: m.StepRequest) -> Prepared | m.StepResult:
        try:
            begun: Prepared | m.StepResult | None
            begun = await self._patiently(run, self._recorder.begin, request, self._prepare)
            return begun or {}
        except StoreError as error:
            if isinstance(error, _HANDS_BACK):
                await self._hand_back.step(run, request["attempt"], error)
            return {"unstarted": True}

    def _prepare(self, code: Code, entry: e.Attempted) -> Prepared | m.StepResult:
        if entry.task_queue and code.state.is_called_off(code.state.steps[entry.step]):
            return {"unstarted": True}
        return self._targets.divert(code, self._runner.prepare(code, entry))

    async def _step(self, run: Run, request: m.StepRequest, beat: Beat) -> m.StepResult:
        if not isinstance(prepared := await self._begin(run, request), Prepared):
            return prepared
        beat.abandon = prepared.entry.idempotent
        on_late = partial(self._late.deliver, run, request, prepared.trace_id)
        mend = partial(self._calls.for_step, run, self._recorder.begin, request, lambda *_: True)
        assert self._heartbeats
        leave = partial(self._heartbeats.leave, beat)
        link = Link(self._recorder, run, request, prepared.trace_id, on_late, mend, leave, activity.is_worker_shutdown)
        prepared = attach(prepared, self._runner, link)
        with self.interrupts.allowed(run.session, request["attempt"], prepared.entry.idempotent):
            outcome = await self._runner.run(prepared, on_late)
        if outcome is None:
            return {"unstarted": True}
        result: m.StepResult = {}
        try:
            result = await self._finish(run, request, outcome, link)
        finally:
            if not result and isinstance(outcome.end, e.Finished):
                self._runner.see_through(on_late(outcome.end), prepared)
        return result

    async def _finish(self, run: Run, request: m.StepRequest, outcome: Outcome, link: Link) -> m.StepResult:
        """An outcome that this worker can't record goes to the workflow, which offers it until some worker can."""
        while True:
            try:
                plan = await self._patiently(run, self._recorder.finish, outcome, request, link.trace_id, link.missed)
                if plan is None or await self._may_follow(run, plan):
                    return {} if plan is None else {"plan": plan}
                return {"fact": await self._as_fact(run, outcome)}  # the next `advance` then gives the plan
            except StoreError as error:
                if isinstance(error, _HANDS_BACK) or _is_small(intake.outcome_fact(outcome)):
                    return {"fact": await self._as_fact(run, outcome)}

    async def _may_follow(self, run: Run, plan: m.Plan) -> bool:
        """The workflow of release 1.0 would run every attempt as a step on the session's own task queue."""
        elsewhere = any("task_queue" in attempt or "calls" in attempt for attempt in plan["attempts"])
        return not elsewhere or await when_available(self._recorder.newer.common_format, run.task_queue) > 1

    async def _as_fact(self, run: Run, outcome: Outcome) -> m.OutcomeFact:
        if _is_small(fact := intake.outcome_fact(outcome)):
            return fact
        return await when_available(intake.packed_outcome_fact, self._recorder.store, run.session, outcome)

    async def _patiently(self, run: Run, function: Callable[..., T], *args: Any) -> T | None:
        deadline = time.monotonic() + _STORE_PATIENCE
        while True:
            try:
                return await self._calls.for_step(run, function, *args)
            except _HANDS_BACK:
                raise
            except StoreError as error:
                report(run.session, error)
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.25)


def _is_small(fact: m.OutcomeFact) -> bool:
    return len(fact["text"].encode()) < LARGE_BYTES


def _run(task_queue: str | None = None) -> Run:
    """task_queue: the session's, where that may not be the activity's."""
    info = activity.info()
    session, run = info.workflow_id or "", info.workflow_run_id or ""
    other = None if task_queue in (None, info.task_queue) else info.task_queue
    return Run(session, run, info.workflow_type or "", task_queue or info.task_queue, info.namespace, other)
