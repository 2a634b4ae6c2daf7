"""ADK's state and tool results are any Python values. Here they become JSON, and come back as what they were."""

import base64
import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from threadline.errors import DefinitionError
from threadline.journal.values import MAX_DEPTH, clean, dumps, plain

TYPE = "$type"
_TEXTS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
    float: (repr, float),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
}


def encode(value: Any, *, exact: bool = True, _depth: int = 0) -> Any:
    """Plain JSON stays as it is. What can't come back raises ValueError, or without `exact`, is written as JSON."""
    if _depth > MAX_DEPTH // 4:
        raise ValueError("it is nested too deeply, or contains itself")

    def inner(item: Any) -> Any:
        return encode(item, exact=exact, _depth=_depth + 1)

    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is str:
        return clean(value)
    if kind is list:
        return list(map(inner, value))
    if kind is dict and TYPE not in value and all(type(key) is str for key in value):
        return {clean(key): inner(item) for key, item in value.items()}
    name = f"{kind.__module__}:{kind.__qualname__}"
    if kind in _TEXTS:
        return {TYPE: name, "value": _TEXTS[kind][0](value)}
    if kind is dict:
        return {TYPE: name, "value": [[inner(key), inner(item)] for key, item in value.items()]}
    if kind is tuple:
        return {TYPE: name, "value": list(map(inner, value))}
    if kind in (set, frozenset):
        return {TYPE: name, "value": sorted(map(inner, value), key=dumps)}
    if _find(name) is kind:
        if isinstance(value, Enum):
            return {TYPE: name, "value": inner(value.value)}
        if (fields := _fields(value)) is not None:
            return {TYPE: name, "value": inner(fields)}
    if exact:
        raise ValueError(f"it holds a {kind.__qualname__}")
    return inner(shown(value))


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        known = type(value).model_fields
        unset = {name for name, field in known.items() if field.default is None} - value.model_fields_set
        return {name: item for name, item in value if item is not None or name not in unset}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def decode(form: Any, *, exact: bool = True) -> Any:
    """A new copy. A class that is gone raises DefinitionError, or without `exact`, leaves its fields as a dict."""
    if isinstance(form, list):
        return [decode(item, exact=exact) for item in form]
    if not isinstance(form, dict):
        return form
    if form.keys() != {TYPE, "value"}:
        return {key: decode(item, exact=exact) for key, item in form.items()}
    kind, value = _find(form[TYPE]), decode(form["value"], exact=exact)
    if kind in _TEXTS:
        return _TEXTS[kind][1](value)
    if kind and (kind in (dict, tuple, set, frozenset) or issubclass(kind, Enum)):
        return kind(value)
    if kind and issubclass(kind, BaseModel):
        return kind.model_construct(**value)
    if kind and dataclasses.is_dataclass(kind):
        made: Any = object.__new__(kind)
        for name, item in value.items():
            object.__setattr__(made, name, item)
        return made
    if exact:
        raise DefinitionError(
            f"The saved state holds a {form[TYPE]}, and this worker has no such class. "
            "Put it back, and import its module when the worker starts."
        )
    return value


def _find(name: str) -> type | None:
    """Only among loaded modules, so that nothing in a journal can cause an import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def encode_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Raises DefinitionError."""
    encoded = {}
    for key, value in state.items():
        try:
            encoded[key] = encode(value)
        except ValueError as problem:
            raise DefinitionError(
                f"ADK's state[\"{key}\"] can't be saved: {problem}. State can hold JSON, dates, and pydantic models, "
                "dataclasses and enums that are defined at the top of a module."
            ) from None
    return encoded


def decode_state(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: decode(form) for key, form in state.items()}


def shown(value: Any, *, by_alias: bool = True) -> Any:
    """As plain JSON, for readers."""
    try:
        return plain(to_jsonable_python(value, by_alias=by_alias, serialize_unknown=True, bytes_mode="base64"))
    except ValueError:
        return clean(repr(value))
