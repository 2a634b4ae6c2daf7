"""The activities: `advance`, and one for each kind of step.

A step's own activity records its result and decides what follows, which saves a round trip for each step and
keeps a result that was reached just before a kill. `advance` does the same for signals, timers and lost steps.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from opentelemetry import trace
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from threadline.edges.models import ModelFailure, Models
from threadline.edges.temporal import history, jobs
from threadline.edges.temporal import messages as m
from threadline.edges.temporal.connection import payload
from threadline.edges.temporal.heartbeats import Beat, Heartbeats
from threadline.edges.temporal.recorder import Behind, Origins, Recorder, Run, require
from threadline.edges.temporal.restore import restore
from threadline.edges.temporal.services import AttemptServices
from threadline.errors import (
    DamagedJournal,
    DefinitionError,
    StoreError,
    StoreUnavailable,
    ToolError,
    explain,
)
from threadline.journal import entries as e
from threadline.journal import ids
from threadline.journal.checkpoint import dump_entries
from threadline.journal.packing import LARGE
from threadline.journal.records import Fault
from threadline.journal.values import clean, dumps, revive
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.context import Context
from threadline.logic.programs.shape import Misfit
from threadline.logic.spans import TraceOptions

T = TypeVar("T")
log = logging.getLogger("threadline")

_STORE_PATIENCE = 20.0  # seconds that an activity waits for the store before it leaves that to the workflow


@dataclass(frozen=True)
class _Prepared:
    entry: e.Attempted
    job: jobs.Job | Stop
    trace_id: str
    turn: int
    context: dict[str, Any]
    notes: dict[str, e.Entry]


class Activities:
    def __init__(self, recorder: Recorder, temporal: Client, tracing: TraceOptions, most_events: int) -> None:
        self._recorder, self._temporal, self._tracing, self._most_events = (
            recorder,
            temporal,
            tracing,
            most_events,
        )
        self._models = Models()
        self._threads = ThreadPoolExecutor(8, "threadline-store")
        self._heartbeats: Heartbeats | None = None

    def definitions(self) -> Sequence[Callable[..., Any]]:
        def named(name: str, method: Callable[[Any], Any]) -> Callable[..., Any]:
            async def run(request: Any) -> RawValue:
                return payload(await method(request))

            return activity.defn(name=name)(run)

        return [
            named(m.ADVANCE, self.advance),
            *(named(m.activity_name(kind), self.step) for kind in m.STEP_KINDS),
        ]

    async def close(self) -> None:
        if self._heartbeats:
            await asyncio.to_thread(self._heartbeats.close)
        await self._models.aclose()
        self._threads.shutdown(wait=False)

    async def advance(self, request: m.AdvanceRequest) -> str:
        run = _run()
        origins = await self._origins(run, request["facts"])
        try:
            # A run that no client started, as a calling workflow's is, may follow runs that the store has lost.
            if not request["seq"] and not await asyncio.to_thread(self._recorder.store.head, run.session):
                await self._restore(run)
            return await self._stored(run, self._recorder.advance, request, origins, self._most_events)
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
        outcome = await self._attempt(run, prepared)
        while True:
            try:
                plan = await self._patiently(run, self._recorder.finish, outcome, request, prepared.trace_id)
            except StoreError:
                text = dumps(dump_entries([*outcome.before, outcome.end]))
                if len(text) < LARGE:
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

    def _prepare(self, run: Run, request: m.StepRequest) -> _Prepared | None:
        """None if the attempt must not run: it has ended, or a reset handed it to this run from another."""
        id, attempt = request["attempt"].split(".")
        with self._recorder.states.hold(run.session) as state:
            require(run, state, request["seq"])
            running = state.running(id, int(attempt))
            if running is None or running.run != run.id:
                return None
            job: jobs.Job | Stop
            try:
                job = jobs.prepare(Code(state, self._recorder.programs.get(state.program)), state.steps[id])
            except Stop as stop:
                job = stop
            return _Prepared(
                entry=running.entry,
                job=job,
                trace_id=state.trace_id,
                turn=state.turns,
                context=revive(state.values.get("context", {})) if state.kind == "agent" else {},
                notes=self._recorder.store.scratch.notes(run.session, id) if int(attempt) > 1 else {},
            )

    async def _attempt(self, run: Run, prepared: _Prepared) -> Outcome:
        step, attempt, started = prepared.entry.step, prepared.entry.attempt, datetime.now(UTC)
        services = AttemptServices(self._recorder.store, self._models, run.session, step, attempt)
        services.notes = prepared.notes
        context = Context(
            run.session, ids.idempotency_key(prepared.trace_id, step), attempt, prepared.context, services
        )
        result: dict[str, Any]
        if isinstance(late := prepared.notes.get("outcome"), e.Finished):
            result = {name: getattr(late, name) for name in ("value", "error", "reply", "goto", "question")}
        elif isinstance(prepared.job, Stop):
            result = {"fault": Fault(type="definition_changed", message=str(prepared.job), remedy="deploy")}
        else:
            limit = asyncio.timeout(prepared.entry.timeout)
            try:
                with self._current_span(prepared):
                    async with limit:
                        result = await prepared.job(context, services)
            except (Exception, SystemExit) as error:
                timeout = Fault(type="timeout", message=f"It took longer than {prepared.entry.timeout:g} seconds.")
                result = {"fault": timeout if limit.expired() else _fault(error)}
        end = e.Faulted if "fault" in result else e.Finished
        return Outcome(
            end(step=step, attempt=attempt, started_at=started, ended_at=datetime.now(UTC), **result),
            tuple(services.entries),
        )

    def _current_span(self, prepared: _Prepared) -> AbstractContextManager[object]:
        """So that spans from a tool's own libraries nest under the span that the journal will give it."""
        span = trace.SpanContext(
            trace_id=int(self._tracing.trace_id(prepared.trace_id, prepared.turn), 16),
            span_id=int(ids.attempt_span_id(prepared.trace_id, prepared.entry.step, prepared.entry.attempt), 16),
            is_remote=True,
            trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
        )
        return trace.use_span(trace.NonRecordingSpan(span), record_exception=False, set_status_on_exception=False)


def _run() -> Run:
    info = activity.info()
    return Run(info.workflow_id or "", info.workflow_run_id or "", info.workflow_type or "", info.task_queue)


def _fault(error: BaseException) -> Fault:
    if isinstance(error, ModelFailure):
        return error.fault
    if isinstance(error, Misfit | DefinitionError | ToolError):
        return Fault(type=type(error).__name__, message=clean(str(error))[:4000], remedy="none")
    return Fault(
        type=type(error).__name__,
        message=clean(explain(error))[:4000],
        traceback=clean("".join(traceback.format_exception(error, limit=-8)))[-4000:],
    )
