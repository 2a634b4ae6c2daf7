"""Running a graph's migration, and finding out what it does with the keys that today's model lacks.

A migration may copy an old field and leave it in place. Were that field kept, the next migration would copy its
stale value again. So each such key is taken out, and then changed, to see whether today's fields depend on it. Since
both may happen to change nothing, it is also swapped for an object that notices being looked at.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadline.journal import tags
from threadline.journal.values import plain, revive, same
from threadline.logic.engine.draft import Code, Stop, user_code
from threadline.logic.programs import hidden
from threadline.logic.programs.hidden import Path, Pattern
from threadline.logic.programs.shape import Misfit

Values = dict[str, Any]
Migrate = Callable[[Mapping[str, Any]], Values]
Comparer = Callable[[Values, Values], set[str]]


def migrated(code: Code, values: Mapping[str, Any]) -> Values:
    if code.graph.migrate is None:
        return dict(values)
    with user_code("The graph's migration failed"):
        given = _as_given(values)
        returned = code.graph.migrate(given)
        result: Values = plain(tags.rewrapped(dict(given if returned is None else returned)))
    return result


def _as_given(values: Mapping[str, Any]) -> Values:
    given: Values = tags.unwrapped(revive(dict(values))) if tags.has_tags(dict(values)) else revive(dict(values))
    return given


def to_keep(code: Code, migrate: Migrate, before: Values, after: Values, given: Mapping[str, Any]) -> list[Path]:
    """The keys of `after | given` that the model lacks, that were saved, and that nothing has used up.

    `migrate` turned `before` into `after`. A nested model's validator may use a key up too.
    """
    shape = code.graph.shape
    saved = shape.hidden_keys(after)
    found = shape.hidden_keys(after | dict(given)) if given else saved
    patterns = set(saved.values())
    kept = {
        path: pattern
        for path, pattern in found.items()
        if (path[0] in before if len(path) == 1 else pattern in patterns or hidden.has(after, path))
    }
    groups: dict[Pattern, list[Path]] = defaultdict(list)
    for path, pattern in (kept | saved).items():
        groups[pattern].append(path)
    trial = _Trial(code, migrate, [*kept, *saved])
    # A key that the migration moved is only in `after`. One may also stand in for another that is used up.
    for values in (before,) if same(before, after) else (before, after):
        while used := [key for key, paths in groups.items() if trial.uses(values, paths)]:
            values = hidden.without(values, [path for key in used for path in groups.pop(key)])
    return [path for path, pattern in kept.items() if pattern in groups]


def to_migrate(code: Code, values: Values) -> Values:
    """What `migrate` gets: the state, without anything that it would copy over a better value."""
    values = _without_defaults(code, values)

    def is_stale(name: str, written: set[str]) -> bool:
        targets = dependants(code, values, name) & written
        return any(target not in dependants(code, values, target) for target in targets)

    hidden_ones = code.frame.written_since_hidden.items() if code.graph.migrate else ()
    stale = {name for name, written in hidden_ones if name not in code.graph.shape.fields and is_stale(name, written)}
    return {name: value for name, value in values.items() if name not in stale}


def _without_defaults(code: Code, values: Values) -> Values:
    """A rollback fills in a renamed field's default, which must not replace the real value."""
    shape, filled = code.graph.shape, [path for paths in code.frame.defaults.values() for path in paths]
    if not (filled and code.graph.migrate):
        return values
    lacking = shape.hidden_keys(values)
    bare: Values = hidden.without(values, [path for path in filled if path in lacking])
    with suppress(Stop):
        usual, seen = migrated(code, values), hidden.without(values, lacking)
        differing = set(differences(usual, migrated(code, bare))) - set(differences(usual, migrated(code, values)))
        if any(hidden.has(seen, path) for path in differing):
            return bare
    return values


def dependants(code: Code, values: Values, name: str) -> set[str]:
    """Today's fields that the migration makes from this one."""
    return set(map(str, _Trial(code, partial(migrated, code), []).dependants(values, [(name,)])))


