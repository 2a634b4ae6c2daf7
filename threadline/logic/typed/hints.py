"""Reading type hints, and what pydantic does for them."""

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_origin

import typing_extensions
from pydantic import AliasChoices, AliasPath, BaseModel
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


def alias_paths(field: FieldInfo) -> list[tuple[Any, ...]]:
    """Where validation looks for a field in outside data, apart from under its name."""
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    return [tuple(choice.path) if isinstance(choice, AliasPath) else (choice,) for choice in choices]


def input_path(kind: type, name: str) -> tuple[Any, ...]:
    """The keys under which to write a field, for validation to read it."""
    field, config = field_infos(kind).get(name), getattr(kind, "model_config", {})
    paths = alias_paths(field) if field and config.get("validate_by_alias", True) else []
    return paths[0] if paths else (name,)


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
    return {name: _substituted(_unqualified(member), given) for name, member in found.items()}


def _unqualified(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[_unqualified(arguments[0]), *arguments[1:]]
    return _unqualified(arguments[0]) if origin in QUALIFIERS else hint


def required_keys(kind: Any) -> set[str]:
    """Of a TypedDict. Its own `__required_keys__` overlooks `NotRequired` in a hint that is text."""
    required = set(kind.__required_keys__)
    for name, hint in resolved(kind).items():
        while get_origin(hint) in (Annotated, *QUALIFIERS):
            if get_origin(hint) is typing.Required:
                required.add(name)
            elif get_origin(hint) is typing.NotRequired:
                required.discard(name)
            hint = get_args(hint)[0]
    return required


def resolved(kind: type) -> dict[str, Any]:
    with suppress(NameError):  # a name in quotes that only a function's scope has
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    return {key: hint for base in reversed(kind.__mro__) for key, hint in getattr(base, "__annotations__", {}).items()}


def subclasses(kind: type) -> Iterator[type]:
    """The class itself too. The latest to be defined is last."""
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield from subclasses(child)


def classes_in(hint: Any) -> list[type]:
    """Every class that a type names, at any depth."""
    found: dict[type, None] = {}
    waiting, seen = [hint], dict[int, Any]()
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)], (kind, _) = part, split(part)
        if (origin := get_origin(kind)) is typing.Literal:
            waiting += map(type, get_args(kind))
            continue
        waiting += get_args(kind)
        if isinstance(kind := origin or kind, type) and kind not in found:
            found[kind] = None
            if is_record(kind) or is_typed_dict(kind) or is_named_tuple(kind):
                waiting += members(kind).values()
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
    """Whether validating may call a function, read the clock, or put its work off."""
    return any(
        part["type"].startswith(("function-", "generator"))
        or any(map(part.get, ("post_init", "custom_init", "now_op")))
        for part in parts(schema)
    )
