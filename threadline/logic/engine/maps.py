"""A map: reading its items, and giving each a step of its own when there is room."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from threadline.journal import entries as e
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.values import dumps, same
from threadline.logic.engine import limits
from threadline.logic.engine.draft import Code, Draft, Stop, containing, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.programs import items
from threadline.logic.state import State
from threadline.logic.step import Step

MAX_ITEMS = 100_000


def open(draft: Draft, step: Step) -> None:
    forms = read(draft, step, fitted_values(draft))
    draft.emit(e.MapOpened(step=step.id, count=len(forms), items=forms, into=draft.step_of(step).into))


def refresh(draft: Draft, step: Step) -> None:
    """Call this once the frame's values fit today's model."""
    fan = draft.state.maps.get(step.id)
    if fan and fan.stale and not step.result:
        draft.emit(opened_again(draft.state, step, current(draft, step, draft.frame.values)))


def opened_again(state: State, step: Step, forms: list[Any]) -> e.MapOpened:
    return e.MapOpened(step=step.id, count=len(forms), items=None if same(forms, state.maps[step.id].items) else forms)


def item(code: Code, step: Step) -> Any:
    """The value for an item's step."""
    parent = code.state.steps[step.planned.map or ""]
    fan, shape = code.state.maps[parent.id], code.graph.shape
    is_current = not fan.stale and shape.matches(code.frame.fields)
    forms = fan.items if is_current else current(code, parent, fitted_values(code))
    with user_code(f"Item {step.planned.index} can't be loaded"):
        return items.load(shape, code.step_of(step), forms[step.planned.index or 0])


def current(code: Code, step: Step, fitted: Mapping[str, Any]) -> list[Any]:
    """A map's items under today's code. They are read again only if a migration may have changed them."""
    fan, saved = code.state.maps[step.id], code.frame.values
    converted = fan.converted or any(name not in fitted or not same(fitted[name], saved[name]) for name in saved)
    if (
        isinstance(fan.items, list)
        and not converted
        and items.are_known(code.graph.shape, code.step_of(step), fan.items)
    ):
        return fan.items
    return matched(code, step, read(code, step, fitted))


def matched(code: Code, step: Step, forms: list[Any]) -> list[Any]:
    """Items are known by their places, so a list that is read again must have the same ones in the same order."""
    fan = code.state.maps[step.id]
    if len(forms) != fan.count or (isinstance(fan.items, list) and _is_reordered(fan.items, forms)):
        raise Stop(
            f'Map "{step.name}" is under way, and after the migration its `over` gives other items, or another order. '
            f"Deploy code that gives the {fan.count} that it began with."
        )
    return forms


def _is_reordered(old: list[Any], new: list[Any]) -> bool:
    """Whether some part of the items, such as an id, has all the same values as before, in other places."""
    after = list(_columns(new).values())
    alike = [sorted(column) for column in after]
    return any(column not in after and sorted(column) in alike for column in _columns(old).values())


def _columns(forms: list[Any]) -> dict[tuple[str, ...], list[str]]:
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def add(path: tuple[str, ...], value: Any) -> None:
        if not isinstance(value, dict):
            found[path].append(dumps(value))
        for key in value if isinstance(value, dict) else ():
            add((*path, key), value[key])

    for form in forms:
        add((), form)
    return found


def read(code: Code, step: Step, values: Mapping[str, Any]) -> list[Any]:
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
    if room <= 0 or not draft.plans_items or not limits.allow(draft, 0, {}, step.id):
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
