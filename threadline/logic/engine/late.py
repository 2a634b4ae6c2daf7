"""A result that comes after its attempt was given up. It is always recorded, and settles a step that is still open."""

from threadline.journal import entries as e
from threadline.logic.engine import cancel, freshness
from threadline.logic.engine.draft import Draft
from threadline.logic.state import State

FORMAT = 2  # that of `Late`


def entry_for(state: State, end: e.Finished, settles: bool) -> e.Late | None:
    """None unless that attempt ran a function and was cut off."""
    if (attempt := state.cut_off.get((end.step, end.attempt))) is None:
        return None
    times = end.model_dump(include=set(e.Ended.model_fields))
    return e.Late(
        **times, name=attempt.name, arguments=attempt.arguments, value=end.value, error=end.error, settles=settles
    )


def is_usable(state: State, end: e.Finished) -> bool:
    attempt = state.cut_off.get((end.step, end.attempt))
    return attempt is None or not attempt.outdated


def take(draft: Draft, end: e.Finished) -> None:
    state = draft.state
    step = state.unfinished.get(end.step)
    # Where it is about to run again, its next attempt finds the result in the store, and gives that.
    waits = step is not None and not step.running and not step.question and not freshness.guards(state, step)
    # One that has failed its session may be meant to run on an edited state.
    settles = waits and is_usable(state, end) and not (step and step.gave_up and step.idempotent)
    entry = entry_for(state, end, settles)
    if entry is None or state.cut_off[end.step, end.attempt].returned:
        return
    draft.emit(entry)
    if step and settles:
        if step.ask:
            draft.emit(e.Decided(ask=step.ask, verdict="withdraw", reason=f"{step.name} has returned after all."))
        cancel.end_attempt(draft, end)


def is_needed(draft: Draft, entry: e.Late) -> bool:
    """For an attempt that gave an earlier one's result. If nothing differs, older releases needn't be locked out."""
    state = draft.state
    if entry.arguments != state.steps[entry.step].arguments:
        return True
    return draft.format >= FORMAT and not state.cut_off[entry.step, entry.attempt].returned
