"""After an abort or a cancel: running the undos of finished steps, one at a time and newest first."""

from contextlib import suppress
from typing import Any

from threadline.journal import changes, entries as e
from threadline.logic.engine import cancel, fitting, migration, results, writes
from threadline.logic.engine.draft import Code, Draft, Stop, user_code
from threadline.logic.step import Step


def proceed(draft: Draft) -> None:
    """For a frame that has been aborted, or that is inside one."""
    state, aborted = draft.state, draft.frame.aborted
    assert aborted
    if aborted.scope != draft.frame.owner:
        draft.stirred[aborted.scope] = None
        return
    inside = state.under(aborted.scope)
    for step in inside:
        if step.traits.undoes and step.result:
            _finish(draft, step)
    if any(step.id in state.unfinished and not step.traits.background for step in inside):
        return
    _merge_round(draft)
    due = (undo for undo in reversed(state.undos.values()) if not aborted.scope or aborted.scope in undo.items)
    if undo := next(due, None):
        draft.plan("undo", undo.name, undoes=undo.step)
    elif aborted.scope:
        draft.emit(e.Settled(step=aborted.scope, cause="aborted", value=aborted.reason))
    else:
        cancel.end_turn(draft, e.Cancelled(reason=aborted.reason, **aborted.sender))


def values_for(code: Code, step: Step) -> dict[str, Any]:
    """As the undone step left them, under today's model. `code` is in that step's frame, as it was then."""
    undo = code.state.undos[step.planned.undoes or ""]
    try:
        values = changes.detached(fitting.fitted_values(code))
    except Stop:
        if undo.frame.owner:
            raise
        values = code.state.values | migration.migrated(code, code.frame.values)  # an edit gave it what it lacks
    for change in writes.merge(code, values, undo.writes)[0] if undo.writes else ():
        changes.apply(values, change)
    return values


def _finish(draft: Draft, step: Step) -> None:
    """The state of a graph further in is thrown away, so an update to that has nowhere to go."""
    if step.writes() and draft.around(step).frame.owner == draft.frame.owner:
        fitting.fit(draft)
        with user_code(f'The update of the undo of "{step.name}" can\'t be merged'):
            changes = writes.entries(draft, step.writes())
        draft.emit_all(changes)
    draft.emit(e.Undone(step=step.id))


def _merge_round(draft: Draft) -> None:
    """A cancel is the way out of a round that can't be merged, so that must not stop it."""
    if draft.frame.round:
        with suppress(Stop):
            fitting.fit(draft)
            with user_code("The updates of the last steps can't be merged"):
                changes = writes.entries(draft, results.of_round(draft))
            draft.emit_all([*changes, e.Routed()])
