"""A value as a model or a person is shown it, and as they give it back: JSON, with aliases."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_jsonable_python

from threadline.journal.values import MAX_DEPTH, key_text, plain
from threadline.logic.typed import hints
from threadline.logic.typed.exact import excluded, fields_of, is_default

MISSING: Any = object()
MASK = "**********"  # how pydantic writes a secret


def own_json(value: Any, _depth: int = 0, **options: Any) -> Any:
    """`options` are those of pydantic's dumps. Raises ValueError."""
    if _depth > MAX_DEPTH:
        return plain(value, _depth)
    if isinstance(value, BaseModel):
        with suppress(ValueError):  # bytes that aren't text
            return plain(value.model_dump(mode="json", by_alias=True, warnings=False, **options), _depth)
        return plain(value.model_dump(by_alias=True, warnings=False, **options), _depth)
    if is_pydantic_dataclass(type(value)):
        with suppress(ValueError):
            return plain(to_jsonable_python(value, by_alias=True, round_trip=bool(options.get("round_trip"))), _depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(zip(map(key_text, value), _each(value.values(), _depth, options), strict=True))
    return _each(value, _depth, options) if isinstance(value, list | tuple | deque) else plain(value, _depth)


def _each(items: Any, depth: int, options: dict[str, Any]) -> list[Any]:
    return [own_json(item, depth + 1, **options) for item in items]


def as_it_is(value: Any, unset: bool) -> Any:
    """With no serializer, which may round or hide, and with the keys that validation reads. Raises ValueError.

    unset: include the fields that nobody set, and that hold their default.
    """
    if isinstance(value, RootModel):
        return as_it_is(value.root, unset)
    if hints.is_record(kind := type(value)):
        shown: dict[str, Any] = {}
        for name, item in fields_of(value).items():
            is_unset = isinstance(value, BaseModel) and name not in value.model_fields_set
            if not (is_unset and (not unset or excluded(kind, name)) and is_default(kind, name, item)):
                _put(shown, hints.input_path(kind, name), as_it_is(item, unset))
        return shown
    if isinstance(value, Mapping):
        return {key_text(key): as_it_is(item, unset) for key, item in value.items()}
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return value.decode()
    return [as_it_is(item, unset) for item in value] if isinstance(value, list | tuple | deque) else plain(value)


def _put(holder: Any, path: Sequence[Any], item: Any) -> None:
    key, *rest = path
    if isinstance(holder, list):
        holder += [None] * (max(key + 1, -key) - len(holder))
    if not rest:
        holder[key] = item
        return
    if at(holder, [key]) in (None, MISSING):
        holder[key] = [] if isinstance(rest[0], int) else {}
    _put(holder[key], rest, item)


def mark_unset(value: Any, shown: Any) -> None:
    """A saved form has every field. Those that were not shown had not been set, which `exclude_unset` goes by."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(value, RootModel):
        pairs = [(value.root, shown)]
    elif hints.is_record(type(value)):
        found = {
            name: (item, at(shown, hints.input_path(type(value), name))) for name, item in fields_of(value).items()
        }
        pairs = list(found.values())
        if isinstance(value, BaseModel):
            value.model_fields_set.difference_update(name for name, pair in found.items() if pair[1] is MISSING)
    elif isinstance(value, Mapping):
        pairs = [(item, at(shown, (key_text(key),))) for key, item in value.items()]
    elif isinstance(value, list | tuple | deque) and isinstance(shown, list):
        pairs = list(zip(value, shown, strict=False))
    for item, part in pairs:
        if isinstance(part, list | dict):
            mark_unset(item, part)


def at(form: Any, path: Sequence[str | int]) -> Any:
    """The part of a JSON value at a path, or MISSING."""
    for key in path:
        if isinstance(form, list) and isinstance(key, int) and -len(form) <= key < len(form):
            form = form[key]
        else:
            form = form.get(key, MISSING) if isinstance(form, dict) else MISSING
    return form


def says_the_same(a: Any, b: Any) -> bool:
    """Whether two JSON values differ only in wording, as 120, 120.0 and "120" do."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(says_the_same(item, b[key]) for key, item in a.items())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(says_the_same, a, b))
    if {type(a), type(b)} in ({str, int}, {str, float}):
        with suppress(ArithmeticError):
            return Decimal(str(a)) == Decimal(str(b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
