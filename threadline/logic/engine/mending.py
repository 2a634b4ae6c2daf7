"""What a person's edit means for the subgraphs, maps and agents that are under way, and skipping what has failed.

Each took its input as it began. One that has done nothing yet begins again. Otherwise the edit is refused, since the
state would say one thing while another was done.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.values import fingerprint, plain, same
from threadline.logic.engine import cancel, maps, migration
from threadline.logic.engine.draft import Draft, Stop, refusing
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs import items
from threadline.logic.state import State
from threadline.logic.step import Step

Values = Mapping[str, Any]

_FORMAT = 2  # that of `Reset`. An agent as a step must not lock the first release out of its session.


def after_edit(draft: Draft, after: Values) -> list[e.Entry]:
    """The entries to follow an edit that leaves these values. Raises Refused or Stop."""
    state, entries = draft.state, list[e.Entry]()
    for step in (state.steps[id] for id in state.round if state.steps[id].opened):
        if step.traits.opens_map:
            following = _for_map(draft, step, after)
            entries += [] if step.result else following
        elif not _changes_input(draft, step, after):
            continue
        elif not (step.worked or step.result) and (draft.format >= _FORMAT or step.traits.opens_frame):
            entries += _reset(state, step)
        elif step.traits.opens_frame or state.approved or state.is_unconfirmed:  # an agent's prompt is only a start
            raise Refused(
                f'"{step.name}" has begun on what the state held, and wouldn\'t see this. '
                "Fork from before it began, or cancel the run"
            )
    return entries


def _changes_input(draft: Draft, step: Step, after: Values) -> bool:
    def input(values: Values) -> Any:
        return plain(draft.step_of(step).function(draft.graph.shape.state(values)))

    try:
        before = _before(draft, after)
        old, again = input(before), input(before)
    except Exception:  # the edit may be the repair
        return not _has_begun(draft.state, step)
    noise = set(migration.differences(old, again))  # such as a new id, which may hide a change beside it
    with suppress(Exception):
        changed = set(migration.differences(old, input(after))) - noise
        return bool(changed) or bool(noise and not _has_begun(draft.state, step))
    return True


def _before(draft: Draft, after: Values) -> Values:
    """The values without the edit, but for fields that they lack. Raises Stop."""
    try:
        return fitted_values(draft)
    except Stop:
        return {**after, **migration.migrated(draft, draft.frame.values)}


def _has_begun(state: State, step: Step) -> bool:
    return bool(step.worked or step.result) or any(inner.began for inner in state.under(step.id))


def _for_map(draft: Draft, step: Step, after: Values) -> list[e.Entry]:
    state, said = draft.state, f'map "{step.name}"'
    fan, new = state.maps[step.id], maps.read(draft, step, after)
    before = current = None
    with suppress(Stop):  # the edit may be the repair
        values = _before(draft, after)
        before, current = maps.read(draft, step, values), maps.current(draft, step, values)
    if current is not None and same(before, new):
        return [maps.opened_again(state, step, current)]
    if not _has_begun(state, step):  # or its items would get new idempotency keys
        return _reset(state, step)
    if current is None:
        return [maps.opened_again(state, step, maps.matched(draft, step, new))]
    if not same(before, current):
        raise Refused(f"`over` of {said} no longer gives the list that it began with, so that can't be changed")
    if len(new) < fan.planned or (step.result and len(new) != fan.count):
        raise Refused(f"{fan.planned} items of {said} have begun, and they must keep their places")
    mendable = {item.planned.index: item for item in state.children(step.id) if not item.worked}
    changed = [index for index in range(len(new)) if index >= fan.count or not same(current[index], new[index])]
    if begun := [index for index in changed if index < fan.planned and index not in mendable]:
        raise Refused(f"item {begun[0]} of {said} has begun, so it must stay as it is")
    done = {fingerprint(current[index]) for index in range(fan.planned) if index not in mendable}
    if moved := [index for index in changed if fingerprint(new[index]) in done]:
        raise Refused(f"item {moved[0]} of {said} would be one that has begun in another place, and would run twice")
    opened = [mendable[index] for index in changed if index in mendable and mendable[index].opened]
    return [*(entry for item in opened for entry in _reset(state, item)), maps.opened_again(state, step, new)]


def _reset(state: State, step: Step) -> list[e.Entry]:
    """If it had failed, it still waits for `resume`."""
    inside = [step, *state.under(step.id)]
    withdrawn = [e.Decided(ask=inner.ask, verdict="withdraw") for inner in inside if inner.ask]
    failures = [e.GaveUp(step=step.id, error=inner.gave_up) for inner in inside if inner.gave_up]
    return [*withdrawn, e.Reset(step=step.id), *failures[:1]]


def to_skip(draft: Draft) -> list[Step]:
    """The undos and items that have failed. Raises Refused."""
    state = draft.state
    failed = (step.id if step.traits.undoes else step.item for step in state.given_up.values())
    unmerged = (step.id for step in state.steps.values() if step.traits.undoes and step.result)
    steps = [state.steps[id] for id in dict.fromkeys([*unmerged, *failed]) if id]
    if not steps:
        raise Refused(f'Session "{state.session}" has no failed item or undo to skip.')
    for step in steps:
        if step.planned.map and step.id not in state.frames:
            with refusing(
                f"Skipping {step.place} would make its result null. Mend the item with an edit, or allow that"
            ):
                items.check_result(draft.around(step).graph.shape, draft.step_of(step).into, None)
    return steps


def skip(draft: Draft, step: Step, resumed: e.Resumed) -> None:
    state, entry = draft.state, e.Aborted(scope=step.id, reason="Skipped.", **resumed.sender)
    if step.traits.undoes and step.result:
        draft.emit(e.Undone(step=step.id))
    if step.id not in state.unfinished:  # or it was inside another that was skipped
        return
    if step.id in state.frames:
        cancel.abort(draft, entry)
        return
    inside = state.under(step.id)
    cancel.stop(draft, entry, [inner.ask for inner in inside if inner.ask], inside)
    draft.emit(e.Settled(step=step.id, cause="aborted"))
