"""Sending findings to the tracing backend, once each."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing, suppress

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.saved import SavedFindings
from threadline.diagnosis.patterns.spans import finding_span
from threadline.edges.export import redactor, settings
from threadline.edges.export.bisection import Bisection
from threadline.edges.export.sender import Sender, Unavailable
from threadline.edges.steps.calling import call
from threadline.edges.store import Store
from threadline.errors import DamagedJournal
from threadline.logic.spans import Span, TraceOptions

log = logging.getLogger("threadline.export")

PATIENCE = 3.0  # seconds for one request
_BATCH = 256


async def report(
    store: Store, findings: Sequence[Finding], session: str | None, options: TraceOptions | None = None
) -> None:
    """What the backend doesn't accept now stays in the store, and goes with the next run."""
    if (destination := settings.destination()) is None:
        return
    saved = SavedFindings(store.db, store.cipher)
    waiting = await asyncio.to_thread(saved.enqueue, findings, session)
    if not waiting:
        return
    traces = await asyncio.to_thread(_traces, store, {found.session for found in waiting})
    waiting = [found for found in waiting if found.session in traces]
    tracing = await asyncio.to_thread(redactor.allowed, store, options or settings.trace_options())

    def spans_of(batch: list[Finding]) -> list[Span]:
        return [finding_span(found, *traces[found.session], tracing) for found in batch]

    sender = await asyncio.to_thread(Sender, destination, settings.resource_attributes())
    search = Bisection(waiting[start : start + _BATCH] for start in range(0, len(waiting), _BATCH))
    left = len(waiting)
    with suppress(Unavailable, TimeoutError), closing(sender):
        for batch in search:
            spans = await asyncio.to_thread(spans_of, batch)
            # `call` uses a thread that the process doesn't wait for.
            search.record(batch, accepted := await asyncio.wait_for(call(sender.send, spans), PATIENCE))
            if accepted:
                await asyncio.to_thread(saved.reported, batch)
                left -= len(batch)
    if left:
        log.warning(
            "%d findings haven't reached the tracing backend at %s (%s). They are sent with the next run.",
            *(left, destination, sender.problem or "no answer in time"),
        )


def _traces(store: Store, sessions: set[str]) -> dict[str, tuple[str, dict[str, str]]]:
    """Each session's trace id and labels."""
    traces = {}
    for session in sessions:
        with suppress(DamagedJournal, ValueError):
            if (view := store.catalog.get(session)) and view.trace_id:
                traces[session] = view.trace_id, view.labels
    return traces
