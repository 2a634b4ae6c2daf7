"""The forms of sequences, sets, mappings and TypedDicts."""

from collections import abc, deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, get_args, get_origin

from threadline.journal import tags
from threadline.journal.tags import TAG, VALUE
from threadline.journal.values import dumps, key_text
from threadline.logic.typed import hints
from threadline.logic.typed.exact import identical, inside
from threadline.logic.typed.form import UNTYPED, Form, Untyped, check_keys

SEQUENCES: dict[Any, type] = {kind: kind for kind in (list, tuple, set, frozenset, deque)} | {
    abc.Iterable: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}


class Items(Form):
    @cached_property
    def _container(self) -> Any:
        origin = get_origin(self.kind) or self.kind
        return SEQUENCES.get(origin, origin)

    @cached_property
    def _places(self) -> list[Form] | None:
        """For a tuple of a fixed length."""
        if hints.is_named_tuple(self._container):
            return [self._part(hints.members(self.kind).get(name, Any)) for name in self._container._fields]
        fixed = self._container is tuple and get_args(self.kind) and ... not in get_args(self.kind)
        return [self._part(item) for item in get_args(self.kind)] if fixed else None

    @cached_property
    def item(self) -> Form:
        return self._part((*get_args(self.kind), Any)[0])

    @property
    def is_fixed(self) -> bool:
        return self._places is not None

    def forms(self, count: int) -> list[Form]:
        return self._places or [self.item] * count

    def save(self, value: Any) -> Any:
        if not self.holds(value) or isinstance(value, str | bytes) or len(self.forms(len(value))) != len(value):
            return self.converted(value)
        pairs = enumerate(zip(self.forms(len(value)), value, strict=True))
        forms = [inside(index, form.save, item) for index, (form, item) in pairs]
        if isinstance(value, set | frozenset):
            forms.sort(key=dumps)
        if getattr(value, "maxlen", None) is not None:
            return self.exactly(deque(self.load(forms), value.maxlen))
        if isinstance(value, self._container) or get_origin(self.kind) is abc.Iterable:
            return forms
        return self.exactly(type(value)(self.load(forms)) if type(value) in SEQUENCES else value)

    def _load(self, form: Any) -> Any:
        if not isinstance(form, list) or len(self.forms(len(form))) != len(form):
            return self.revalidate(form)
        items = [part.load(item) for part, item in zip(self.forms(len(form)), form, strict=True)]
        return self._container(*items) if hints.is_named_tuple(self._container) else self._container(items)


class Pairs(Form):
    @cached_property
    def parts(self) -> tuple[Form, Form]:
        key, item, *_ = (*get_args(self.kind), Any, Any)
        return self._part(key), self._part(item)

    def save(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return self.converted(value)
        keys, items = self.parts
        if isinstance(keys, Untyped):
            check_keys(dict.fromkeys(value))
        pairs = [[inside(key, keys.save, key), inside(key, items.save, item)] for key, item in value.items()]
        form = {key_text(key): item for key, item in pairs}
        as_text = len(form) == len(pairs) and TAG not in form and list(form) != ["$bytes"]
        if as_text and (keys.kind is str or isinstance(keys, Untyped) or self._keys_come_back(pairs)):
            return form
        return tags.wrapped(tags.PAIRS, pairs)

    def _keys_come_back(self, pairs: Iterable[list[Any]]) -> bool:
        keys, _ = self.parts
        return all(identical(keys.attempt(key_text(key)), keys.load(key)) for key, _ in pairs)

    def _load(self, form: Any) -> Any:
        if not isinstance(form, dict):
            return self.revalidate(form)
        (keys, items), pairs = self.parts, form[VALUE] if tags.is_wrapped(form) else form.items()
        loaded = {keys.load(key): items.load(item) for key, item in pairs}
        if (get_origin(self.kind) or self.kind) in (dict, Mapping, abc.MutableMapping):
            return loaded
        empty = self.validate({})  # a defaultdict, say
        empty.update(loaded)
        return empty


class Keyed(Form):
    """A TypedDict."""

    @cached_property
    def members(self) -> dict[str, Form]:
        return {name: self._part(hint) for name, hint in hints.members(self.kind).items()}

    @cached_property
    def _required(self) -> set[str]:
        return hints.required_keys(get_origin(self.kind) or self.kind)

    def holds(self, value: Any) -> bool:
        return isinstance(value, dict) and self._required <= value.keys()

    def save(self, value: Any) -> Any:
        if not self.holds(value):
            return self.converted(value)
        return {key: inside(key, self.members.get(key, UNTYPED).save, item) for key, item in value.items()}

    def _load(self, form: Any) -> Any:
        if not self.holds(form):
            return self.revalidate(form)
        return {key: member.load(form[key]) for key, member in self.members.items() if key in form}
