"""Ways to break each promise on purpose, inside a worker, to show that the checker notices."""

import uuid
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from threadline.edges.steps import calling
from threadline.edges.store.memories import Memories
from threadline.edges.store.scratch import Scratch
from threadline.edges.temporal.trail import Trail
from threadline.journal.entries import RetrySet
from threadline.logic.engine.draft import Draft
from threadline.logic.programs.merging import merge as _merge
from threadline.logic.spans import Tracer

_feed, _ask, _write, _add_deltas = Tracer.feed, Draft.ask, Memories.write_once, Scratch.add_deltas


@dataclass(frozen=True)
class Break:
    """What to replace, with what, and the options of a short run in which that shows."""

    target: str
    replacement: Any
    options: dict[str, Any] = field(default_factory=dict)


def _nothing(*args: Any) -> None:
    return None


async def _call_twice(*args: Any, **kwargs: Any) -> Any:
    await calling.call(*args, **kwargs)
    return await calling.call(*args, **kwargs)


async def _no_history(*args: Any) -> Trail:
    return Trail([], None, None)


def _write_twice(self: Memories, write: Any, *args: Any) -> Any:
    self.write(write)
    return _write(self, write, *args)


def _hasty_ask(draft: Draft, within: float | None = None, **fields: Any) -> Any:
    return _ask(draft, within=within and within / 20, **fields)


_PAYABLES = {"programs": ("payables",), "sessions_at_once": 4}

# By the rule of the checker that each should trip.
BREAKS = {
    "finished-once": Break("threadline.edges.steps.jobs.call", _call_twice),
    "effects-once": Break(
        "threadline.logic.engine.faults._ask_what_happened",
        lambda draft, step, fault: draft.emit(RetrySet(step=step.id, at=draft.now)),
    ),
    "restored-once": Break(
        "threadline.edges.temporal.restore.read_trail",
        _no_history,
        {"faults": 1, "only": ("store restored from a backup",), "programs": ("order",), "sessions_at_once": 3},
    ),
    "calls-once": Break(
        "threadline.edges.steps.services.once",
        lambda notebook, name, function, args, kwargs, idempotent: calling.call(function, *args, **kwargs),
        {"programs": ("order",)},
    ),
    "only-busy": Break(
        "threadline.edges.store.sql.sqlite.Sqlite.locked",
        lambda self, ids: set(),
        {"faults": 1, "only": ("worker holds the GIL",), "releases": (0, 0)},
    ),
    "results-kept": Break(
        "threadline.logic.engine.late.take",
        _nothing,
        {"faults": 2, "only": ("payment ends after its timeout",), "programs": ("clerk",), "sessions_at_once": 6},
    ),
    "approved": Break("threadline.logic.engine.approvals.is_needed", _nothing),
    "own-rule": Break(
        "threadline.logic.engine.approvals.is_missing",
        _nothing,
        {"releases": (0, 0, 1), "programs": ("clerk",), "sessions_at_once": 10},
    ),
    "own-ask": Break(
        "threadline.logic.engine.asks.check_seal",
        _nothing,
        {"faults": 1, "only": ("id reused",), "programs": ("clerk",)},
    ),
    "deadlines": Break(
        "threadline.logic.engine.draft.Draft.ask", _hasty_ask, {"programs": ("offer",), "sessions_at_once": 6}
    ),
    "paid-or-released": Break("threadline.logic.state.State.has_undo", _nothing, _PAYABLES),
    "two-approvers": Break("threadline.logic.engine.votes.person", lambda by: uuid.uuid4().hex, _PAYABLES),
    "events-kept": Break("threadline.logic.engine.events.take_kept", _nothing, _PAYABLES),
    "fields-kept": Break(
        "threadline.logic.programs.merging.merge",
        lambda shape, values, writes: [c for c in _merge(shape, values, writes) if c.field != "drafts_1"],
        {"releases": (0, 1), "programs": ("order",), "sessions_at_once": 4},
    ),
    "handed-back": Break(
        "threadline.edges.steps.newer_workers.NewerWorkers.check_definition",
        _nothing,
        {"releases": (0, 1), "programs": ("offer",), "sessions_at_once": 4},
    ),
    "messages": Break("threadline.edges.steps.intake.signal_id", lambda name, payload, otherwise: otherwise),
    "trace": Break(
        "threadline.logic.spans.Tracer.feed",
        lambda self, checkpoint: [span for span in _feed(self, checkpoint) if span.role != "leg"],
    ),
    "state": Break(
        "threadline.logic.programs.merging.merge", lambda shape, values, writes: _merge(shape, values, writes[::-1])
    ),
    "memory": Break("threadline.edges.store.memories.Memories.write_once", _write_twice),
    "stream": Break(
        "threadline.edges.store.scratch.Scratch.add_deltas",
        lambda self, deltas: _add_deltas(self, [delta._replace(text=delta.text.upper()) for delta in deltas]),
        {"programs": ("clerk",), "sessions_at_once": 4},
    ),
}


def install(name: str | None) -> None:
    if name:
        patch(BREAKS[name].target, BREAKS[name].replacement).start()
