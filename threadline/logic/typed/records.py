"""The form of a model or a dataclass."""

import copy
import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, cast, get_args, get_origin

from pydantic import BaseModel, RootModel

from threadline.journal import tags
from threadline.journal.tags import AS_IS, PRIVATE, TAG, VALUE
from threadline.journal.values import plain
from threadline.logic.typed import exact, hints, hooks
from threadline.logic.typed.exact import Unsavable, identical, inside
from threadline.logic.typed.form import FAILED, UNTYPED, Form, refuse


class Record(Form):
    """A model or a dataclass. One with code that sees it whole is validated when it is loaded, unless it is tagged."""

    @cached_property
    def cls(self) -> Any:
        return get_origin(self.kind) or self.kind

    def _subclass(self, kind: type) -> "Record":
        return self if kind is self.cls else cast(Record, self._record(kind))

    @cached_property
    def members(self) -> dict[str, Form]:
        config = getattr(self.cls, "model_config", getattr(self.cls, "__pydantic_config__", self.config))
        found = hints.members(self.kind).items()
        return {name: self._make(hooks.with_validators(self.cls, name, hint), config) for name, hint in found}

    @cached_property
    def _extra(self) -> Form:
        """That of the fields that a model takes beyond its own."""
        typed = get_args(hints.resolved(self.cls).get("__pydantic_extra__") if self._has_extras else None)
        return self._part(typed[1]) if len(typed) == 2 and typed[0] is str else UNTYPED

    @cached_property
    def _has_extras(self) -> bool:
        return getattr(self.cls, "model_config", {}).get("extra") == "allow"

    @cached_property
    def serializes(self) -> bool:
        return hooks.serializes_whole(self.cls) or any(
            hooks.serializes(self.cls, name, member.hint) for name, member in self.members.items()
        )

    @cached_property
    def is_watched(self) -> bool:
        return self.serializes or hooks.sees_whole(self.cls)

    def save(self, value: Any) -> Any:
        if not self.holds(value):
            return self.converted(value)
        kind = type(value)
        if kind is not self.cls and "[" in kind.__name__:  # `Page[date]` exists only in a process that has written it
            kind = kind.__bases__[0]
        if kind is self.cls:
            return self._save(value, AS_IS)
        name = exact.name_of(kind)
        if exact.class_named(name, list(hints.subclasses(self.cls))) is not kind:
            raise Unsavable(f"is a {kind.__name__}, and another subclass of {self.cls.__name__} has that name")
        return self._subclass(kind)._save(value, name)

    def _save(self, value: Any, tag: str) -> Any:
        if self.serializes and tag == AS_IS:
            with suppress(Exception):
                if identical(self.load(form := plain(value)), value):
                    return form
        held, left_out = exact.fields_of(value), {}
        for name in [name for name in held if exact.excluded(self.cls, name)]:
            left_out[name] = held.pop(name)
        bare = {name: inside(name, self.members.get(name, self._extra).save, item) for name, item in held.items()}
        private = {PRIVATE: private} if (private := exact.private_data(value)) else {}
        tagged = {TAG: tag} | bare | private
        if isinstance(value, RootModel):
            bare = bare["root"]
            tagged = tags.wrapped(tag, bare) | private
        try:
            back = self.build(tagged)
        except ValueError as error:
            raise Unsavable(f"is a {self.cls.__name__} that can't be made again ({error})") from None
        for name, item in left_out.items():
            if not identical(getattr(back, name, FAILED), item):
                inside(name, refuse, exact.EXCLUDED)
        return bare if tag == AS_IS and identical(self.attempt(bare), back) else tagged

    def load(self, form: Any) -> Any:
        tag = tags.tag_of(form)
        if tag is None or (tags.is_wrapped(form) and not issubclass(self.cls, RootModel)):
            return super().load(form)
        kind = self.cls if tag == AS_IS else exact.class_named(tag, list(hints.subclasses(self.cls)))
        if kind is None:
            raise ValueError(f"it was saved as a {tag}, and no subclass of {self.cls.__name__} has that name here")
        return self._subclass(kind).build(form)

    def _load(self, form: Any) -> Any:
        if not self.is_watched:
            with suppress(ValueError):
                return self._construct(self._loaded(form))
            return self.revalidate(form)
        try:
            return self.revalidate(form)
        except Exception:
            # It passed when it was written, and may have been checked against the clock.
            if self.serializes or not isinstance(form, dict) or form.keys() != self.members.keys():
                raise
            return self._construct(self._loaded(form))

    def build(self, form: dict[str, Any]) -> Any:
        """From a tagged form. The record's own code may add to it, but can't change a field that was saved."""
        bare = form[VALUE] if VALUE in form else {key: item for key, item in form.items() if key not in tags.KEYS}
        left_out = [key for key, item in form.items() if exact.is_excluded(item)]
        if left_out:
            bare = {key: item for key, item in bare.items() if key not in left_out}
        values, record = self._loaded(bare), None
        if self.is_watched and not issubclass(self.cls, RootModel):
            with suppress(Exception):
                record = self.validate(copy.deepcopy(values))
        if record is None:
            record = self._construct(values)
        for name, value in values.items():
            if name in self.members:
                object.__setattr__(record, name, value)
        for name, item in form.get(PRIVATE, {}).items():
            if name in self.cls.__private_attributes__:
                record.__pydantic_private__[name] = exact.restore(item)
        for name in left_out:
            if name not in exact.fields_of(record) or exact.is_default(self.cls, name, getattr(record, name)):
                inside(name, refuse, exact.EXCLUDED)
        return record

    def _loaded(self, form: Any) -> dict[str, Any]:
        given = {"root": form} if issubclass(self.cls, RootModel) else form
        if not isinstance(given, dict):
            raise ValueError(f"a {self.cls.__name__} is saved as an object")
        return {
            name: inside(name, self.members.get(name, self._extra).load, item)
            for name, item in given.items()
            if self._has_extras or name in self.members
        }

    def _construct(self, values: dict[str, Any]) -> Any:
        infos = hints.field_infos(self.cls)
        if missing := [name for name, field in infos.items() if field.is_required() and name not in values]:
            raise ValueError(f"{missing[0]}: Field required")
        if issubclass(self.cls, BaseModel):
            return constructed(self.cls, values)
        record = object.__new__(self.cls)
        for field in dataclasses.fields(self.cls):
            if field.name in values:
                object.__setattr__(record, field.name, values[field.name])
            elif field.name in infos:
                object.__setattr__(record, field.name, infos[field.name].get_default(call_default_factory=True))
            elif field.default_factory is not dataclasses.MISSING:
                object.__setattr__(record, field.name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(record, field.name, field.default)
            elif field.init:
                raise ValueError(f"{field.name}: Field required")
        return record


def constructed(model: type[BaseModel], values: Mapping[str, Any]) -> BaseModel:
    """With no validation, and by name alone: `model_construct` would take a name for another field's alias."""
    record = model.model_construct(_fields_set=set(values), **values)
    for name in values.keys() & model.model_fields.keys():
        object.__setattr__(record, name, values[name])
    return record
