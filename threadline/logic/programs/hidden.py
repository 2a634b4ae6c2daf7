"""Keys of a saved value that today's model lacks: finding them, taking them out, and putting them back."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, RootModel

from threadline.journal import tags
from threadline.journal.values import key_text, plain, same
from threadline.logic.typed.outside import MISSING, at

Path = tuple[str | int, ...]
Pattern = tuple[str | None, ...]  # a path, with None for any item of a list or a dict


def find(
    saved: Any, typed: Any, typed_dicts: Collection[set[str]], path: Path, pattern: Pattern
) -> Iterator[tuple[Path, Pattern]]:
    """`typed` is what `saved` validates to. `typed_dicts` are the keys of each TypedDict in the model."""
    while isinstance(typed, RootModel):
        typed = typed.root
    if isinstance(saved, list) and isinstance(typed, list | tuple | deque) and len(saved) == len(typed):
        for index, (item, typed_item) in enumerate(zip(saved, typed, strict=True)):
            if isinstance(item, list | dict):
                yield from find(item, typed_item, typed_dicts, (*path, index), (*pattern, None))
    if not isinstance(saved, dict) or tags.is_wrapped(saved):
        return
    if isinstance(typed, BaseModel):
        known = {name: getattr(typed, name) for name in type(typed).model_fields}
        closed = typed.model_config.get("extra") != "allow"
    elif dataclasses.is_dataclass(typed):
        known, closed = {field.name: getattr(typed, field.name) for field in dataclasses.fields(typed)}, True
    elif isinstance(typed, Mapping):
        known = {key_text(key): item for key, item in typed.items()}
        closed = any(known.keys() <= keys for keys in typed_dicts)
    else:
        return
    for key, item in saved.items():
        if key in known:
            if isinstance(item, list | dict):
                step = None if isinstance(typed, Mapping) and not closed else key
                yield from find(item, known[key], typed_dicts, (*path, key), (*pattern, step))
        elif (
            closed and key not in tags.KEYS and not has(plain(typed), (key,))
        ):  # a model's own serializer may write other keys
            yield (*path, key), (*pattern, key)


def has(value: Any, path: Path) -> bool:
    return at(value, path) is not MISSING


def without(value: Any, paths: Iterable[Path]) -> Any:
    return replaced(value, paths, lambda _: MISSING)


def replaced(value: Any, paths: Iterable[Path], change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied at each path that exists. It shares all else with `value`."""
    inside: dict[str | int, list[Path]] = defaultdict(list)
    for path in paths:
        if not path:
            return change(value)
        inside[path[0]].append(path[1:])
    if not inside or not isinstance(value, list | dict):
        return value
    items = value.items() if isinstance(value, dict) else enumerate(value)
    new = {key: replaced(item, inside[key], change) if key in inside else item for key, item in items}
    new = {key: item for key, item in new.items() if item is not MISSING}
    return new if isinstance(value, dict) else list(new.values())


def put_back(saved: Any, paths: Iterable[Path], into: Any) -> None:
    """Undo `without`, in a copy of the value that has been through the model."""
    for path in paths:
        put(into, [path], at(saved, path))


def put(into: Any, paths: Iterable[Path], item: Any) -> None:
    """Set the key at each path whose object exists."""
    for path in paths:
        if isinstance(holder := at(into, path[:-1]), dict):
            holder[path[-1]] = item


def carried(saved: Any, seen: Any, written: Any) -> Any:
    """What was written, with the hidden keys of each object that it left as it was. `seen` is `saved` without them.

    An object that was changed may stand for another thing now, so the old one's keys are not given to it.
    """
    if same(seen, written):
        return saved
    if all(isinstance(value, dict) for value in (saved, seen, written)):
        return {
            key: carried(saved[key], seen[key], item) if key in saved and key in seen else item
            for key, item in written.items()
        }
    if not all(isinstance(value, list) for value in (saved, seen, written)) or len(saved) != len(seen):
        return written
    return _carried_items(saved, seen, written)


def _carried_items(saved: list[Any], seen: list[Any], written: list[Any]) -> list[Any]:
    """Items that look alike and hide different keys get them only where it is plain which is which."""
    old, new = list(map(repr, seen)), list(map(repr, written))
    starts = [i for i, look in enumerate(new) if [look] == old[:1] and new[i : i + len(old)] == old]
    if len(starts) == 1:  # the list is there whole, with more around it
        return [*written[: starts[0]], *saved, *written[starts[0] + len(old) :]]
    items, were = list(written), _places(old)
    for look, places in _places(new).items():
        originals = [saved[index] for index in were.get(look, ())]
        alike = len(places) <= len(originals) and all(same(item, originals[0]) for item in originals)
        if alike or places == were.get(look):
            for index, item in zip(places, originals, strict=False):
                items[index] = item
    return items


def _places(looks: list[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, look in enumerate(looks):
        places[look].append(index)
    return places
