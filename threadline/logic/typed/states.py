"""A TypedDict or a dataclass as a graph's state: a model stands in for it, and steps get the class itself."""

import copy
import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field, create_model, field_validator, model_validator
from pydantic.dataclasses import is_pydantic_dataclass

from threadline.logic.typed import exact, hints
from threadline.logic.typed.fields import Absent


def is_state(kind: object) -> bool:
    return hints.is_record(kind) or hints.is_typed_dict(kind)


def model_for(kind: type, starts: Mapping[str, Any]) -> type[BaseModel]:
    """starts: for each field that has a reducer, what it holds before its first write."""
    if issubclass(kind, BaseModel):
        return kind
    typed = hints.is_typed_dict(kind)
    config = getattr(kind, "__pydantic_config__", None)
    fields, validators = (_keys(kind, starts), {}) if typed else (_attributes(kind), _constructor(kind))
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


def _keys(kind: Any, starts: Mapping[str, Any]) -> dict[str, Any]:
    """A key with a reducer needn't be in the input, since a TypedDict can give it no default."""
    required = hints.required_keys(kind)
    return {
        name: (hint, starts.get(name, ...) if name in required else Absent)
        for name, hint in hints.members(kind).items()
    }


def _attributes(kind: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    members, infos = hints.members(kind), hints.field_infos(kind)
    for field in dataclasses.fields(kind):
        default: Any = ... if field.init else Absent
        if info := infos.get(field.name):
            own: dict[str, Any] = {"validation_alias": info.validation_alias}
            if not info.is_required():
                own["default_factory"] = lambda info=info: info.get_default(call_default_factory=True)
            default = Field(**own) if field.init or not info.is_required() else default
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
        names = (field.name for field in dataclasses.fields(kind) if field.init)
        given = {hints.input_path(kind, name)[0]: values[name] for name in names}
        vars(state)[_MADE] = record = kind(**given)
        made = exact.fields_of(record)
        for field in dataclasses.fields(kind):
            # A field that isn't an argument starts from its default each time, which must not undo a write.
            if field.name in made and (field.init or field.name not in values or _is_derived(record, field)):
                vars(state)[field.name] = made[field.name]
        return state

    if not validates and not hasattr(kind, "__post_init__"):
        return {}
    unchecked = {"_leave": field_validator("*", mode="wrap")(lambda value, _: value)} if validates else {}
    return {"_construct": model_validator(mode="after")(construct), **unchecked}


def _is_derived(record: Any, field: "dataclasses.Field[Any]") -> bool:
    """Whether `__post_init__` sets a field, even if only to its default."""
    with suppress(Exception):
        probe = copy.deepcopy(record)
        object.__setattr__(probe, field.name, Absent)
        probe.__post_init__()
        return getattr(probe, field.name) is not Absent
    # It reads the field too, as when it adds to it.
    start = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return hasattr(record, "__post_init__") and not exact.identical(getattr(record, field.name), start)
