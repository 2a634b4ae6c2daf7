"""Edits of a valid value. A part that comes back as it was shown keeps its value, and only the others are validated."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError

from threadline.journal import tags
from threadline.journal.values import key_text, plain, revive
from threadline.logic.typed import hints, states
from threadline.logic.typed.containers import Items, Keyed, Pairs
from threadline.logic.typed.exact import Unsavable, fields_of, identical, inside
from threadline.logic.typed.fields import Fields, Forms
from threadline.logic.typed.form import UNTYPED, Form
from threadline.logic.typed.forms import Checked, Either
from threadline.logic.typed.outside import MISSING, at, says_the_same
from threadline.logic.typed.records import Record


def edited(fields: Fields, name: str, old: Any, shown: Any, given: Any, saved: Forms, by_alias: bool = False) -> Any:
    """A field's valid value after the edit, or MISSING where all of `given` is to be validated. Raises ValueError.

    shown: the old value's JSON, with its keys `by_alias` or by name. given: what came back, with any tags.
    """
    form, editor = fields.forms[name], _Editor(by_alias)
    if _is_left(form, old, shown, given):
        return old
    with suppress(Exception):
        if identical(fields.checked(name, revive(shown), saved), old):
            return MISSING  # a second validation does no harm
    if (value := editor.parts(form.inner if isinstance(form, Checked) else form, old, shown, given)) is MISSING:
        return MISSING
    return _with_outer(lambda whole: fields.outer(name, whole, saved), old, value)


def _is_left(form: Form, old: Any, shown: Any, given: Any) -> bool:
    if not says_the_same(shown, tags.untagged(given)):
        return False
    return not tags.has_tags(given) or identical(form.restore(given), old)


def _with_outer(validate: Callable[[Any], Any], old: Any, value: Any) -> Any:
    """Run the validators of the whole, such as one that sorts, on a value whose parts are valid."""
    steady = False
    with suppress(Exception):
        steady = identical(validate(old), old)
    if not steady:
        raise Unsavable("has a validator that would change its own result, so it can't be edited in part")
    return validate(value)


class _Editor:
    def __init__(self, by_alias: bool) -> None:
        self._by_alias = by_alias

    def value(self, form: Form, old: Any, shown: Any, given: Any) -> Any:
        if old is not MISSING and _is_left(form, old, shown, given):
            return old
        if old is MISSING or (value := self.parts(form, old, shown, given)) is MISSING:
            return form.validate(form.restore(given), by_alias=True)
        return value

    def parts(self, form: Form, old: Any, shown: Any, given: Any) -> Any:
        """MISSING where the two have no parts in common."""
        if isinstance(form, Checked):
            value = self.parts(form.inner, old, shown, given)
            return value if value is MISSING else _with_outer(form.outer.validate, old, value)
        if isinstance(form, Either):
            return self._member(form, old, shown, given)
        if isinstance(form, Record):
            return MISSING if tags.tag_of(given) else self._record(form, old, shown, given)
        if tags.tag_of(given) == tags.PAIRS:
            given = {key_text(tags.untagged(key)): item for key, item in given[tags.VALUE]}
        given = given[tags.VALUE] if tags.is_wrapped(given) else given
        if isinstance(form, Pairs | Keyed) and all(isinstance(side, Mapping) for side in (old, shown, given)):
            return self._mapping(form, old, shown, given)
        if isinstance(form, Items) and isinstance(shown, list) and isinstance(given, list):
            return self._items(form, old, shown, given)
        return MISSING

    def _member(self, form: Either, old: Any, shown: Any, given: Any) -> Any:
        """It stays the member that it was, unless the edit makes it another."""
        options = [option for option in form.options if option.kind is not type(None)]
        holding = [option for option in options if option.holds(old)]
        if len(options) == len(holding) == 1:
            return self.parts(holding[0], old, shown, given)
        if hints.is_record(type(old)) and isinstance(given, dict) and not given.keys() <= _keys(type(old)):
            return MISSING
        for option in holding:
            with suppress(ValueError):
                return self.parts(option, old, shown, given)
        return MISSING

    def _record(self, form: Record, old: Any, shown: Any, given: Any) -> Any:
        kind: type = type(old)
        if not form.holds(old):
            return MISSING
        if isinstance(old, RootModel):
            sides = {"root": (shown, given)}
        elif isinstance(shown, dict) and isinstance(given, dict):
            sides = {name: (self._shown(kind, name, shown), _given(kind, name, given)) for name in hints.members(kind)}
        else:
            return MISSING
        own = sides.keys() - form.members.keys()
        if own and all(sides[name][1] is MISSING for name in own):  # nothing of the subclass is left
            return MISSING
        fields, held = _fields(kind), fields_of(old)
        saved, new = dict[str, Any](), dict[str, Any]()
        for name, (before, after) in sides.items():
            value = MISSING
            if after is not MISSING and before is not MISSING and name in held:
                value = inside(name, edited, fields, name, held[name], before, after, saved, self._by_alias)
            if value is not MISSING:
                saved[name] = fields.save(name, value, saved)
            elif after is not MISSING:
                new[name] = fields.forms[name].restore(after)
        if isinstance(old, RootModel):
            return old.model_construct(fields.value("root", saved["root"], {})) if saved else MISSING
        extra = {key: revive(tags.untagged(item)) for key, item in given.items() if key not in _keys(kind)}
        try:
            checked = fields.validate(new | extra, saved)
        except ValidationError as error:
            if kind is not form.cls and not own and any(found["type"] == "literal_error" for found in error.errors()):
                return MISSING  # such as another `role`, which makes it another subclass's
            raise
        written = [name for name in fields.forms if name not in saved]
        state = fields.load(saved | fields.save_all(checked, written, saved))  # its code changes nothing a second time
        if isinstance(old, BaseModel):
            state.model_fields_set.intersection_update({*new, *saved, *extra})
            (state.model_extra if state.model_extra is not None else {}).update(checked.model_extra or {})
        _keep_private(fields, old, state)
        return states.as_declared(kind, state)

    def _shown(self, kind: type, name: str, shown: Any) -> Any:
        return at(shown, hints.input_path(kind, name) if self._by_alias else (name,))

    def _mapping(self, form: Pairs | Keyed, old: Any, shown: Any, given: Any) -> Any:
        keys = {key_text(key): key for key in old}
        gone = [key for key in shown if key not in given and key in keys]
        result = {}
        for key, item in given.items():
            renamed = (was for was in gone if isinstance(form, Pairs) and says_the_same(shown[was], item))
            was = key if key in keys and key in shown else next(renamed, None)
            if isinstance(form, Keyed):
                name, part = key, form.members.get(key, UNTYPED)
            else:
                name, part = keys[key] if key in keys else form.parts[0].validate(key), form.parts[1]
            before = (MISSING, None) if was is None else (old[keys[was]], shown[was])
            result[name] = inside(key, self.value, part, *before, item)
        return result if form.holds(result) or isinstance(form, Pairs) else MISSING

    def _items(self, form: Items, old: Any, shown: list[Any], given: list[Any]) -> Any:
        if not isinstance(old, list | tuple | deque | set | frozenset) or len(form.forms(len(given))) != len(given):
            return MISSING
        before = list(old)
        shown = [plain(item) for item in before] if isinstance(old, set | frozenset) else shown
        if len(shown) != len(before):
            return MISSING
        origins = _origins(shown, tags.untagged(given))
        items = [
            inside(place, self.value, part, *((before[at], shown[at]) if at is not None else (MISSING, None)), item)
            for place, (part, item) in enumerate(zip(form.forms(len(given)), given, strict=True))
            for at in [place if form.is_fixed else origins.get(place)]
        ]
        return type(old)(*items) if hints.is_named_tuple(type(old)) else type(old)(items)


@lru_cache(maxsize=256)
def _fields(kind: type) -> Fields:
    return Fields(states.model_for(kind, {}))


def _paths(kind: type, name: str) -> list[tuple[Any, ...]]:
    """Its aliases, and its name unless that is another field's alias."""
    aliases = {key: hints.alias_paths(field) for key, field in hints.field_infos(kind).items()}
    is_taken = any((name,) in paths for paths in aliases.values())
    return [*aliases.get(name, ()), *([] if is_taken and aliases.get(name) else [(name,)])]


