"""A map: reading its items, and giving each a step of its own when there is room."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.values import dumps, fingerprint, same
from threadline.logic.engine import limits
from threadline.logic.engine.draft import Code, Draft, Stop, containing, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs import items
from threadline.logic.step import Step

MAX_ITEMS = 100_000


def open(draft: Draft, step: Step) -> None:
    forms = _read(draft, step, fitted_values(draft))
    draft.emit(e.MapOpened(step=step.id, count=len(forms), items=forms, into=draft.step_of(step).into))


def refresh(draft: Draft, step: Step) -> None:
    """After an edit or a migration, the items that haven't begun are those that the state has now."""
    fan = draft.state.maps.get(step.id)
    if fan and fan.stale and not step.result:
        forms = _read_again(draft, step, draft.frame.values)
        draft.emit(e.MapOpened(step=step.id, count=len(forms), items=None if same(forms, fan.items) else forms))


def check_edit(code: Code, values: Mapping[str, Any]) -> None:
    """Refuse to change an item that has begun, since its work would be taken for the new one's."""
    state = code.state
    for step in (state.steps[id] for id in code.frame.round if id in state.maps and id in state.unfinished):
        fan, forms = state.maps[step.id], _read_again(code, step, values)
        before = fan.items
        with suppress(Stop):  # a migration that is still to be made changes them too
            before = _read(code, step, fitted_values(code))
        for index in _begun(code, step) if isinstance(before, list) and len(before) >= fan.planned else ():
            if not same(before[index], forms[index]):
                raise Refused(f'item {index} of map "{step.name}" has begun, so it must stay as it is')


def item(code: Code, step: Step) -> Any:
    """The value for an item's step."""
    parent = code.state.steps[step.planned.map or ""]
    fan, graph = code.state.maps[parent.id], code.graph
    is_current = not fan.stale and graph.shape.matches(code.frame.fields)
    forms = fan.items if is_current else _read_again(code, parent, fitted_values(code))
    with user_code(f"Item {step.planned.index} can't be loaded"):
        return items.load(graph.shape, code.step_of(step), forms[step.planned.index or 0])


def _read(code: Code, step: Step, values: Mapping[str, Any]) -> list[Any]:
    declared, shape = code.step_of(step), code.graph.shape
    assert declared.over
    with user_code(f'`over` of map "{step.name}" failed'):
        given = declared.over(shape.state(values))
    if isinstance(given, str | bytes | bytearray) or not isinstance(given, Sequence):
        what = "None" if given is None else f"a {type(given).__name__}"
        raise Stop(f'`over` of map "{step.name}" must give a list, and it gave {what}.')
    if len(given) > MAX_ITEMS:
        raise Stop(f'Map "{step.name}" has {len(given):,} items, and the limit is {MAX_ITEMS:,}.')
    with user_code(f'The items of map "{step.name}" can\'t be saved'):
        forms = items.save(shape, declared, given)
    if len(dumps(forms).encode()) > MAX_VALUE_BYTES:
        raise Stop(f'The items of map "{step.name}" are over the limit of 32 MiB. Map over references to them.')
    return forms


def _read_again(code: Code, step: Step, values: Mapping[str, Any]) -> list[Any]:
    """Items are known by their places, so none that has begun may turn up in a place that hasn't."""
    fan, forms, said = code.state.maps[step.id], _read(code, step, values), f'The list of map "{step.name}"'
    if len(forms) < fan.planned:
        raise Stop(f"{said} now has {len(forms)} items, and {fan.planned} have begun. Those must keep their places.")
    if isinstance(fan.items, list) and not same(forms, fan.items):
        begun = _begun(code, step)
        prints = {fingerprint(fan.items[index]) for index in begun}
        for index, form in enumerate(forms):
            is_new_here = index not in begun and not (index < fan.count and same(form, fan.items[index]))
            if is_new_here and fingerprint(form) in prints:
                raise Stop(f"{said} now has, at {index}, an item that has begun in another place. It would run twice.")
    return forms


def _begun(code: Code, step: Step) -> set[int]:
    """An item that has failed, and holds no work of its own, may be mended."""
    open = code.state.children(step.id)
    mendable = {child.planned.index for child in open if not child.opened and (child.gave_up or not child.attempts)}
    return set(range(code.state.maps[step.id].planned)) - mendable


def proceed(draft: Draft) -> None:
    """Call this when all else that could be planned is, so that an item with no working step is one that waits."""
    state, planned = draft.state, False
    open = [state.steps[id] for id, fan in state.maps.items() if not len(fan.results) < fan.planned == fan.count]
    # The deepest first, since their items are the work of the items around them.
    for _, level in groupby(sorted(open, key=lambda step: -len(step.items)), key=lambda step: len(step.items)):
        for step in level:
            if step.id in state.unfinished and not step.gave_up and not state.maps[step.id].stale:
                with containing(draft, step):
                    planned |= _proceed(draft.around(step), step)
        if planned:
            return


def _proceed(draft: Draft, step: Step) -> bool:
    fan = draft.state.maps[step.id]
    if len(fan.results) == fan.count:
        draft.emit(e.Settled(step=step.id, cause="map"))
        return True
    declared = draft.step_of(step)
    at_work = draft.state.count_items(step.id, "running") + draft.state.count_items(step.id, "queued", but=["running"])
    room = min(declared.concurrency, draft.max_parallel) - at_work
    if room <= 0 or not draft.plans_items or not limits.allow(draft, 0, 1):
        return False
    for index in range(fan.planned, min(fan.planned + room, fan.count)):
        draft.plan(declared.item_kind, step.name, map=step.id, index=index)
    return True


class Slots:
    """Keeps to each map's concurrency, when more items than that stop waiting at once."""

    def __init__(self, code: Code) -> None:
        self._code, self._limits = code, dict[str, int]()
        self._taken: dict[str, set[str]] = defaultdict(set)
        for step in code.state.under_way.values():
            self._occupy(step)

    def take(self, step: Step) -> bool:
        for map, item in step.items:
            if item not in self._taken[map] and len(self._taken[map]) >= self._limit(map):
                return False
        self._occupy(step)
        return True

    def _occupy(self, step: Step) -> None:
        for map, item in step.items:
            self._taken[map].add(item)

    def _limit(self, map: str) -> int:
        if map not in self._limits:
            self._limits[map] = 1
            with suppress(Stop):  # whatever needs the map's code reports it
                self._limits[map] = self._code.step_of(self._code.state.steps[map]).concurrency
        return self._limits[map]
