"""A value with a tag on all that JSON lacks, for where its declared type isn't known or doesn't say enough."""

import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr, TypeAdapter

from threadline.errors import ThreadlineError
from threadline.journal import tags
from threadline.journal.tags import PRIVATE, TAG, UNSAVED, VALUE, ZONE
from threadline.journal.values import MAX_DEPTH, clean, dumps, plain, revive
from threadline.logic.typed import hints, hooks

T = TypeVar("T")
Builder = Callable[[type, dict[str, Any]], Any]

SECRETS = (Secret, SecretStr, SecretBytes)
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_SCALARS = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal, UUID, type(Path()), float)}
_WHY, _MAXLEN = "$why", "$maxlen"
EXCLUDED = "has exclude=True, so its value wouldn't come back. Take that off, or leave the field at its default"


class Unsavable(ThreadlineError, ValueError):
    """A value has no saved form that comes back equal."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason, self.path = reason, list[object]()

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))} {self.reason}".strip()


def inside(key: object, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function on a part of a value, so that a refusal names that part."""
    try:
        return function(*arguments)
    except Unsavable as error:
        error.path.insert(0, key)
        raise


def name_of(kind: type) -> str:
    known = kind in _SCALARS.values() or kind.__module__ == "builtins"
    return kind.__name__ if known else f"{kind.__module__}:{kind.__name__}"


def class_named(name: str, classes: Collection[type]) -> type | None:
    """The module only settles a tie, since a class may move, and a client may have it in `__main__`."""
    alike = [kind for kind in classes if kind.__name__ == name.rpartition(":")[2]]
    found = [kind for kind in alike if name_of(kind) == name] or alike[: len(alike) == 1]
    return found[-1] if found else None


def fields_of(record: Any) -> dict[str, Any]:
    """The values of a model's or a dataclass's fields, with a model's extra ones."""
    if isinstance(record, BaseModel):
        held = vars(record)
        return {name: held[name] for name in type(record).model_fields if name in held} | (record.model_extra or {})
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def listed(value: Any) -> Any:
    """With a list for each iterator: pydantic validates an `Iterable` only as it is read, which it can be once."""
    if isinstance(value, Iterator) or type(value) is list:
        return [listed(item) for item in value]
    if type(value) is tuple:
        return tuple(map(listed, value))
    if isinstance(value, dict):
        value.update({key: listed(item) for key, item in value.items()})
    elif hints.is_record(type(value)):
        for name, item in fields_of(value).items():
            if name not in (getattr(value, "model_extra", None) or ()):
                object.__setattr__(value, name, listed(item))
    return value


def private_data(record: Any) -> dict[str, Any]:
    """Those of a model's private attributes that hold data, and not, say, a lock or a client."""
    found = {}
    for name, value in (getattr(record, "__pydantic_private__", None) or {}).items():
        with suppress(ValueError):
            if identical(restore(form := exact(value)), value):
                found[name] = form
    return found


def excluded(kind: type, name: str) -> bool:
    field = hints.field_infos(kind).get(name)
    return field is not None and bool(field.exclude)


def zone_of(moment: datetime | time) -> str | None:
    """The name of its time zone, if an offset doesn't say all."""
    zone = moment.tzinfo
    if zone is None or (zone.utcoffset(None) is not None and not isinstance(zone, ZoneInfo)):
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's, or pytz's
        return str(name)
    raise Unsavable(f"is in a time zone with no name ({type(zone).__name__}). Use a zoneinfo.ZoneInfo")


def exact(value: Any, _depth: int = 0) -> Any:
    """Raises ValueError for a value that has no JSON form at all."""
    if _depth > MAX_DEPTH:
        raise ValueError(f"the value is nested more than {MAX_DEPTH} deep, or contains itself")
    deeper, kind = _depth + 1, type(value)
    if isinstance(value, Iterator):
        raise ValueError("an iterator can be read only once")
    if isinstance(value, SECRETS):
        return _unsaved(plain(value), "is a secret, and secrets are never saved")
    if isinstance(value, Enum):
        return tags.wrapped(name_of(kind), plain(value))
    if isinstance(value, RootModel):
        return tags.wrapped(name_of(kind), exact(value.root, deeper))
    if hints.is_record(kind):
        return _record(value, deeper)
    if isinstance(value, Mapping):
        if all(type(key) is str and key != TAG for key in value):  # `{"$bytes": ...}` is bytes, as `state()` has them
            return {clean(key): exact(item, deeper) for key, item in value.items()}
        return tags.wrapped(tags.PAIRS, [[exact(key, deeper), exact(item, deeper)] for key, item in value.items()])
    if isinstance(value, list):
        return [exact(item, deeper) for item in value]
    if name := next((name for name, base in _COLLECTIONS.items() if isinstance(value, base)), None):
        items = [exact(item, deeper) for item in value]
        bound = {_MAXLEN: value.maxlen} if getattr(value, "maxlen", None) is not None else {}
        return tags.wrapped(name, sorted(items, key=dumps) if "set" in name else items) | bound
    form = plain(value)
    if isinstance(value, re.Pattern) and value != re.compile(value.pattern):
        return _unsaved(form, "is a pattern with flags. Write them in the pattern, as in (?i)")
    if isinstance(value, str | bytes | bytearray) or type(form) is kind:
        return form
    try:
        zone = {ZONE: name} if isinstance(value, datetime | time) and (name := zone_of(value)) else {}
    except Unsavable as error:
        return _unsaved(form, error.reason)
    return tags.wrapped(name_of(kind), form) | zone


