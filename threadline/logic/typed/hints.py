"""Reading type hints, and what pydantic does for them."""

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_origin

import typing_extensions
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_inspection import typing_objects

QUALIFIERS = (typing.Required, typing.NotRequired, typing.Final, typing_extensions.ReadOnly)


class Dataclass(typing.Protocol):
    """An instance of any dataclass."""

    __dataclass_fields__: typing.ClassVar[dict[str, Any]]


def split(hint: Any) -> tuple[Any, list[Any]]:
    """The type under any aliases and qualifiers, and the metadata that they carry, innermost first."""
    metadata: list[Any] = []
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, *more = get_args(hint)
            metadata[:0] = more
        elif origin in QUALIFIERS:
            (hint,) = get_args(hint)
        elif typing_objects.is_typealiastype(hint):
            hint = hint.__value__
        elif typing_objects.is_typealiastype(origin):
            given = dict(zip(origin.__type_params__, get_args(hint), strict=False))
            hint = _substituted(origin.__value__, given)
        elif typing_objects.is_newtype(hint):
            hint = hint.__supertype__
        else:
            return type(None) if hint is None else hint, metadata


def _substituted(hint: Any, given: Mapping[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    free = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
    return hint[tuple(given.get(variable, variable) for variable in free)] if free else hint


def metadata_in(hint: Any) -> Iterator[Any]:
    """That of the type and of its parts, short of a record's fields."""
    waiting, seen = [hint], list[Any]()
    for part in waiting:
        kind, metadata = split(part)
        yield from metadata
        if kind not in seen and get_origin(kind) is not typing.Literal:
            seen.append(kind)
            has_keys = is_typed_dict(get_origin(kind) or kind) or is_named_tuple(kind)
            waiting += members(kind).values() if has_keys else get_args(kind)


def options(hint: Any) -> tuple[Any, ...]:
    """The members of a union. None for another type."""
    return get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else ()


def is_record(kind: Any) -> bool:
    """Whether it is a class of models or of dataclasses."""
    return isinstance(kind, type) and not get_origin(kind) and (issubclass(kind, BaseModel) or is_dataclass(kind))


def is_typed_dict(kind: Any) -> bool:
    return typing_extensions.is_typeddict(kind)


def is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def field_infos(kind: type) -> Mapping[str, FieldInfo]:
    """Those of a model or of a pydantic dataclass. No other class has any."""
    return kind.model_fields if issubclass(kind, BaseModel) else getattr(kind, "__pydantic_fields__", {})


def with_metadata(field: FieldInfo) -> Any:
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation


def members(hint: Any) -> dict[str, Any]:
    """The hints of the fields of a record, a TypedDict or a named tuple."""
    kind = get_origin(hint) or hint
    if issubclass(kind, BaseModel):
        return {name: with_metadata(field) for name, field in kind.model_fields.items()}
    found = resolved(kind)
    if dataclasses.is_dataclass(kind):
        found = {field.name: found.get(field.name, Any) for field in dataclasses.fields(kind)}
        found |= {
            name: with_metadata(field) for name, field in field_infos(get_origin(hint) or hint).items() if name in found
        }
    given = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    return {name: _substituted(member, given) for name, member in found.items()}


def resolved(kind: type) -> dict[str, Any]:
    with suppress(NameError):  # a name in quotes that only a function's scope has
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    return {key: hint for base in reversed(kind.__mro__) for key, hint in getattr(base, "__annotations__", {}).items()}


def subclasses(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield from subclasses(child)


def classes_in(hint: Any) -> list[type]:
    """Every class that a value of this type may hold, subclasses of records too. The latest to be defined is last."""
    found: dict[type, None] = {}
    waiting, seen = [hint], list[Any]()
    while waiting:
        if any(waiting[-1] is other for other in seen):
            waiting.pop()
            continue
        seen.append(waiting.pop())
        kind, _ = split(seen[-1])
        if (origin := get_origin(kind)) is typing.Literal:
            waiting += map(type, get_args(kind))
            continue
        waiting += get_args(kind)
        if isinstance(kind := origin or kind, type) and kind not in found:
            for related in subclasses(kind) if is_record(kind) else [kind]:
                found[related] = None
                if is_record(related) or is_typed_dict(related) or is_named_tuple(related):
                    waiting += members(related).values()
    return list(found)


def parts(schema: Any) -> Iterator[dict[str, Any]]:
    """A core schema, and all those inside it."""
    if isinstance(schema, dict):
        if described := isinstance(schema.get("type"), str):
            yield schema
        schema = [item for key, item in schema.items() if not (described and key in ("default", "metadata"))]
    for item in schema if isinstance(schema, list | tuple) else ():
        yield from parts(item)


def runs_code(schema: Any) -> bool:
    """Whether validating may call a function, or read the clock."""
    return any(
        part["type"].startswith("function-") or any(map(part.get, ("post_init", "custom_init", "now_op")))
        for part in parts(schema)
    )
