"""Replies on their way to readers, while models are still writing them."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from threadline.edges.steps.notebook import StepScratch
from threadline.edges.steps.services import AttemptServices
from threadline.edges.store.scratch import Delta
from threadline.errors import StoreError
from threadline.journal.ids import attempt_id

_FLUSH_SECONDS = 0.05


@dataclass(eq=False)
class _Stream:
    session: str
    attempt: str
    position: int = 0  # how many characters the store has
    pending: list[str] = field(default_factory=list)
    is_over: bool = False
    writing: "asyncio.Future[list[Delta] | None] | None" = None


# A hosted framework may run its calls on event loops of its own.
_flushers: dict[tuple[asyncio.AbstractEventLoop, StepScratch], tuple[set[_Stream], "asyncio.Task[None]"]] = {}


@asynccontextmanager
async def streaming(services: AttemptServices) -> AsyncIterator[Callable[[str], None]]:
    """Text goes to the store in pieces, for readers in other processes, and never to history."""
    stream = _Stream(services.attempt.session, attempt_id(services.attempt.step, services.attempt.number))
    key = asyncio.get_running_loop(), services.scratch

    def on_text(text: str) -> None:
        if not stream.is_over:
            stream.pending.append(text)
            if key not in _flushers or _flushers[key][1].done():
                streams: set[_Stream] = set()
                task = asyncio.create_task(_flush(services.scratch, streams), context=contextvars.Context())
                _flushers[key] = streams, task
            _flushers[key][0].add(stream)

    try:
        yield on_text
    finally:
        stream.is_over = True  # readers get the rest from the journal
        if stream.writing:  # or its text would be left behind by the checkpoint that clears it
            await asyncio.wait([stream.writing])


async def _flush(scratch: StepScratch, streams: set[_Stream]) -> None:
    """One write serves all of a worker's replies. It ends when none is left."""
    try:
        while streams:
            await asyncio.sleep(_FLUSH_SECONDS)
            streams -= {stream for stream in streams if stream.is_over}
            if counts := {stream: len(stream.pending) for stream in streams if any(stream.pending)}:
                with suppress(StoreError):  # they go again with the next
                    await _write(scratch, counts)
    finally:
        del _flushers[asyncio.get_running_loop(), scratch]


async def _write(scratch: StepScratch, counts: dict[_Stream, int]) -> None:
    deltas = {s: Delta(s.session, s.attempt, s.position, "".join(s.pending)) for s in counts}
    writing = asyncio.ensure_future(asyncio.to_thread(scratch.add_deltas, list(deltas.values())))
    for stream in deltas:
        stream.writing = writing
    ended = set(await writing or ())
    for stream, delta in deltas.items():
        stream.position += len(delta.text)
        stream.is_over |= delta in ended
        del stream.pending[: counts[stream]]
