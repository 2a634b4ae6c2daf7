"""A TypedDict or a dataclass as a graph's state: a model stands in for it, and steps get the class itself."""

import dataclasses
import typing
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model, field_validator, model_validator
from pydantic.dataclasses import is_pydantic_dataclass

from threadline.logic.typed import exact, hints
from threadline.logic.typed.fields import Absent


def is_state(kind: object) -> bool:
    return hints.is_record(kind) or hints.is_typed_dict(kind)


def model_for(kind: type, reduced: Collection[str]) -> type[BaseModel]:
    """reduced: the fields that have a reducer."""
    if issubclass(kind, BaseModel):
        return kind
    typed = hints.is_typed_dict(kind)
    config = getattr(kind, "__pydantic_config__", None)
    fields, validators = (_keys(kind, reduced), {}) if typed else (_attributes(kind), _constructor(kind))
    model = create_model(kind.__name__, __config__=config, __validators__=validators, **fields)
    if model.model_fields.keys() != fields.keys():
        raise NameError(f"a field can't be named {', '.join(fields.keys() - model.model_fields.keys())}")
    return model


def as_declared(kind: type, state: BaseModel) -> Any:
    if issubclass(kind, BaseModel):
        return state
    values = {name: value for name, value in exact.fields_of(state).items() if value is not Absent}
    if hints.is_typed_dict(kind):
        return values
    record = vars(state).get(_MADE) or object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def _keys(kind: Any, reduced: Collection[str]) -> dict[str, Any]:
    """A required key with a reducer starts empty, since a TypedDict can give it no default."""
    fields: dict[str, Any] = {}
    for name, hint in hints.members(kind).items():
        inner, metadata = hints.split(hint)
        qualifier = typing.get_origin(hint.__origin__ if typing.get_origin(hint) is Annotated else hint)
        required = qualifier is typing.Required or (
            name in kind.__required_keys__ and qualifier is not typing.NotRequired
        )
        default: Any = ... if required else Absent
        if required and name in reduced:
            with suppress(Exception):  # the type has no empty value
                default = None if type(None) in hints.options(inner) else (typing.get_origin(inner) or inner)()
        fields[name] = (Annotated[inner, *metadata] if metadata else inner, default)
    return fields


def _attributes(kind: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    members, infos = hints.members(kind), hints.field_infos(kind)
    for field in dataclasses.fields(kind):
        default: Any = ... if field.init else Absent
        if field.name in infos and not infos[field.name].is_required():
            default = Field(default_factory=lambda info=infos[field.name]: info.get_default(call_default_factory=True))
        elif field.name in infos:
            pass
        elif field.default_factory is not dataclasses.MISSING:
            default = Field(default_factory=field.default_factory)
        elif field.default is not dataclasses.MISSING:
            default = field.default
        fields[field.name] = (members[field.name], default)
    return fields


_MADE = "threadline.dataclass"


def _constructor(kind: Any) -> dict[str, Any]:
    """Validators that run the dataclass's own code."""
    validates = is_pydantic_dataclass(kind)

    def construct(state: BaseModel) -> BaseModel:
        values = {name: value for name, value in exact.fields_of(state).items() if value is not Absent}
        given = {field.name: values[field.name] for field in dataclasses.fields(kind) if field.init}
        vars(state)[_MADE] = record = kind(**given)
        made = exact.fields_of(record)
        for field in dataclasses.fields(kind):
            # A field that isn't an argument starts from its default each time, which must not undo a write.
            if field.name in made and (field.init or field.name not in values or _is_derived(field, made)):
                vars(state)[field.name] = made[field.name]
        return state

    if not validates and not hasattr(kind, "__post_init__"):
        return {}
    unchecked = {"_leave": field_validator("*", mode="wrap")(lambda value, _: value)} if validates else {}
    return {"_construct": model_validator(mode="after")(construct), **unchecked}


def _is_derived(field: "dataclasses.Field[Any]", made: dict[str, Any]) -> bool:
    if field.default_factory is not dataclasses.MISSING:
        return False
    return not exact.identical(made[field.name], field.default)