def _keys(kind: type) -> set[str]:
    return {path[0] for name in hints.members(kind) for path in _paths(kind, name)}


def _given(kind: type, name: str, given: dict[str, Any]) -> Any:
    found = [part for path in dict.fromkeys(_paths(kind, name)) if (part := at(given, path)) is not MISSING]
    if len(found) > 1:
        raise Unsavable(f'has "{name}" twice, under its name or an alias')
    return found[0] if found else MISSING


def _keep_private(fields: Fields, old: Any, state: BaseModel) -> None:
    """Those that were set from outside, and not those that the class derives."""
    if private := getattr(old, "__pydantic_private__", None):
        held = {name: value for name, value in fields_of(old).items() if name in fields.forms}
        derived = fields.load({name: fields.save(name, value, {}) for name, value in held.items()})
        for name, value in private.items():
            if not identical(getattr(derived, name, MISSING), value):
                setattr(state, name, value)


def _origins(shown: list[Any], given: list[Any]) -> dict[int, int]:
    """For each item that was shown, its place then by its place now. A changed one is the one it is most like."""
    origins = {place: place for place, pair in enumerate(zip(shown, given, strict=False)) if says_the_same(*pair)}
    gone = [place for place in range(len(shown)) if place not in origins]
    for likeness in (says_the_same, _shared_parts):
        for place, item in enumerate(given):
            if place not in origins and gone:
                score, _, was = max((likeness(shown[was], item), -abs(was - place), was) for was in gone)
                if score:
                    origins[place] = was
                    gone.remove(was)
    replaced = {place: place for place in gone if place not in origins and len(shown) == len(given)}
    return origins | replaced


def _shared_parts(a: Any, b: Any) -> float:
    """Parts that are the same count whole, and those that only share parts of their own count less."""
    if says_the_same(a, b):
        return 1
    if isinstance(a, dict) and isinstance(b, dict):
        return sum(_shared_parts(a[key], b[key]) for key in a.keys() & b.keys()) / (len(a) + 1)
    if isinstance(a, list) and isinstance(b, list):
        return sum(any(_shared_parts(item, other) for other in b) for item in a) / (len(a) + 1)
    return 0
