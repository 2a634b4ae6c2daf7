"""A graph's values as JSON, and back.

Alone, a run passes its objects from node to node, and LangGraph's serializer may change them on the way to a store:
tuples to lists, a model inside a message to a dict. Here they are saved between any two nodes, so they have to
come back as they were. Containers and classes of data are taken apart here, and the rest is left to LangGraph.
"""

import base64
import dataclasses
import math
from collections import Counter, OrderedDict, deque
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from langchain_core.messages import AIMessage
from langchain_core.messages.base import TextAccessor
from langchain_core.runnables import AddableDict
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import BaseModel

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import packed
from threadline.journal.values import clean, dumps

_MAX_DEPTH = 80  # of the JSON, which leaves room for what is put around it
_AS_THEY_ARE = frozenset({bool, type(None)})
_CONTAINERS = frozenset({list, dict})
_COLLECTIONS: dict[str, Any] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"$map": dict, "$ordered": OrderedDict, "$counter": Counter}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS).items()} | {AddableDict: "$map"}


def encode(value: Any, what: str) -> Any:
    """Raises DefinitionError, which begins with `what`, for a value that wouldn't come back as it is."""
    try:
        return _encode(value, 0)
    except ValueError as error:
        raise DefinitionError(
            f"{what} can't be saved: {error}. Use JSON's types, or dataclasses and pydantic models that are defined at "
            "the top of a module. Give clients and connections to the graph through its context."
        ) from None


def decode(form: Any, what: str) -> Any:
    try:
        return _decode(form)
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"{what} can't be read back: {error}. Restore the class, and resume.") from None


def _encode(value: Any, depth: int) -> Any:
    kind: type = type(value)
    if kind is str:
        return clean(value)
    if kind is TextAccessor:  # a message's `text`
        return clean(str(value))
    if kind in _AS_THEY_ARE:
        return value
    if kind is int:
        return value if value.bit_length() <= 64 else {"$int": hex(value)}
    if kind in _CONTAINERS and not value:
        return kind()
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply, or contains itself")
    if kind is list:
        return [_encode(item, depth + 1) for item in value]
    if kind is dict and all(type(key) is str for key in value) and not packed.is_tagged(value):
        return {clean(key): _encode(item, depth + 1) for key, item in value.items()}
    if kind is float and math.isfinite(value):
        return value
    if isinstance(value, BaseModel):
        return _encode_model(value, depth + 1)
    if kind in (float, bytes, packed.Extension):
        return packed.as_json(value)
    if tag := _TAGS.get(kind):
        items = _encode([list(pair) for pair in value.items()] if tag in _MAPPINGS else list(value), depth + 1)
        return {tag: sorted(items, key=dumps) if kind in (set, frozenset) else items}
    if kind is deque:
        return {"$deque": _encode(list(value), depth + 1), "maxlen": value.maxlen}
    if kind is bytearray:
        return {"$bytearray": base64.b64encode(value).decode()}
    if kind is datetime and isinstance(value.tzinfo, ZoneInfo):
        return {"$zoned": value.replace(tzinfo=None).isoformat(), "zone": value.tzinfo.key, "fold": value.fold}
    if kind is Send:
        return {"$send": value.node, "arg": _encode(value.arg, depth + 1), "timeout": _encode(value.timeout, depth + 1)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"$named": _name(kind), "fields": _encode(value._asdict(), depth + 1)}
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"$dataclass": _name(kind), "fields": _encode(fields | getattr(value, "__dict__", {}), depth + 1)}
    return _encode_other(value)


def _encode_model(value: BaseModel, depth: int) -> Any:
    kind = type(value)
    fields = {name: value.__dict__[name] for name in kind.__pydantic_fields__ if name in value.__dict__}
    if isinstance(value, AIMessage) and isinstance(parsed := value.additional_kwargs.get("parsed"), BaseModel):
        try:
            _name(type(parsed))
        except ValueError:  # a schema made on the spot, whose parser takes a dict as well
            fields["additional_kwargs"] = value.additional_kwargs | {"parsed": parsed.model_dump(by_alias=True)}
    form = {"$model": _name(kind), "fields": {name: _encode(item, depth + 1) for name, item in fields.items()}}
    if unset := [name for name in fields if name not in value.__pydantic_fields_set__]:
        form["unset"] = " ".join(unset)
    if value.__pydantic_extra__:
        form["extra"] = _encode(value.__pydantic_extra__, depth)
    if value.__pydantic_private__ is not None:
        form["private"] = _encode(value.__pydantic_private__, depth)
    return form


def _encode_other(value: Any) -> Any:
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    try:
        form = packed.unpack(JsonPlusSerializer().dumps_typed(value)[1])
    except TypeError:
        raise ValueError(f"it holds a {name}") from None
    back = packed.build(form)
    if type(back) is not type(value):
        raise ValueError(f"its {name} would come back as a {type(back).__qualname__}")
    if repr(back) != repr(value) and (back == value) is not True:
        raise ValueError(f"its {name} would come back changed")
    return form


@lru_cache(maxsize=1024)
def _name(kind: type) -> str:
    if packed.find_class(kind.__module__, kind.__qualname__) is not kind:
        raise ValueError(f"{kind.__module__}.{kind.__qualname__} is now the name of another class")
    return f"{kind.__module__}:{kind.__qualname__}"


def _class(name: str) -> Any:
    return packed.data_class(*name.split(":"))


def _decode(form: Any) -> Any:
    kind = type(form)
    if kind not in _CONTAINERS:
        return form
    if not form:
        return kind()
    if kind is list:
        return [_decode(item) for item in form]
    tag = next(iter(form))
    if not tag.startswith("$"):
        return {key: _decode(item) if type(item) in _CONTAINERS else item for key, item in form.items()}
    inner = form[tag]
    match tag:
        case "$model":
            return _decode_model(_class(inner), form)
        case "$dataclass":
            return _decode_dataclass(_class(inner), _decode(form["fields"]))
        case "$named":
            return _class(inner)(**_decode(form["fields"]))
        case "$send":
            return Send(inner, _decode(form["arg"]), timeout=_decode(form["timeout"]))
        case "$int":
            return int(inner, 16)
        case "$deque":
            return deque(_decode(inner), form["maxlen"])
        case "$bytearray":
            return bytearray(base64.b64decode(inner))
        case "$zoned":
            return datetime.fromisoformat(inner).replace(tzinfo=ZoneInfo(form["zone"]), fold=form["fold"])
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_decode(inner))
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(_decode(inner)))
    return packed.build(form)


def _decode_model(kind: type[BaseModel], form: dict[str, Any]) -> BaseModel:
    fields, extra = _decode(form["fields"]), _decode(form["extra"]) if "extra" in form else {}
    if fields.keys() != kind.__pydantic_fields__.keys():  # the class has changed
        return kind.model_validate(fields | extra, by_name=True)
    # Its validators have run, and might change it if they ran again.
    value = kind.__new__(kind)
    value.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": {*fields, *extra}.difference(form.get("unset", "").split()),
            "__pydantic_extra__": extra if kind.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": _decode(form.get("private")),
        }
    )
    return value


def _decode_dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    declared = dataclasses.fields(kind)
    if any(field.name not in fields for field in declared):  # the class has changed
        return kind(**{field.name: fields[field.name] for field in declared if field.init and field.name in fields})
    value = object.__new__(kind)
    for name in fields if hasattr(value, "__dict__") else [field.name for field in declared]:
        object.__setattr__(value, name, fields[name])
    return value
