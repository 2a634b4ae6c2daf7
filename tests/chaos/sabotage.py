"""Ways to break each promise on purpose, inside a worker, to show that the checker notices."""

from typing import Any
from unittest.mock import patch

from threadline.edges.steps import calling
from threadline.journal.entries import RetrySet
from threadline.logic.programs.shape import Shape
from threadline.logic.spans import Tracer

_feed, _merge = Tracer.feed, Shape.merge


async def _twice(*args: Any, **kwargs: Any) -> Any:
    await calling.call(*args, **kwargs)
    return await calling.call(*args, **kwargs)


# By the rule of the checker that each should trip: what to replace, and with what.
BREAKS: dict[str, tuple[str, Any]] = {
    "finished-once": ("threadline.edges.steps.jobs.call", _twice),
    "effects-once": (
        "threadline.logic.engine.faults._ask_what_happened",
        lambda draft, step, fault: draft.emit(RetrySet(step=step.id, at=draft.now)),
    ),
    "approved": ("threadline.logic.engine.steps._screen", lambda draft, step: None),
    "messages": ("threadline.edges.steps.intake.signal_id", lambda name, payload, otherwise: otherwise),
    "trace": (
        "threadline.logic.spans.Tracer.feed",
        lambda self, checkpoint: [span for span in _feed(self, checkpoint) if span.role != "leg"],
    ),
    "state": (
        "threadline.logic.programs.shape.Shape.merge",
        lambda self, values, writes: _merge(self, values, writes[::-1]),
    ),
}


def install(name: str | None) -> None:
    if name:
        patch(*BREAKS[name]).start()