def looks_at(code: Code, values: Values, paths: Collection[Path]) -> bool:
    """Whether the migration examines what is at these paths, and not merely as it would any key beside them."""

    def trips(places: Iterable[Path]) -> bool:
        given = _as_given(values)
        hidden.put(given, places, _Tripwire())
        try:
            with user_code("The graph's migration failed"):
                migrate(given)
        except Stop:
            return True
        return False

    migrate, present = code.graph.migrate or dict, [path for path in paths if hidden.has(values, path)]
    return trips(present) and not trips((*path[:-1], "no such key") for path in present)


class _Tripwire:
    """It can be moved or copied. Anything else raises."""

    def _trip(self, *_: object) -> Any:
        raise LookupError

    __eq__ = __bool__ = __hash__ = __str__ = _trip
    __class__ = property(_trip)  # for `isinstance`

    def __deepcopy__(self, memo: object) -> "_Tripwire":
        return self


def comparer(code: Code, current: Values, *given: Values) -> Comparer:
    """A function that gives the fields in which two migrated states differ, as today's model reads them.

    It passes over what differs each time that one of `given` is migrated, such as a new id.
    """
    shape = code.graph.shape

    def as_read(a: Values, b: Values) -> set[Path]:
        for repairs in ({}, current):  # an edit may have supplied what the migration doesn't
            with suppress(Misfit):
                return set(differences(shape.as_read(repairs | a), shape.as_read(repairs | b)))
        return {path for path in differences(a, b) if path[0] in shape.fields}

    noise = {path for values in given for path in as_read(migrated(code, values), migrated(code, values))}
    return lambda a, b: {str(path[0]) for path in as_read(a, b) - noise}


@dataclass(frozen=True)
class _Trial:
    code: Code
    migrate: Migrate
    unseen: Collection[Path]  # nested keys that are no part of the outcome

    def uses(self, values: Values, paths: Collection[Path]) -> bool:
        return bool(self.dependants(values, paths)) or (self.migrate is not dict and looks_at(self.code, values, paths))

    def dependants(self, values: Values, paths: Collection[Path]) -> set[str | int]:
        """Today's fields that depend on what is at these paths."""
        if not any(hidden.has(values, path) for path in paths):
            return set()
        try:
            usual = self._outcome(self.migrate(values))
        except Stop:
            return set()
        differing: set[Path] = set()
        for other in (hidden.without(values, paths), hidden.replaced(values, paths, _another)):
            try:
                after = self.migrate(other)
            except Stop:  # it reads the key, so whatever it changes may come from there
                after = values
            differing.update(differences(usual, self._outcome(after)))
        if differing:  # it may read a clock, or make an id
            differing.difference_update(differences(usual, self._outcome(self.migrate(values))))
        return {path[0] for path in differing}

    def _outcome(self, after: Values) -> Values:
        """Each field as the migration leaves it, and as the model reads it if a validator may use a nested key."""
        shape, seen, typed = self.code.graph.shape, hidden.without(after, self.unseen), {}
        if any(len(path) > 1 for path in self.unseen):
            with suppress(Exception):  # an edit may be the repair for a state that doesn't fit
                typed = shape.as_read(after)
        return {name: [seen[name], typed.get(name)] for name in shape.fields if name in seen}


def _another(value: Any) -> Any:
    """A different value, of the same type where there is one."""
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1 if value + 1 != value else 0.0
        case dict():
            return {key: _another(item) for key, item in value.items()} or {"x": "x"}
        case list():
            return [_another(item) for item in value] or ["x"]
    return f"x{value}x"


def differences(a: Any, b: Any, path: Path = ()) -> Iterator[Path]:
    if same(a, b):
        return
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if not (isinstance(a, dict) and isinstance(b, dict)):
        yield path
        return
    for key in a.keys() | b.keys():
        yield from differences(a[key], b[key], (*path, key)) if key in a and key in b else [(*path, key)]
