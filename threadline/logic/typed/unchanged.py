"""Edits of a value that was validated already. What a person leaves as it was shown must not be validated twice."""

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import RootModel

from threadline.journal import tags
from threadline.journal.values import key_text
from threadline.logic.typed import hints
from threadline.logic.typed.exact import Unsavable, fields_of, identical, inside
from threadline.logic.typed.outside import MISSING, at, says_the_same

_SEQUENCES = (list, tuple, deque)
_UNCLEAR = (
    "would be changed by a second validation, and it isn't clear which of its parts the edit leaves. "
    "Change items apart from adding or removing any, or give instances"
)


@dataclass(frozen=True)
class Edit:
    """One part of a value, before and after an edit."""

    old: Any  # valid
    shown: Any  # as JSON
    given: Any  # as JSON, with any tags
    again: Any  # what validation makes of `shown`, or MISSING
    new: Any  # what it makes of `given`
    by_alias: bool = False

    def result(self) -> Any:
        """`new`, with the old value of each part that was left alone. Raises Unsavable."""
        is_instance = hints.is_record(type(self.new)) and tags.tag_of(self.given) is not None
        if is_instance or identical(self.old, self.again):
            return self.new
        if says_the_same(self.shown, tags.untagged(self.given)):
            if self.again is MISSING or identical(self.again, self.new):
                return self.old
            if tags.is_wrapped(self.given):  # the same moment in another zone, say
                return self.new
        return self._by_parts()

    def _by_parts(self) -> Any:
        old, new, given = self.old, self.new, self.given
        if isinstance(old, RootModel) and type(new) is type(old):
            again = getattr(self.again, "root", MISSING)
            return new.model_construct(Edit(old.root, self.shown, given, again, new.root, self.by_alias).result())
        if tags.is_wrapped(given):
            is_pairs = given[tags.TAG] == tags.PAIRS
            given = {key_text(tags.untagged(k)): v for k, v in given[tags.VALUE]} if is_pairs else given[tags.VALUE]
        if isinstance(given, dict) and isinstance(self.shown, dict):
            if hints.is_record(type(new)) and isinstance(old, type(new)):
                return self._record(given)
            if isinstance(old, Mapping) and isinstance(new, dict):
                return self._mapping(given)
        if isinstance(given, list) and isinstance(self.shown, list) and isinstance(old, _SEQUENCES):
            return self._items(given)
        if isinstance(old, set | frozenset) and old - new and isinstance(given, list):
            if any(says_the_same(item, other) for item in self.shown for other in tags.untagged(given)):
                raise Unsavable(_UNCLEAR)
        elif says_the_same(self.shown, tags.untagged(given)):
            raise Unsavable(_UNCLEAR)
        return new

    def _part(self, key: object, old: Any, shown: Any, given: Any, again: Any, new: Any) -> Any:
        if any(part is MISSING for part in (old, shown, given)):
            return new
        return inside(key, Edit(old, shown, given, again, new, self.by_alias).result)

    def _record(self, given: dict[str, Any]) -> Any:
        old, new = fields_of(self.old), fields_of(self.new)
        again = fields_of(self.again) if type(self.again) is type(self.new) else {}
        paths = {name: hints.input_path(type(self.old), name) if self.by_alias else (name,) for name in old}
        own = [
            name for name in old if name not in hints.members(type(self.new)) and type(self.old) is not type(self.new)
        ]
        kept = [name for name in own if at(given, paths[name]) is not MISSING]
        if own and not kept:  # it was a subclass, and nothing of that is left
            return self.new
        for name in own:
            if not says_the_same(at(self.shown, paths[name]), tags.untagged(at(given, paths[name]))):
                raise Unsavable(f'is a {type(self.old).__name__}. To change its "{name}", give an instance')
        record = copy.copy(self.new if type(self.old) is type(self.new) else self.old)
        for name in new.keys() & old.keys() & hints.members(type(self.new)).keys():
            sides = (old[name], at(self.shown, paths[name]), at(given, paths[name]), again.get(name, MISSING))
            object.__setattr__(record, name, self._part(name, *sides, new[name]))
        if private := getattr(self.old, "__pydantic_private__", None):
            record.__pydantic_private__.update(private)
        return record

    def _mapping(self, given: dict[str, Any]) -> Any:
        result, again = copy.copy(self.new), self.again if isinstance(self.again, Mapping) else {}
        for key, item in self.new.items():
            shown, sent = (at(side, (key_text(key),)) for side in (self.shown, given))
            result[key] = self._part(key, self.old.get(key, MISSING), shown, sent, again.get(key, MISSING), item)
        if any(key_text(key) in given and key not in result for key in self.old):  # validation changes its keys
            raise Unsavable(_UNCLEAR)
        return result

    def _items(self, given: list[Any]) -> Any:
        old, new, shown = list(self.old), self.new, self.shown
        if not isinstance(new, _SEQUENCES) or (len(new), len(old)) != (len(given), len(shown)):
            raise Unsavable(_UNCLEAR)
        again = list(self.again) if isinstance(self.again, _SEQUENCES) else []
        again = again if len(again) == len(old) else [MISSING] * len(old)
        origins, gone = _origins(shown, tags.untagged(given))
        fresh = [item for place, item in enumerate(given) if place not in origins and not tags.tag_of(item)]
        if any(isinstance(item, list | dict) for item in fresh) and any(not identical(old[i], again[i]) for i in gone):
            raise Unsavable(_UNCLEAR)
        items = [
            self._part(place, old[i], shown[i], given[place], again[i], item)
            if (i := origins.get(place)) is not None
            else item
            for place, item in enumerate(new)
        ]
        return type(new)(*items) if hints.is_named_tuple(type(new)) else type(new)(items)


def _origins(shown: list[Any], given: list[Any]) -> tuple[dict[int, int], list[int]]:
    """For each item that was shown, its place then by its place now. And the places of those that are gone."""
    origins = {place: place for place, pair in enumerate(zip(shown, given, strict=False)) if says_the_same(*pair)}
    gone = [place for place in range(len(shown)) if place not in origins]
    for place, item in enumerate(given):
        if place not in origins and (found := [was for was in gone if says_the_same(shown[was], item)]):
            origins[place] = found[0]
            gone.remove(found[0])
    if gone == [place for place in range(len(given)) if place not in origins]:  # each was changed where it stood
        return origins | {place: place for place in gone}, []
    return origins, gone
