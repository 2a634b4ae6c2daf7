"""The facts that a session's workflow holds: making, batching and carrying them. This is workflow code."""

import json
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import TimeoutError, TimeoutType

from threadline.edges.steps import messages as m

_BATCH_BYTES = 256 * 1024
_BATCH_FACTS = 100
_MIN_OFFER, _MAX_OFFER = 3.0, 600.0  # seconds


def batch(inbox: list[m.Fact]) -> list[m.Fact]:
    """The first facts, few enough that their checkpoint fits a payload."""
    size = 0
    for count, fact in enumerate(inbox[:_BATCH_FACTS]):
        size += _size(fact)
        if count and size > _BATCH_BYTES:
            return inbox[:count]
    return inbox[:_BATCH_FACTS]


def fit_an_input(inbox: list[m.Fact]) -> bool:
    return sum(map(_size, inbox)) < 4 * _BATCH_BYTES


def _size(fact: m.Fact) -> int:
    text = fact.get("begun") if fact["type"] == "lost" else fact["text"]
    return 200 + (0 if text is None else len(json.dumps(text)))  # as a payload has it


def unnumbered(fact: m.Fact) -> m.Fact:
    if fact["type"] == "signal" and "number" in fact:
        fact["origin"] = workflow.info().run_id, fact.pop("number")
    return fact


def lost(attempt: m.Attempt, cause: str, error: BaseException | None = None) -> m.LostFact:
    fact = m.LostFact(type="lost", attempt=attempt["id"], message=f"The worker {cause}."[:500], at=workflow.time())
    left = error.last_heartbeat_details if isinstance(error, TimeoutError) else getattr(error, "details", ())
    if left and isinstance(left[0], str):
        fact["begun"] = left[0]
    return fact


def orphaned(attempt: m.Attempt, plan: m.Plan) -> list[m.Fact]:
    """What an activity has reported, for a journal that lacks it."""
    if attempt["kind"] != m.BATCH:
        return [m.OutcomeFact(type="outcome", text=json.dumps(plan["checkpoints"][-1]))]
    ends = [m.OutcomeFact(type="outcome", text=json.dumps(item), batch=attempt["id"]) for item in plan["checkpoints"]]
    return [*ends, lost(attempt, "had no result to give")]


def unstarted(attempt: m.Attempt) -> m.LostFact:
    """An attempt belongs to one run. With this, the next run tries its step again and asks nobody."""
    message, run = "No worker could begin it.", workflow.info().run_id
    return m.LostFact(type="lost", attempt=attempt["id"], message=message, at=workflow.time(), unstarted_in=run)


def offer_time(attempt: m.Attempt) -> timedelta | None:
    """How long another task queue has to take an attempt. It doubles, so that a long wait adds little to history."""
    if "offered_at" not in attempt:
        return None
    return timedelta(seconds=min(max(workflow.time() - attempt["offered_at"], _MIN_OFFER), _MAX_OFFER))


def is_untaken(error: BaseException | None) -> bool:
    """The server gives this only for an activity that it has handed to no worker, and then never will."""
    return isinstance(error, TimeoutError) and error.type == TimeoutType.SCHEDULE_TO_START
