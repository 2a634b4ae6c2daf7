"""LangGraph's msgpack as JSON structure, and back. Making the JSON needs none of the classes that it names."""

import base64
import dataclasses
import math
import sys
from enum import Enum
from importlib import import_module
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES

_OPTIONS = ormsgpack.OPT_NON_STR_KEYS
_NAMES_A_CLASS = range(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, jsonplus.EXT_PYDANTIC_V2 + 1)


@dataclasses.dataclass(frozen=True)
class Extension:
    """An object as msgpack has it."""

    code: int
    data: bytes


def is_tagged(value: dict[Any, Any]) -> bool:
    """Whether the first key begins with `$`, which is how everything that JSON lacks is written."""
    return bool(value) and str(next(iter(value))).startswith("$")


def unpack(data: bytes) -> Any:
    return as_json(ormsgpack.unpackb(data, ext_hook=Extension, option=_OPTIONS))


def as_json(value: Any) -> Any:
    match value:
        case Extension(code, data):
            return {"$ext": code, "of": unpack(data)}
        case float() if not math.isfinite(value):
            return {"$float": repr(value)}
        case bytes():
            return {"$bin": base64.b64encode(value).decode()}
        case list():
            return [as_json(item) for item in value]
        case tuple():  # a key
            return {"$tuple": [as_json(item) for item in value]}
        case dict() if is_tagged(value) or not all(isinstance(key, str) for key in value):
            return {"$map": [[as_json(key), as_json(item)] for key, item in value.items()]}
        case dict():
            return {key: as_json(item) for key, item in value.items()}
    return value


def build(form: Any) -> Any:
    """The value, as LangGraph makes it. Raises ValueError where LangGraph would give a class's bare data."""
    classes: list[tuple[str, str]] = []
    data = ormsgpack.packb(_packable(form, classes), option=_OPTIONS)
    value = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=classes or None).loads_typed(("msgpack", data))
    if isinstance(form, dict) and is_tagged(form) and form.get("$ext") in _NAMES_A_CLASS:
        kind = find_class(*form["of"][:2])
        if isinstance(kind, type) and not isinstance(value, kind):
            raise ValueError(f"{kind.__module__}.{kind.__name__} no longer takes what was saved of it")
    return value


def find_class(module: str, name: str) -> Any:
    """Raises ValueError."""
    try:
        found: Any = sys.modules.get(module) or import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError):
        raise ValueError(f"the class {module}.{name} can't be imported") from None
    return found


def _packable(form: Any, classes: list[tuple[str, str]]) -> Any:
    if isinstance(form, list):
        return [_packable(item, classes) for item in form]
    if not isinstance(form, dict):
        return form
    if not is_tagged(form):
        return {key: _packable(item, classes) for key, item in form.items()}
    match form:
        case {"$ext": code, "of": inner}:
            if code in _NAMES_A_CLASS and (inner[0], inner[1]) not in SAFE_MSGPACK_TYPES:
                data_class(inner[0], inner[1])
                classes.append((inner[0], inner[1]))
            return ormsgpack.Ext(code, ormsgpack.packb(_packable(inner, classes), option=_OPTIONS))
        case {"$float": text}:
            return float(text)
        case {"$bin": text}:
            return base64.b64decode(text)
        case {"$tuple": items}:
            return tuple(_packable(items, classes))
        case {"$map": pairs}:
            return dict(_packable(pairs, classes))
    raise ValueError(f"{next(iter(form))} is from a newer threadline")


def data_class(module: str, name: str) -> Any:
    """Raises ValueError for any other callable, such as `os.system`, which an import may name."""
    kind, marks = find_class(module, name), ("model_fields", "__fields__", "_fields", "get_secret_value")
    if isinstance(kind, type) and (
        issubclass(kind, Enum) or dataclasses.is_dataclass(kind) or any(hasattr(kind, mark) for mark in marks)
    ):
        return kind
    raise ValueError(f"{module}.{name} isn't a class of data, so it isn't called")
