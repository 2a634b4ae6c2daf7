"""Running one attempt at a step, from the state that plans it to the outcome that is recorded."""

import asyncio
import traceback
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from threadline.edges.memory.in_step import AttemptMemory
from threadline.edges.memory.search import MemorySearch
from threadline.edges.models import ModelFailure, Models
from threadline.edges.steps import jobs
from threadline.edges.steps.services import AttemptServices
from threadline.edges.store import Store
from threadline.edges.store.scratch import LATE_RESULT
from threadline.errors import DefinitionError, ToolError, explain
from threadline.journal import entries as e, ids
from threadline.journal.records import Fault
from threadline.journal.values import clean, revive
from threadline.logic.attempt import AttemptLog
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Outcome
from threadline.logic.programs.context import Context
from threadline.logic.programs.shape import Misfit
from threadline.logic.spans import TraceOptions


@dataclass(frozen=True)
class Prepared:
    """All that an attempt needs from the session's state, so that it can run outside the session's lock."""

    entry: e.Attempted
    log: AttemptLog
    job: jobs.Job | Stop
    trace_id: str
    turn: int
    context: dict[str, Any]


class Runner:
    """One for each worker. It holds what attempts share: the models' clients and the memory's indexes."""

    def __init__(self, store: Store, search: MemorySearch, tracing: TraceOptions) -> None:
        self._store, self._search, self._tracing = store, search, tracing
        self._models = Models()

    async def close(self) -> None:
        await self._models.aclose()
        self._search.close()

    def prepare(self, code: Code, entry: e.Attempted) -> Prepared:
        """Call this while holding the state. It may read the store, and so block."""
        state = code.state
        job: jobs.Job | Stop
        try:
            job = jobs.prepare(code, state.steps[entry.step])
        except Stop as stop:
            job = stop
        notes = self._store.scratch.notes(state.session, entry.step) if entry.attempt > 1 else {}
        return Prepared(
            entry=entry,
            log=AttemptLog(state.session, entry.step, entry.attempt, notes),
            job=job,
            trace_id=state.trace_id,
            turn=state.turns,
            context=revive(state.values.get("context", {})) if state.kind == "agent" else {},
        )

    async def run(self, prepared: Prepared) -> Outcome:
        log, started = prepared.log, datetime.now(UTC)
        result = await self._result(prepared)
        end = e.Faulted if "fault" in result else e.Finished
        return Outcome(
            end(step=log.step, attempt=log.number, started_at=started, ended_at=datetime.now(UTC), **result),
            tuple(log.entries),
        )

    async def _result(self, prepared: Prepared) -> dict[str, Any]:
        """The fields of `Finished`, or a fault."""
        log = prepared.log
        if isinstance(late := log.notes.get(LATE_RESULT), e.Finished):
            return {name: getattr(late, name) for name in ("value", "error", "reply", "goto", "question")}
        if isinstance(prepared.job, Stop):
            return {"fault": Fault(type="definition_changed", message=str(prepared.job), remedy="deploy")}
        memory = AttemptMemory(self._store, self._search, log)
        services = AttemptServices(log, self._models, memory, self._store.scratch)
        key = ids.idempotency_key(prepared.trace_id, log.step)
        context = Context(log.session, key, log.number, prepared.context, services)
        limit = asyncio.timeout(prepared.entry.timeout)
        try:
            with self._current_span(prepared):
                async with limit:
                    return await prepared.job(context, services)
        except (Exception, SystemExit) as error:
            timeout = Fault(type="timeout", message=f"It took longer than {prepared.entry.timeout:g} seconds.")
            return {"fault": timeout if limit.expired() else _fault(error)}

    def _current_span(self, prepared: Prepared) -> AbstractContextManager[object]:
        """So that spans from a tool's own libraries nest under the span that the journal will give it."""
        span = trace.SpanContext(
            trace_id=int(self._tracing.trace_id(prepared.trace_id, prepared.turn), 16),
            span_id=int(ids.attempt_span_id(prepared.trace_id, prepared.entry.step, prepared.entry.attempt), 16),
            is_remote=True,
            trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
        )
        return trace.use_span(trace.NonRecordingSpan(span), record_exception=False, set_status_on_exception=False)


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
