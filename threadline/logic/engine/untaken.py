"""An attempt that no worker has begun. Its step is tried again, wherever it is now declared to run."""

from contextlib import suppress

from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.logic.engine import steps
from threadline.logic.engine.draft import Draft, Stop
from threadline.logic.engine.facts import Outcome
from threadline.logic.step import Step

_FORMAT = 2  # that of `Fault.began`. Before it, such an attempt counts as lost.


def take(draft: Draft, outcome: Outcome) -> None:
    end, step = outcome.end, draft.state.steps[outcome.end.step]
    assert isinstance(end, e.Faulted)
    if outcome.may_wait and _is_wanted(draft, step):
        return  # with no entry, since it may wait for days
    if draft.format >= _FORMAT:
        end = end.model_copy(update={"fault": Fault(type="not_begun", message=end.fault.message, began=False)})
    draft.emit(end)
    if step.id in draft.state.unfinished:  # or it was called off
        draft.emit(e.RetrySet(step=step.id, at=draft.now))


def _is_wanted(draft: Draft, step: Step) -> bool:
    """Whether today's code would send the attempt where it is."""
    assert step.running
    with suppress(Stop):
        place = steps.place_for(draft, step)
        return place == step.running.entry.model_dump(include=set(place)) and not draft.state.is_called_off(step)
    return False
