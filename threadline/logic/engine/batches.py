"""Which activity an attempt belongs to, in a program with `batch=True`.

The steps that one decision starts share an activity. While that is open, it takes the steps that follow them too.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from threadline.journal import entries as e
from threadline.journal.ids import attempt_id
from threadline.journal.values import fingerprint
from threadline.logic.engine.draft import Draft
from threadline.logic.engine.facts import Fact, Outcome
from threadline.logic.state import State
from threadline.logic.step import Step

FORMAT = 2  # that of `Attempted.batch`

_QUICK = timedelta(seconds=0.25)  # an attempt that is older is taken to be slow, and no step waits for it


@dataclass(frozen=True)
class OpenBatch:
    """The activity that makes a decision, if it takes more attempts."""

    id: str
    room: int  # how many
    timeout: float  # the longest that one may have


class Batches:
    """For one decision."""

    def __init__(self, draft: Draft, open: OpenBatch | None, enabled: bool) -> None:
        self._draft, self._open, self._room = draft, open, open.room if open else 0
        self._enabled = enabled and draft.format >= FORMAT
        self._new: str | None = None

    def place(self, step: Step, entry: e.Attempted) -> e.Attempted | None:
        """The attempt, with its batch if it has one. None if it is to wait for the end of one that is under way.

        Without that wait, a map would fall apart into an activity for each of the items that run side by side.
        """
        if not (self._enabled and _is_batched(self._draft, step) and _may_share(self._draft.state, step, entry)):
            return entry
        if self._open and self._room > 0 and entry.timeout <= self._open.timeout:
            self._room -= 1
            batch = self._open.id
        elif self._new is None and quick_until(self._draft.state, self._draft.now):
            return None
        else:
            batch = self._new = self._new or attempt_id(entry.step, entry.attempt)
        return entry.model_copy(update={"batch": batch, "work": None if step.attempts else _work(self._draft, step)})


def quick_until(state: State, now: datetime) -> datetime | None:
    """Until when steps wait for the batches that are under way."""
    batched = (step.running for step in state.under_way.values() if step.running and step.running.entry.batch)
    latest = max((running.since for running in batched), default=None)
    return latest + _QUICK if latest and latest + _QUICK > now else None


def batch_of(state: State, fact: Fact) -> str | None:
    """If it is the end of a batched attempt that is under way."""
    running = state.running(fact.end.step, fact.end.attempt) if isinstance(fact, Outcome) else None
    return running.entry.batch if running else None


def _may_share(state: State, step: Step, entry: e.Attempted) -> bool:
    """One that was cut off runs alone, since it may be what kills its worker."""
    takes_up_calls = step.traits.hosts and state.hosting.waiting
    is_apart = entry.task_queue or entry.calls or step.traits.background
    return entry.idempotent and not (step.approved or step.losses or takes_up_calls or is_apart)


def _work(draft: Draft, step: Step) -> str | None:
    """A batch runs steps before history has them, so a store that goes back can give their ids to other work.

    None for a step that can't see its idempotency key.
    """
    given: object = step.arguments
    if step.traits.takes_item or step.traits.returns_update:
        if not draft.step_of(step).takes_context:
            return None
        index, fan = step.planned.index or 0, draft.state.maps.get(step.planned.map or "")
        given = fan.items[index : index + 1] if fan else draft.around(step).frame.values
    elif not (step.traits.calls_tool or step.traits.checks):
        return None
    return fingerprint(step.name, step.place, given)[:16]


def _is_batched(draft: Draft, step: Step) -> bool:
    """Whether its own agent or graph asks for it, or one around that."""
    if draft.found is None or draft.found.batch:
        return draft.found is not None
    state, batched = draft.state, draft.found.batched_parts
    around: Step | None = step
    while batched and around:
        if around.planned.agent in batched or state.frame(around.frame).graph in batched:
            return True
        around = state.steps.get(around.planned.parent)
    return False
