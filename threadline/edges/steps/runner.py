"""Running one attempt at a step, from the state that plans it to the outcome that is recorded."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from opentelemetry import trace

from threadline.credentials import masked
from threadline.edges import clock
from threadline.edges.memory.in_step import AttemptMemory
from threadline.edges.memory.search import MemorySearch
from threadline.edges.models import Models
from threadline.edges.steps import calling, jobs, plans
from threadline.edges.steps.deps import NO_DEPS
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.notebook import Announce
from threadline.edges.steps.services import AttemptServices
from threadline.edges.store import Store
from threadline.edges.store.scratch import LATE_RESULT
from threadline.journal import entries as e, ids
from threadline.journal.records import AskDecision, Failure, Fault
from threadline.journal.values import revive
from threadline.logic.attempt import AttemptLog
from threadline.logic.engine import approvals, late, lost_values
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.context import Context
from threadline.logic.programs.options import Model
from threadline.logic.spans import TraceOptions

log = logging.getLogger("threadline")

_THREAD_WAIT = 60.0  # seconds, after which the attempt goes back to the task queue
_TURN_WAIT = 20.0  # likewise, for a turn at a model with a rate. A stopping worker gives its steps longer.
_UNWINDING = 50.0  # seconds that an async function gets to clean up after its time limit
_LAST_UNWINDING = 2.0  # likewise, when the worker stops

OnLate = Callable[[e.Finished], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Prepared:
    """All that an attempt needs from the session's state, so that it can run outside the session's lock."""

    entry: e.Attempted
    label: str
    log: AttemptLog
    job: jobs.Job | jobs.Result  # or its end, where nothing is to run
    trace_id: str
    key: str  # for idempotency
    turn: int
    context: dict[str, Any]
    decisions: tuple[AskDecision, ...] = ()
    failure: Failure | None = None
    blocks: bool = False  # its function needs a thread
    has_effects: bool = False  # or calls inside it may have, so a worker that stops waits for its result
    turn_at: tuple[Model, float] | None = None  # its model, and when it was planned, which is its place in the line
    announce: Announce | None = None  # for its `ctx.once` calls


class Runner:
    """One for each worker. It holds what attempts share: threads, the models' clients and the memory's indexes."""

    def __init__(
        self, store: Store, search: MemorySearch, tracing: TraceOptions, max_threads: int, models: Models
    ) -> None:
        self._store, self._search, self._tracing = store, search, tracing
        self._models = models
        self.deps: Any = NO_DEPS  # until the worker has opened them
        self._max_threads, self._threads = max_threads, asyncio.Semaphore(max_threads)
        self._overdue: dict[asyncio.Task[None], bool] = {}  # attempts that were given up, with whether each has effects

    async def close(self, patience: float) -> None:
        """`patience` is how many seconds to wait for the late results of steps that have effects."""
        if effects := [task for task, has_effects in self._overdue.items() if has_effects]:
            await asyncio.wait(effects, timeout=patience)
        if self._overdue:  # they have been interrupted, and their clean-up may use `ctx.deps`
            await asyncio.wait(self._overdue, timeout=_LAST_UNWINDING)
        for task in self._overdue:
            task.cancel()
        await self._models.aclose()
        self._search.close()

    def prepare(self, code: Code, entry: e.Attempted) -> Prepared:
        """Call this while holding the state. It may read the store, and so block."""
        state, step = code.state, code.state.steps[entry.step]
        notes = self._store.scratch.notes(state.session, entry.step) if entry.attempt > 1 else {}
        attempt = AttemptLog(state.session, entry.step, entry.attempt, notes, dict(step.calls))
        job: jobs.Job | jobs.Result
        if isinstance(earlier := notes.get(LATE_RESULT), e.Finished) and late.is_usable(state, earlier):
            job = {name: item for name, item in earlier if name not in ("type", *e.Ended.model_fields)}
            attempt.entries += filter(None, [late.entry_for(state, earlier, settles=True)])
        else:
            try:
                lost_values.check(state)
                job = {"fault": approvals.UNAPPROVED} if approvals.is_missing(code, step) else jobs.prepare(code, step)
            except Stop as stop:
                job = {"fault": Fault(type="definition_changed", message=str(stop), remedy="deploy")}
        is_ours = callable(job) and not step.traits.inline  # a hosted framework has its own clients and threads
        waits = step.running if is_ours and step.traits.calls_model else None
        return Prepared(
            entry=entry,
            label=plans.label(step),
            log=attempt,
            job=job,
            trace_id=state.trace_id,
            key=step.key(state.trace_id),
            turn=state.turns,
            context=revive(state.values.get("context", {})) if state.kind == "agent" else {},
            decisions=tuple(state.decisions_for(step)),
            failure=state.frame(step.frame).failures.get(step.name),
            blocks=is_ours and step.traits.runs_function and calling.blocks(code.declaration(step).function),
            has_effects=step.traits.hosts or not entry.idempotent,
            turn_at=(code.model(step), waits.since.timestamp()) if waits else None,
        )

    async def run(self, prepared: Prepared, on_late: OnLate) -> Outcome | None:
        """None if no thread came free, or no turn at the model, so that nothing ran.

        If the attempt times out or is cancelled, and its function returns all the same, `on_late` gets the result.
        """
        if prepared.blocks and not await self._take_thread(prepared):
            return None
        if prepared.turn_at and not await self._models.wait_ahead(*prepared.turn_at, _TURN_WAIT):
            return None
        started = clock.now()
        work = asyncio.create_task(self.work(prepared, started))
        if prepared.blocks:
            work.add_done_callback(lambda _: self._threads.release())
        try:
            in_time, _ = await asyncio.wait([work], timeout=prepared.entry.timeout)
            if not in_time and not prepared.blocks:
                work.cancel(calling.GIVEN_UP)
                await asyncio.wait([work], timeout=_UNWINDING)
        except asyncio.CancelledError:
            self._give_up(work, prepared, on_late)
            raise
        if not work.done():
            self._give_up(work, prepared, on_late)
        end = work.result() if work.done() and not work.cancelled() else None
        if not in_time and not isinstance(end, e.Finished):
            end = timed_out(prepared, started)
        end = end or _ended(prepared, started, {"fault": fault_of(asyncio.CancelledError())})
        return Outcome(end, tuple(prepared.log.entries))

    async def _take_thread(self, prepared: Prepared) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_THREAD_WAIT):
                return await self._threads.acquire()
        log.warning(
            'A step of session "%s" waits for a thread: all %d are in use (max_threads), %d of them past their time.',
            *(prepared.log.session, self._max_threads, len(self._overdue)),
        )
        return False

    def _give_up(self, work: "asyncio.Task[e.Finished | e.Faulted]", prepared: Prepared, on_late: OnLate) -> None:
        async def follow() -> None:
            if isinstance(end := await work, e.Finished):
                await on_late(end)

        if not work.cancelling():
            work.cancel(calling.GIVEN_UP)
        self.see_through(follow(), prepared)

    def see_through(self, delivery: Coroutine[Any, Any, None], prepared: Prepared) -> None:
        """Go on with an attempt whose activity has ended."""
        self._overdue[task := asyncio.create_task(delivery)] = prepared.has_effects
        task.add_done_callback(self._overdue.pop)

    async def work(self, prepared: Prepared, started: datetime) -> e.Finished | e.Faulted:
        if not callable(prepared.job):
            return _ended(prepared, started, prepared.job)
        attempt = prepared.log
        memory = AttemptMemory(self._store, self._search, attempt)
        services = AttemptServices(attempt, self._models, memory, self._store.scratch, self.deps, prepared.announce)
        context = Context(
            *(attempt.session, prepared.key, attempt.number, prepared.context, services),
            *(prepared.decisions, prepared.failure),
        )
        calling.IN_STEP.set(True)
        try:
            with self._current_span(prepared):
                return _ended(prepared, started, await services.run(prepared.job, context))
        except BaseException as error:  # a cancellation too: `run` knows whether that was its own
            return _ended(prepared, started, {"fault": fault_of(error)})

    def _current_span(self, prepared: Prepared) -> AbstractContextManager[object]:
        """So that spans from a tool's own libraries nest under the span that the journal will give it."""
        span = trace.SpanContext(
            trace_id=int(self._tracing.trace_id(prepared.trace_id, prepared.turn), 16),
            span_id=int(ids.attempt_span_id(prepared.trace_id, prepared.entry.step, prepared.entry.attempt), 16),
            is_remote=True,
            trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
        )
        return trace.use_span(trace.NonRecordingSpan(span), record_exception=False, set_status_on_exception=False)


def timed_out(prepared: Prepared, started: datetime) -> e.Finished | e.Faulted:
    fault = Fault(type="timeout", message=f"It took longer than {prepared.entry.timeout:g} seconds.")
    return _ended(prepared, started, {"fault": fault})


def not_begun(prepared: Prepared) -> Outcome:
    """For an attempt that `run` gave back. Its step goes to another activity."""
    fault = Fault(type="worker_lost", message="No thread came free for it, or no turn at its model.")
    return Outcome(_ended(prepared, clock.now(), {"fault": fault}), never_began=True)


def _ended(prepared: Prepared, started: datetime, result: jobs.Result) -> e.Finished | e.Faulted:
    if result.get("error"):  # a ToolError, which often quotes the exception that it was made from
        result = result | {"value": masked(result["value"])}
    end = e.Faulted if "fault" in result else e.Finished
    entry = prepared.entry
    return end(step=entry.step, attempt=entry.attempt, started_at=started, ended_at=max(clock.now(), started), **result)
