"""One call of a hosted framework's, from asking the journal about it to the result that the framework is given."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from threadline.edges import clock
from threadline.edges.steps import calling, jobs
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.hosting import raised
from threadline.edges.steps.hosting.keys import Within
from threadline.edges.steps.hosting.link import Detached, Link
from threadline.edges.steps.hosting.order import Place
from threadline.edges.steps.runner import Prepared, Runner, timed_out
from threadline.edges.steps.services import AttemptServices
from threadline.errors import DefinitionError
from threadline.journal import entries as e
from threadline.journal.ids import attempt_id
from threadline.journal.records import Fault
from threadline.journal.values import clean
from threadline.logic.engine import hosted, steps
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import CallEnded, Outcome, Reached
from threadline.logic.hosting import PAUSED
from threadline.logic.programs.adapter import NotRun, Paused
from threadline.logic.programs.context import Context
from threadline.logic.step import Step

_RETRY_HERE = 10.0  # seconds. For a longer wait the step pauses, and needs no worker.
_UNWINDING = 2.0  # seconds that a call gets to end after its time limit
_LAST_CALLS = 5.0  # seconds for which calls still begin on a worker that is stopping
_LOOK_EVERY = 0.005  # seconds. Calls may be on any event loop, so they can't be awaited.

# The attempt that the running code is part of, with its services.
CURRENT: ContextVar[tuple[Within, AttemptServices]] = ContextVar("threadline.hosted_call")


@dataclass(frozen=True)
class Work:
    """How to make a call."""

    invoke: Callable[[Step, AttemptServices], Awaitable[jobs.Result]]
    refusals: tuple[type[Exception], ...] = ()
    pauses: tuple[type[BaseException], ...] = ()
    has_rules: bool = False  # then not even an ask inside it is taken as leave to run it again
    place: Place | None = None


@dataclass
class _Try:
    """A call, as the journal had it when it was asked. Its steps are copies."""

    call: Step | None = None  # None if a limit keeps it from being planned
    due: Step | None = None  # it, or a read that has to run again before it
    attempt: Prepared | None = None  # if that was to run
    is_cleared: bool = False  # it has the approval that it needs, if any
    error: BaseException | None = None  # what that raised


class Calls:
    def __init__(self, link: Link, runner: Runner) -> None:
        self._link, self._runner = link, runner
        self._tries: dict[str, asyncio.Task[_Try]] = {}  # by key
        self._running: dict[asyncio.Task[Any], bool] = {}  # with whether it is idempotent
        self._stopping_since: float | None = None
        self._is_over = False
        self.has_paused = False
        self.waits: list[str] = []
        self.raised: list[tuple[BaseException, str]] = []  # into the framework, each with its call's step

    async def make(self, reached: Reached, work: Work | None = None) -> Step:
        """The call once it has a result, or with no work, once it is approved. Raises Paused, or its exception."""
        error, waited_for = None, None
        is_inner = bool(CURRENT.get()[0].key)  # a pause would end the tool around it, so none is made by choice
        while True:
            if not is_inner and (self._is_over or self._is_stopping()):
                raise self.pause()
            while reached.call.key in self._tries:  # for a caller that was cancelled
                await asyncio.sleep(_LOOK_EVERY)
            self._tries[reached.call.key] = task = asyncio.create_task(self._try(reached, work))
            task.add_done_callback(lambda _: self._tries.pop(reached.call.key))
            if work and work.place:
                task.add_done_callback(work.place.leave)
            tried = await asyncio.shield(task)  # an attempt ends in the journal, whatever becomes of its caller
            call, due = tried.call, tried.due
            if call is None or due is None:
                raise self.pause()
            if tried.attempt:
                error = tried.error if due.id == call.id else None
                if error and (not isinstance(error, Exception) or (work and isinstance(error, work.pauses))):
                    raise error
            elif call.raised and (call.fault or _has_got_past(call)):
                self.raised.append((error := error or raised.again(call.raised), call.id))
                raise error
            elif call.result or (work is None and tried.is_cleared):
                return call
            elif (at := due.retry_at) and at != waited_for and _is_worth_waiting(at, is_inner):
                await asyncio.sleep(((waited_for := at) - clock.now()).total_seconds() + 0.01)
            else:
                raise self.pause(call)

    def pause(self, call: Step | None = None) -> Paused:
        within = CURRENT.get()[0]
        self.has_paused = within.has_paused = True
        within.was_stopped |= not (call and call.ask)
        self.waits += [call.id] if call else []
        return Paused()

    async def end(self, interrupt: bool) -> None:
        """Wait for the calls that have begun. One with effects is never interrupted, so that its result is known."""
        self._is_over = True
        for task, idempotent in list(self._running.items()):
            if interrupt and idempotent:
                task.get_loop().call_soon_threadsafe(task.cancel, calling.GIVEN_UP)
        while any(not task.get_loop().is_closed() for task in list(self._tries.values())):
            await asyncio.sleep(_LOOK_EVERY)

    def _is_stopping(self) -> bool:
        if self._stopping_since is None and self._link.is_stopping():
            self._stopping_since = time.monotonic()
        return self._stopping_since is not None and time.monotonic() - self._stopping_since > _LAST_CALLS

    async def _try(self, reached: Reached, work: Work | None) -> _Try:
        end = None
        try:
            tried = await self._link.offer(reached, partial(self._look, reached))
            if not (tried.attempt and tried.due and work):
                return tried
            prepared, planned = tried.attempt, tried.due.planned
            assert planned.inline
            if callable(prepared.job):
                prepared = replace(prepared, job=partial(self._job, tried, work))
            if not prepared.entry.idempotent:
                await self._link.announce(planned, prepared.entry)
            end = await self._attempt(prepared)
            ended = CallEnded(planned.inline.key, Outcome(end, tuple(prepared.log.entries)))
            await self._link.offer(ended, lambda code: None)
        except Detached:
            if isinstance(end, e.Finished):
                await self._link.at_home(self._link.on_late(end))
            return _Try()
        return tried

    def _look(self, reached: Reached, code: Code) -> _Try:
        if (call := code.state.hosted_call(reached.call.key)) is None:
            return _Try()
        due = hosted.next_to_run(code.state, call) if not call.result else call
        attempt = self._runner.prepare(code, due.running.entry) if due.running and reached.runs else None
        is_cleared = bool(call.approved or call.attempts) or steps.ready(code.state, call)
        return _Try(replace(call), replace(due), attempt, is_cleared)

    async def _attempt(self, prepared: Prepared) -> e.Finished | e.Faulted:
        started = clock.now()
        self._running[task := asyncio.create_task(self._runner.work(prepared, started))] = prepared.entry.idempotent
        try:
            in_time, _ = await asyncio.wait([task], timeout=prepared.entry.timeout)
            if not in_time and prepared.entry.idempotent:  # a framework would drop the result of a tool's thread
                task.cancel(calling.GIVEN_UP)
                await asyncio.wait([task], timeout=_UNWINDING)
        finally:
            del self._running[task]
        if not task.done():
            self._link.home.call_soon_threadsafe(self._runner.see_through, self._deliver(task), prepared)
        end = task.result() if task.done() and not task.cancelled() else None
        return end if end and (in_time or isinstance(end, e.Finished)) else timed_out(prepared, started)

    async def _deliver(self, task: "asyncio.Task[e.Finished | e.Faulted]") -> None:
        """On the worker's loop, which needn't be the task's."""
        ended = asyncio.run_coroutine_threadsafe(asyncio.wait_for(task, None), task.get_loop())
        if isinstance(end := await asyncio.wrap_future(ended), e.Finished):
            await self._link.on_late(end)

    async def _job(self, tried: _Try, work: Work, context: Context, services: AttemptServices) -> jobs.Result:
        step = tried.due
        assert step
        assert step.planned.inline
        outer, within = CURRENT.get()[0], Within(attempt_id(step.id, step.attempts), step.planned.inline.key)
        CURRENT.set((within, services))
        result: jobs.Result = {}
        caught: tuple[type[BaseException], ...] = (Exception, Paused, BaseExceptionGroup, *work.pauses)
        try:
            if work.place:
                await work.place.take_turn()
            result = await work.invoke(step, services)
        except caught as error:
            tried.error = error
        if within.has_paused and not isinstance(tried.error, work.pauses):  # however the tool has taken it
            tried.error = Paused()
        if isinstance(tried.error, (Paused, *work.pauses)):
            outer.has_paused |= within.has_paused
            if step.idempotent or not (within.was_stopped or work.has_rules):
                return {"fault": Fault(type=PAUSED, message="It waits for a pause inside it.", began=False)}
            tried.error = None  # its caller waits for the ask that follows
            return {"fault": Fault(type="halted", message="It stopped at a pause inside it, and would start over.")}
        if isinstance(tried.error, NotRun):
            return {"fault": Fault(type="definition_changed", message=clean(str(tried.error)), remedy="deploy")}
        if isinstance(tried.error, DefinitionError) and not step.idempotent:
            # Its result can't be saved. A model that was told of an error would make the call again.
            return {"fault": fault_of(tried.error)}
        if isinstance(tried.error, Exception):
            is_refusal = isinstance(tried.error, work.refusals)
            may_pass = raised.is_passing(tried.error) if step.traits.prompts else not is_refusal
            return {"fault": raised.as_fault(tried.error, may_pass, is_refusal)}
        if tried.error:
            raise tried.error
        return result


def _is_worth_waiting(until: datetime, is_inner: bool) -> bool:
    seconds = (until - clock.now()).total_seconds()
    return seconds > 0 and (is_inner or seconds <= _RETRY_HERE)


def _has_got_past(call: Step) -> bool:
    return isinstance(call.result, e.Settled) and call.result.cause == "exhausted"
