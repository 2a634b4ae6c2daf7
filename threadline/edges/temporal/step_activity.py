"""One activity: run its attempts, record how each ends, and in a batch, go on with the attempts that follow."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from temporalio import activity

from threadline.edges import clock
from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.batch import MAX_BYTES, RESULT_BYTES, Batch
from threadline.edges.steps.begun import Begun
from threadline.edges.steps.hosting.link import Link
from threadline.edges.steps.hosting.run import attach
from threadline.edges.steps.hosting.start import Start
from threadline.edges.steps.notebook import InHistory
from threadline.edges.steps.recorder import Run
from threadline.edges.steps.runner import OnLate, Prepared, not_begun
from threadline.edges.store.outages import when_available
from threadline.edges.temporal.catching_up import CatchingUp
from threadline.edges.temporal.heartbeats import Beat
from threadline.edges.temporal.steps import HANDS_BACK, Steps
from threadline.errors import DamagedJournal, StoreError, StoreUnavailable
from threadline.journal import entries as e
from threadline.journal.ids import attempt_id
from threadline.journal.packing import LARGE_BYTES
from threadline.journal.values import dumps
from threadline.logic.engine.facts import Outcome

_LAST_MOMENT = 0.02  # seconds for a batch to end in, before its workflow is sent a signal instead of a result
_MAX_ARGUMENTS = 2000  # characters of a call's that a heartbeat repeats


@dataclass(eq=False)
class _Attempt:
    id: str
    prepared: Prepared
    on_late: OnLate
    link: Link | None = None
    task: "asyncio.Task[None] | None" = None
    outcome: Outcome | None = None  # from its end until that is recorded, or is in the activity's result


class StepActivity:
    def __init__(self, steps: Steps, run: Run, request: m.StepRequest) -> None:
        self._steps, self._run = steps, run
        self._request = request  # with the last checkpoint that its attempts depend on
        self._batch = Batch(request["attempt"], request.get("hash"), _longest_attempt())
        context = contextvars.copy_context()  # a thread that a step has made has none
        self._is_stopping: Callable[[], bool] = lambda: context.copy().run(activity.is_worker_shutdown)
        self._catching_up = CatchingUp(steps.temporal, steps.recorder.store, run, self._is_stopping)
        self._attempts: dict[str, _Attempt] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._ended: list[_Attempt] = []  # with outcomes that are not recorded
        self._plan: m.Plan | None = None
        self._news_at = self._timer_at = math.inf  # when the workflow has to hear of that plan
        self._is_untaken = False

    async def run(self, beat: Beat) -> m.StepResult:
        if not isinstance(first := await self._steps.begin(self._run, self._request), list):
            return first
        self._begun, self._trace_id = Begun(partial(self._steps.heartbeats.leave, beat)), first[0].trace_id
        beat.abandon = first[0].entry.idempotent
        try:
            for prepared in first:
                self._start(prepared, is_scheduled=True)
            while self._running:
                await self._wait()
                await self._record()
            return await self._result()
        finally:
            await self._let_go()

    # Running

    def _start(self, prepared: Prepared, is_scheduled: bool) -> None:
        steps, run = self._steps, self._run
        id = attempt_id(prepared.entry.step, prepared.entry.attempt)
        request = self._request | {"attempt": id}
        in_history = None if is_scheduled else partial(self._until_in_history, request)
        prepared = replace(prepared, announce=partial(self._announce, prepared.entry, in_history))
        attempt = _Attempt(id, prepared, partial(steps.late.deliver, run, request, self._trace_id, is_scheduled))
        if isinstance(prepared.job, Start):
            attempt.link = Link(
                recorder=steps.recorder,
                run=run,
                request=request,
                trace_id=self._trace_id,
                on_late=attempt.on_late,
                mend=partial(steps.calls.for_step, run, steps.recorder.begin, self._request, lambda *_: None),
                begun=self._begun,
                is_stopping=self._is_stopping,
                batch=self._batch,
                in_history=in_history,
            )
            attempt.prepared = attach(prepared, steps.runner, attempt.link)
        self._attempts[attempt.id], attempt.task = attempt, asyncio.create_task(self._attempt(attempt))
        self._running.add(attempt.task)
        self._batch.ran.append(f"{prepared.label} ({attempt.id})")

    async def _attempt(self, attempt: _Attempt) -> None:
        prepared = attempt.prepared
        with self._steps.interrupts.allowed(self._run.session, attempt.id, prepared.entry.idempotent):
            attempt.outcome = await self._steps.runner.run(prepared, attempt.on_late)
        if attempt.outcome is None and not self._batch.is_shared:
            self._is_untaken = True
            return
        attempt.outcome = attempt.outcome or not_begun(prepared)
        self._ended.append(attempt)

    async def _announce(self, attempt: e.Attempted, in_history: InHistory | None, call: e.Called) -> None:
        """Once the server has given up on an attempt, it keeps no record of a call, so that is left to the retry.

        One that isn't idempotent makes the call all the same: a person is asked about it, and its result may yet come.
        """
        if in_history:
            await in_history()
        is_long = len(dumps(call.arguments)) > _MAX_ARGUMENTS
        is_kept = await self._begun.add(call.model_copy(update={"arguments": {}}) if is_long else call)
        if not is_kept and attempt.idempotent:
            raise StoreUnavailable("The activity of this attempt has ended.")

    async def _until_in_history(self, request: m.StepRequest) -> None:
        self._batch.reported(request["seq"])
        await self._catching_up.until(request["seq"], request["hash"])

    async def _wait(self) -> None:
        """Until some attempt has ended. The workflow can't wait for a slow one to be told what else it has to do."""
        while True:
            seconds = min(self._news_at, self._timer_at) - clock.seconds()
            done, self._running = await asyncio.wait(
                self._running, timeout=None if seconds == math.inf else seconds, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                if not task.cancelled():  # or the journal has ended it
                    task.result()
            if done:
                return
            self._batch.reported(self._request["seq"])
            if self._timer_at <= clock.seconds() + _LAST_MOMENT:
                self._timer_at = math.inf
            self._news_at = math.inf if await self._catching_up.ask() else clock.seconds() + 1

    async def _let_go(self) -> None:
        for task in self._running:
            task.cancel()
        try:
            if self._running:
                await asyncio.wait(self._running)
        finally:
            for attempt in self._attempts.values():
                self._deliver_late(attempt)

    def _deliver_late(self, attempt: _Attempt) -> None:
        outcome, attempt.outcome = attempt.outcome, None
        if outcome and isinstance(outcome.end, e.Finished):
            self._steps.runner.see_through(attempt.on_late(outcome.end), attempt.prepared)

    # Recording

    async def _record(self) -> None:
        """Outcomes that this worker can't record stay for the workflow, which offers them until some worker can."""
        while group := _fitting(self._ended):
            if self._batch.is_shared and self._is_stopping():
                self._batch.close()
            try:
                # History can't give the store what only this batch has written.
                final = (DamagedJournal,) if self._plan else ()
                found = await self._steps.patiently(self._run, self._commit, group, final=final)
            except StoreError as error:
                self._batch.close()
                facts = (intake.outcome_fact(attempt.outcome) for attempt in self._ended if attempt.outcome)
                may_leave = all(task.done() for task in self._running) and all(map(_is_small, facts))
                if may_leave or isinstance(error, (*HANDS_BACK, *final)):
                    return
                continue
            for attempt in group:
                self._deliver_late(attempt)
            del self._ended[: len(group)]
            self._go_on(found or {})

    def _commit(self, run: Run, group: list[_Attempt]) -> dict[str, Prepared | m.StepResult | None]:
        """Returns the attempts that the activity now has. It blocks, and may be called again after any part of it."""
        recorder, batch = self._steps.recorder, self._batch
        outcomes = [attempt.outcome for attempt in group if attempt.outcome]
        missed = [attempt.link.missed for attempt in group if attempt.link]
        if recorded := recorder.finish(run, outcomes, self._request, self._trace_id, batch, *missed):
            self._plan, now = recorded.plan, clock.seconds()
            self._request = self._request | {"seq": recorded.plan["seq"], "hash": recorded.plan["hash"]}
            self._timer_at = max(recorded.plan.get("wake", math.inf), now + _LAST_MOMENT)
            if recorded.is_news:
                batch.close()
                self._news_at = min(self._news_at, now + _LAST_MOMENT)
            # The workflow of release 1.0 would run every attempt as a step on the session's own task queue.
            elsewhere = any("task_queue" in attempt or "calls" in attempt for attempt in recorded.plan["attempts"])
            if elsewhere and not batch.is_shared and recorder.newer.common_format(run.task_queue) == 1:
                self._plan = None  # the next `advance` then gives it
            for attempt in group:
                if any(attempt.outcome is taken for taken in recorded.taken):
                    attempt.outcome = None
            if all(attempt["id"] != batch.id for attempt in recorded.plan["attempts"]):
                return {}
        return recorder.begin(run, self._request, self._steps.prepare, self._attempts) if batch.is_shared else {}

    def _go_on(self, found: dict[str, Prepared | m.StepResult | None]) -> None:
        for id, attempt in list(self._attempts.items()):
            if id not in found and attempt.task and not attempt.outcome:  # it is over, or the journal has ended it
                attempt.task.cancel()
                del self._attempts[id]
        for prepared in found.values():
            if isinstance(prepared, Prepared):
                self._start(prepared, is_scheduled=False)

    # The result

    async def _result(self) -> m.StepResult:
        if self._is_untaken:
            return {"unstarted": True}
        result: m.StepResult = {"ran": self._batch.ran} if self._batch.is_shared else {}
        if plan := self._plan:
            if len(written := self._batch.for_history(plan["seq"])) > 1:
                plan["checkpoints"], plan["threadline"] = [item.document() for item in written], m.VERSION
            result["plan"] = plan
        facts, size = list[m.OutcomeFact](), 0
        for attempt in self._ended:
            if attempt.outcome and size < RESULT_BYTES:  # any others are delivered late
                facts.append(await self._as_fact(attempt.outcome))
                attempt.outcome, size = None, size + len(facts[-1]["text"].encode())
        if facts and self._batch.is_shared:
            result["facts"] = [fact | {"batch": self._batch.id} for fact in facts]
        elif facts:
            result["fact"] = facts[0]
        return result

    async def _as_fact(self, outcome: Outcome) -> m.OutcomeFact:
        if _is_small(fact := intake.outcome_fact(outcome)):
            return fact
        return await when_available(intake.packed_outcome_fact, self._steps.recorder.store, self._run.session, outcome)


def _longest_attempt() -> float | None:
    """The time limit that the workflow gave a batch. None for another activity."""
    info = activity.info()
    if info.activity_type != m.activity_name(m.BATCH) or info.start_to_close_timeout is None:
        return None
    return info.start_to_close_timeout.total_seconds() - m.STORE_WAIT + 0.001  # it was rounded on its way


def _fitting(ended: list[_Attempt]) -> list[_Attempt]:
    """The first of them, few enough that history can hold their one checkpoint whole."""
    size = 0
    for count, attempt in enumerate(ended if len(ended) > 1 else ()):
        size += _size(attempt)
        if count and size > MAX_BYTES:
            return ended[:count]
    return ended.copy()


def _size(attempt: _Attempt) -> int:
    outcome = attempt.outcome
    entries = (*outcome.before, outcome.end) if outcome else ()
    return sum(len(entry.model_dump_json(exclude_defaults=True).encode()) for entry in entries)


def _is_small(fact: m.OutcomeFact) -> bool:
    return len(fact["text"].encode()) < LARGE_BYTES
