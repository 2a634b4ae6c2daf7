"""Python values as plain JSON. docs/values.md lists the stand-ins for what JSON can't hold."""

import base64
import binascii
import dataclasses
import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_SURROGATE = re.compile("[\ud800-\udfff]")
_BYTES = "$bytes"
ATOMS = frozenset({str, int, float, bool, type(None)})
_MAX_BITS = 14_000  # Python refuses to print integers of more than 4,300 digits
MAX_DEPTH = 100
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def clean(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which UTF-8 can't carry."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: object, _depth: int = 0) -> Any:
    """A copy made of JSON types alone. Raises ValueError for a value that has no such form."""
    if _depth > MAX_DEPTH:
        raise ValueError(f"the value is nested more than {MAX_DEPTH} deep, or contains itself")
    deeper = _depth + 1
    match value:
        case None | bool():
            return value
        case Enum():
            return plain(value.value, deeper)
        case str():
            return clean(str(value))
        case int():
            return int(value) if value.bit_length() <= _MAX_BITS else hex(value)
        case float():
            return float(value) if math.isfinite(value) else json.dumps(value)
        case bytes() | bytearray() | memoryview():
            return {_BYTES: base64.b64encode(value).decode()}
        case Mapping():
            return {key_text(key): plain(item, deeper) for key, item in value.items()}
        case list() | tuple() | deque():
            return [plain(item, deeper) for item in value]
        case set() | frozenset():
            return sorted((plain(item, deeper) for item in value), key=dumps)
        case BaseModel():
            return plain(value.model_dump(round_trip=True, by_alias=False, warnings=False), deeper)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name), deeper) for field in dataclasses.fields(value)}
    return plain(to_jsonable_python(value), deeper)


def key_text(key: object) -> str:
    converted = plain(key)
    return converted if isinstance(converted, str) else dumps(converted)


def revive(value: Any) -> Any:
    """A private copy of a plain value with its bytes restored, ready for pydantic to validate."""
    if isinstance(value, list):
        return value.copy() if ATOMS.issuperset(map(type, value)) else [revive(item) for item in value]
    if isinstance(value, dict):
        if len(value) == 1 and isinstance(value.get(_BYTES), str):
            try:
                return base64.b64decode(value[_BYTES], validate=True)
            except (binascii.Error, ValueError):
                pass
        return {key: revive(item) for key, item in value.items()}
    return value


def same(a: Any, b: Any) -> bool:
    """Whether two plain values are written alike. `==` takes 1, 1.0 and True for one, and ignores the order of keys."""
    return a is b or (a == b and (isinstance(a, str) or repr(a) == repr(b)))


def dumps(value: Any) -> str:
    """Compact JSON for a plain value, with keys in their own order."""
    return _COMPACT.encode(value)


def loads(text: str | bytes) -> Any:
    """A plain value from JSON that came from outside. Raises ValueError."""
    try:
        return plain(json.loads(text))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def as_text(value: Any) -> str:
    """A plain value as a model or a person reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def cut(text: str, width: int) -> str:
    """At most `width` characters. Redaction knows a cut by its mark."""
    return text if len(text) <= width else text[: width - 1] + "…"


def brief(value: Any, width: int = 80) -> str:
    """A plain value on one line of at most `width` characters."""
    return cut(" ".join(cut(as_text(value), width * 4).split()), width)


def fingerprint(*parts: Any) -> str:
    """A SHA-256 of plain values that doesn't depend on the order of keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