def tagged(value: Any, bare: Any) -> Any:
    """`bare` is its plain form, which stands where a part has a JSON form only through a serializer."""
    try:
        return exact(value)
    except ValueError:
        return bare


def _unsaved(form: Any, reason: str) -> dict[str, Any]:
    return tags.wrapped(UNSAVED, form) | {_WHY: reason}


def _record(record: Any, depth: int) -> dict[str, Any]:
    kind: type = type(record)
    form: dict[str, Any] = {TAG: name_of(kind)}
    for name, value in fields_of(record).items():
        if not excluded(kind, name):
            # A serializer's output is validated when it is loaded, and this is not its output.
            as_is = name in _serialized(kind)
            form[name] = tags.wrapped(tags.AS_IS, exact(value, depth)) if as_is else exact(value, depth)
        elif not is_default(kind, name, value):
            form[name] = _unsaved(None, EXCLUDED)
    return form | ({PRIVATE: private} if (private := private_data(record)) else {})


@lru_cache(maxsize=1024)
def _serialized(kind: type) -> set[str]:
    return {name for name, hint in hints.members(kind).items() if hooks.has_serializer(hints.metadata_in(hint))}


def is_default(kind: type, name: str, value: Any) -> bool:
    with suppress(KeyError, ValueError):  # an extra field, or a factory that needs the other fields
        return identical(hints.field_infos(kind)[name].get_default(call_default_factory=True), value)
    return False


def restore(form: Any, classes: Collection[type] = (), build: Builder | None = None) -> Any:
    """Undo `exact`. `build` makes a record of one of `classes` from its form. Any other is left a dict."""
    if isinstance(form, list):
        return [inside(index, restore, item, classes, build) for index, item in enumerate(form)]
    if not isinstance(form, dict):
        return form
    if (tag := tags.tag_of(form)) is None:
        if list(form) == ["$bytes"]:
            return revive(form)
        return {key: inside(key, restore, item, classes, build) for key, item in form.items()}
    kind = _SCALARS.get(tag) or class_named(tag, classes)
    if kind and build and hints.is_record(kind):
        return build(kind, form)
    if VALUE not in form:
        kept = {key: item for key, item in form.items() if key not in tags.KEYS and not is_excluded(item)}
        return restore(kept, classes, build)
    if tag == UNSAVED:
        raise Unsavable(str(form.get(_WHY)))
    inner = restore(form[VALUE], classes, build)
    if _MAXLEN in form:
        return deque(inner, form[_MAXLEN])
    if tag in _COLLECTIONS or tag == tags.PAIRS:
        return _COLLECTIONS.get(tag, dict)(inner)
    if tag == "int":
        return int(inner, 16)
    if kind is None or hints.is_record(kind):
        return inner
    value = _scalar(kind, inner)
    return _in_zone(value, ZoneInfo(form[ZONE])) if ZONE in form else value


def is_excluded(form: Any) -> bool:
    return tags.tag_of(form) == UNSAVED and form.get(_WHY) == EXCLUDED


_ADAPTERS: dict[type, TypeAdapter[Any]] = {}


def _scalar(kind: type, form: Any) -> Any:
    if issubclass(kind, Enum):
        return next((member for member in kind if plain(member) == form), None) or kind(form)
    if kind in (Decimal, float):  # pydantic refuses a Decimal that isn't finite
        return kind(form)
    if kind not in _ADAPTERS:
        _ADAPTERS[kind] = TypeAdapter(kind)
    return _ADAPTERS[kind].validate_python(form)


def _in_zone(moment: datetime | time, zone: ZoneInfo) -> datetime | time:
    """In the hour that comes twice, the offset says which it is."""
    first = moment.replace(tzinfo=zone)
    if first.utcoffset() == moment.utcoffset():
        return first
    if (second := first.replace(fold=1)).utcoffset() == moment.utcoffset() or isinstance(moment, time):
        return second
    return moment.astimezone(zone)  # the zone's rules have changed since


def identical(a: Any, b: Any) -> bool:
    """Whether no program could tell them apart. `==` overlooks types and time zones, and fails on NaN."""
    if a is b or (type(a) is type(b) and type(a) in (str, int) and a == b):
        return True
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return len(a) == len(b) and all(map(identical, a.items(), b.items()))
    if isinstance(a, str) and isinstance(b, str) and not isinstance(a, Enum) and not isinstance(b, Enum):
        return a == b or clean(a) == clean(b)
    if type(a) is not type(b):
        return False
    if isinstance(a, list | tuple | deque):
        bounded_alike = not isinstance(a, deque) or a.maxlen == b.maxlen
        return bounded_alike and len(a) == len(b) and all(map(identical, a, b))
    if isinstance(a, set | frozenset):
        twins = {item: item for item in b}
        return len(a) == len(b) and all(item in twins and identical(item, twins[item]) for item in a)
    if hints.is_record(type(a)):
        return identical(fields_of(a), fields_of(b)) and private_data(a) == private_data(b)
    if isinstance(a, float | Decimal):
        return math.isnan(b) if math.isnan(a) else str(a) == str(b)
    if isinstance(a, datetime | time):
        return (a.isoformat(), zone_of(a)) == (b.isoformat(), zone_of(b))
    if (
        all("__eq__" not in vars(base) for base in type(a).__mro__[:-1])
        and hasattr(a, "__dict__")
        and not isinstance(a, Enum | type)
    ):
        return identical(vars(a), vars(b))
    with suppress(ValueError):  # an array has no one answer
        return bool(a == b)
    return repr(a) == repr(b)
