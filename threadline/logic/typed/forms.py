"""Saving a value of a declared type, and loading it with no second validation.

The saved form is the value's plain JSON wherever that comes back equal, and has tags only where it wouldn't.
"""

import dataclasses
import types
import typing
from collections import abc, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, FutureDate, FutureDatetime, PastDate, PastDatetime, RootModel, TypeAdapter
from pydantic.errors import PydanticUserError

from threadline.errors import explain
from threadline.journal import tags
from threadline.journal.tags import AS_IS, PRIVATE, TAG, VALUE
from threadline.journal.values import ATOMS, clean, dumps, key_text, plain, revive, same
from threadline.logic.typed import exact, hints, hooks
from threadline.logic.typed.exact import Unsavable, identical, inside

_SEQUENCES: dict[Any, type] = {kind: kind for kind in (list, tuple, set, frozenset, deque)} | {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}
_TIMELESS: dict[Any, type] = {FutureDate: date, PastDate: date, FutureDatetime: datetime, PastDatetime: datetime}
_FAILED = object()


def form_of(hint: Any, config: ConfigDict) -> "Form":
    """config: that of the model in which the type is used."""
    kind, metadata = hints.split(hint)
    origin = get_origin(kind) or kind
    made: type[Form] = Form
    if metadata or kind in list(_TIMELESS):
        made = Checked
    elif kind is Any or kind is object or isinstance(kind, typing.TypeVar):
        made = Untyped
    elif hints.options(kind):
        made = Either
    elif hints.is_record(origin):
        made = Record
    elif hints.is_typed_dict(origin):
        made = Keyed
    elif hints.is_named_tuple(origin) or (isinstance(origin, type) and origin in _SEQUENCES):
        made = Items
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        made = Pairs
    return made(hint, config)


class Form:
    """How the values of one type are saved and loaded. This class serves the types that have no parts."""

    def __init__(self, hint: Any, config: ConfigDict) -> None:
        self.hint, self.config = hint, config
        self.kind, _ = hints.split(hint)

    def save(self, value: Any) -> Any:
        """Raises Unsavable."""
        if type(value) is self.kind and self.kind in (str, bool):
            return clean(value) if self.kind is str else value
        if isinstance(value, exact.SECRETS):
            raise Unsavable("is a secret, and secrets are never saved")
        back = self.attempt(form := _plain(value))
        if identical(back, value):
            return form
        if not self.holds(value):  # a default, or an assignment, that no validation has converted
            return self.converted(value)
        return self.exactly(value)

    def load(self, form: Any) -> Any:
        """Raises ValueError for a form that doesn't fit the type."""
        if tags.is_wrapped(form) and form[TAG] != tags.PAIRS:
            return self.restore(form)
        if self.runs_code or tags.has_tags(form):
            return self._load(form)
        return self.validate(revive(form))

    def _load(self, form: Any) -> Any:
        return self.validate(self.restore(form))

    def holds(self, value: Any) -> bool:
        """Whether the value is of this type as it is."""
        kind = get_origin(self.kind) or self.kind
        with suppress(TypeError):
            return isinstance(value, kind) and not (isinstance(value, bool) and kind is int)
        with suppress(ValueError):  # a Literal, say
            return identical(self.validate(value), value)
        return False

    def converted(self, value: Any) -> Any:
        try:
            converted = self.load(_plain(value))
        except ValueError as error:
            raise Unsavable(f"doesn't fit its type ({explain(error)})") from None
        return self.save(converted) if self.holds(converted) else plain(converted)

    def exactly(self, value: Any, tag: str | None = None) -> Any:
        """With a tag on every part."""
        try:
            form = tags.wrapped(tag, exact.exact(value)) if tag else exact.exact(value)
            if identical(self.load(form), value):
                return form
        except Unsavable:
            raise
        except ValueError:
            pass
        raise Unsavable(f"is a {type(value).__name__} that has no JSON form which comes back equal")

    def restore(self, form: Any) -> Any:
        """The value that a form's own tags describe."""
        return exact.restore(form, self.classes if tags.has_tags(form) else (), self._build)

    def check_whole(self, form: Any) -> None:
        """Raise Unsavable if part of a write was left out of its tagged form, and can't be derived again."""
        if tags.tag_of(form) == tags.UNSAVED and not exact.is_excluded(form):
            self.restore(form)
        parts = form.items() if isinstance(form, dict) else enumerate(form) if isinstance(form, list) else ()
        for key, part in parts:
            if exact.is_excluded(part):
                try:
                    self.restore(form)
                except ValueError:
                    inside(key, _refuse, exact.EXCLUDED)
            elif key == VALUE:
                self.check_whole(part)
            elif type(part) not in ATOMS:
                inside(key, self.check_whole, part)

    def _build(self, kind: type, form: dict[str, Any]) -> Any:
        return Record.of(kind, self.config).build(form)

    def attempt(self, form: Any) -> Any:
        with suppress(Exception):  # users' validators raise what they like
            return self.load(form)
        return _FAILED

    def validate(self, value: Any) -> Any:
        return self._adapter.validate_python([value], strict=False, by_name=True, by_alias=False)[0]

    @cached_property
    def _adapter(self) -> TypeAdapter[list[Any]]:
        """Of a list, since a model's own adapter takes no config."""
        return TypeAdapter(list[self.hint], config=self.config)  # type: ignore[name-defined]

    @cached_property
    def schema(self) -> Any:
        with suppress(PydanticUserError):  # a field that pydantic never validates may have any type
            return self._adapter.core_schema
        return {"type": "function-plain"}

    @cached_property
    def runs_code(self) -> bool:
        return hints.runs_code(self.schema)

    @property
    def classes(self) -> list[type]:
        """Not kept, since a subclass may be defined at any time."""
        return hints.classes_in(self.hint)

    @cached_property
    def is_typed(self) -> bool:
        """Whether it may hold more than JSON's own values, with text for keys."""
        return not {str, int, bool, type(None), list, dict, Any, object, types.UnionType}.issuperset(
            self.classes
        ) or any(
            part["type"] == "dict" and part.get("keys_schema", {"type": "any"})["type"] not in ("str", "any")
            for part in hints.parts(self.schema)
        )

    def _part(self, hint: Any) -> "Form":
        return form_of(hint, self.config)


class Untyped(Form):
    """With no type to go by, a value is its JSON."""

    def save(self, value: Any) -> Any:
        _check_keys(value)
        return _plain(value)

    def load(self, form: Any) -> Any:
        return revive(tags.untagged(form) if tags.has_tags(form) else form)

    def holds(self, value: Any) -> bool:
        return True


class Checked(Form):
    """A type with constraints, validators or a serializer. Only a serializer's output is validated on loading."""

    @cached_property
    def inner(self) -> Form:
        return self._part(_TIMELESS.get(self.kind, self.kind) if isinstance(self.kind, type) else self.kind)

    @cached_property
    def _own(self) -> Form:
        """What the metadata adds, without what the type's parts have."""
        origin = get_origin(self.kind) or self.kind
        outline = origin if isinstance(self.inner, Items | Pairs) and origin in (*_SEQUENCES, dict) else Any
        metadata = hints.split(self.hint)[1]
        return Form(Annotated[outline, *metadata], self.config) if metadata else self

    @cached_property
    def serializes(self) -> bool:
        return hooks.has_serializer(hints.split(self.hint)[1])

    def holds(self, value: Any) -> bool:
        return self.inner.holds(value)

    def save(self, value: Any) -> Any:
        if self.serializes:
            with suppress(Exception):
                if identical(self.load(form := self.dump(value)), value):
                    return form
            return self.exactly(value, AS_IS)
        if self.runs_code and value is not None and not self.holds(value) and not self._converts(value):
            return self.exactly(value, AS_IS)  # a validator has given it another type
        form = self.inner.save(value)
        try:
            self.load(form)
        except ValueError as error:
            raise Unsavable(f"doesn't fit its type ({explain(error)})") from None
        return form

    def dump(self, value: Any) -> Any:
        return plain(self._adapter.dump_python([value], round_trip=True, by_alias=False, warnings=False)[0])

    def _converts(self, value: Any) -> bool:
        back = self.inner.attempt(_plain(value))
        return type(value) in (*ATOMS, list, dict) and back is not _FAILED

    def _load(self, form: Any) -> Any:
        if self.serializes:
            return self.validate(self.restore(form))
        value = self.inner.load(form)
        if isinstance(self.inner, Items | Pairs) and not self._own.runs_code:
            self._own.validate(value)  # its length
        return value


class Either(Form):
    @cached_property
    def options(self) -> list[Form]:
        return [self._part(option) for option in hints.options(self.kind)]

    def holds(self, value: Any) -> bool:
        return any(option.holds(value) for option in self.options)

    def save(self, value: Any) -> Any:
        if value is None and self.holds(None):
            return None
        holding = [option for option in self.options if option.holds(value)]
        holding.sort(key=lambda option: (get_origin(option.kind) or option.kind) is not type(value))
        for option in holding:
            try:
                form = option.save(value)
            except Unsavable:
                if option is holding[-1]:
                    raise
                continue
            if len(holding) > 1 and option is not holding[-1] and not identical(option.load(form), value):
                continue  # it would convert an item that another option takes as it is
            only = all(other is option or other.kind is type(None) for other in self.options)
            return form if only or identical(self.attempt(form), option.load(form)) else self._tagged(option, form)
        return self.converted(value)

    def _tagged(self, option: Form, form: Any) -> Any:
        value = option.load(form)
        with suppress(Unsavable):
            return self.exactly(value)
        return self.exactly(value, AS_IS)

    def _load(self, form: Any) -> Any:
        if form is None and self.holds(None):
            return None
        options = [option for option in self.options if option.kind is not type(None)]
        if len(options) == 1:
            return options[0].load(form)
        fitting = [(option, value) for option in options if (value := option.attempt(form)) is not _FAILED]
        best = [value for option, value in fitting if _saves_as(value, form)] or [v for _, v in fitting]
        if len(best) != 1:  # pydantic's own choice, which a validator or a discriminator may make
            with suppress(Exception):
                chosen = self.validate(self.restore(form))
                return next((value for value in best if type(value) is type(chosen)), chosen)
        return best[0] if best else self.validate(self.restore(form))


class Items(Form):
    @cached_property
    def _container(self) -> Any:
        origin = get_origin(self.kind) or self.kind
        return _SEQUENCES.get(origin, origin)

    @cached_property
    def _places(self) -> list[Form] | None:
        """For a tuple of a fixed length."""
        if hints.is_named_tuple(self._container):
            return [self._part(hints.members(self.kind).get(name, Any)) for name in self._container._fields]
        fixed = self._container is tuple and get_args(self.kind) and ... not in get_args(self.kind)
        return [self._part(item) for item in get_args(self.kind)] if fixed else None

    @cached_property
    def item(self) -> Form:
        return self._part((*get_args(self.kind), Any)[0])

    def _forms(self, count: int) -> list[Form]:
        return self._places or [self.item] * count

    def save(self, value: Any) -> Any:
        if not self.holds(value) or isinstance(value, str | bytes) or len(self._forms(len(value))) != len(value):
            return self.converted(value)
        pairs = enumerate(zip(self._forms(len(value)), value, strict=True))
        forms = [inside(index, form.save, item) for index, (form, item) in pairs]
        if isinstance(value, set | frozenset):
            forms.sort(key=dumps)
        if isinstance(value, self._container):
            return forms
        return self.exactly(type(value)(self.load(forms)) if type(value) in _SEQUENCES else value)

    def _load(self, form: Any) -> Any:
        if not isinstance(form, list) or len(self._forms(len(form))) != len(form):
            return self.validate(self.restore(form))
        items = [part.load(item) for part, item in zip(self._forms(len(form)), form, strict=True)]
        return self._container(*items) if hints.is_named_tuple(self._container) else self._container(items)


class Pairs(Form):
    @cached_property
    def _parts(self) -> tuple[Form, Form]:
        key, item, *_ = (*get_args(self.kind), Any, Any)
        return self._part(key), self._part(item)

    def save(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return self.converted(value)
        keys, items = self._parts
        if isinstance(keys, Untyped):
            _check_keys(dict.fromkeys(value))
        pairs = [[inside(key, keys.save, key), inside(key, items.save, item)] for key, item in value.items()]
        form = {key_text(key): item for key, item in pairs}
        as_text = len(form) == len(pairs) and TAG not in form and list(form) != ["$bytes"]
        if as_text and (keys.kind is str or isinstance(keys, Untyped) or self._keys_come_back(pairs)):
            return form
        return tags.wrapped(tags.PAIRS, pairs)

    def _keys_come_back(self, pairs: Iterable[list[Any]]) -> bool:
        keys, _ = self._parts
        return all(identical(keys.attempt(key_text(key)), keys.load(key)) for key, _ in pairs)

    def _load(self, form: Any) -> Any:
        if not isinstance(form, dict):
            return self.validate(self.restore(form))
        (keys, items), pairs = self._parts, form[VALUE] if tags.is_wrapped(form) else form.items()
        loaded = {keys.load(key): items.load(item) for key, item in pairs}
        if (get_origin(self.kind) or self.kind) in (dict, Mapping, abc.MutableMapping):
            return loaded
        empty = self.validate({})  # a defaultdict, say
        empty.update(loaded)
        return empty


class Keyed(Form):
    """A TypedDict."""

    @cached_property
    def _members(self) -> dict[str, Form]:
        return {name: self._part(hint) for name, hint in hints.members(self.kind).items()}

    def holds(self, value: Any) -> bool:
        return isinstance(value, dict) and (get_origin(self.kind) or self.kind).__required_keys__ <= value.keys()

    def save(self, value: Any) -> Any:
        if not self.holds(value):
            return self.converted(value)
        return {key: inside(key, self._members.get(key, _UNTYPED).save, item) for key, item in value.items()}

    def _load(self, form: Any) -> Any:
        if not self.holds(form):
            return self.validate(self.restore(form))
        return {key: member.load(form[key]) for key, member in self._members.items() if key in form}


class Record(Form):
    """A model or a dataclass. One with code that sees it whole is validated when it is loaded, unless it is tagged."""

    _made: dict[tuple[type, int], "Record"] = {}

    def __init__(self, hint: Any, config: ConfigDict) -> None:
        super().__init__(hint, config)
        self.cls = get_origin(self.kind) or self.kind

    @classmethod
    def of(cls, kind: type, config: ConfigDict) -> "Record":
        if (key := (kind, id(config))) not in cls._made:
            cls._made[key] = cls(kind, config)  # which keeps the config, and so its id
        return cls._made[key]

    @cached_property
    def members(self) -> dict[str, Form]:
        config = getattr(self.cls, "model_config", getattr(self.cls, "__pydantic_config__", self.config))
        found = hints.members(self.kind).items()
        return {name: form_of(hooks.with_validators(self.cls, name, hint), config) for name, hint in found}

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
        if type(value) is self.cls:
            return self._save(value, AS_IS)
        kind, name = type(value), exact.name_of(type(value))
        if exact.class_named(name, list(hints.subclasses(self.cls))) is not kind:
            raise Unsavable(f"is a {kind.__name__}, and another subclass of {self.cls.__name__} has that name")
        return Record.of(kind, self.config)._save(value, name)

    def _save(self, value: Any, tag: str) -> Any:
        if self.serializes and tag == AS_IS:
            with suppress(Exception):
                if identical(self.load(form := plain(value)), value):
                    return form
        held, left_out = exact.fields_of(value), {}
        for name in [name for name in held if exact.excluded(self.cls, name)]:
            left_out[name] = held.pop(name)
        bare = {name: inside(name, self.members.get(name, _UNTYPED).save, item) for name, item in held.items()}
        private = {PRIVATE: private} if (private := exact.private_data(value)) else {}
        tagged = {TAG: tag} | bare | private
        if isinstance(value, RootModel):
            bare = bare["root"]
            tagged = tags.wrapped(tag, bare) | private
        try:
            back = self.build(tagged)
        except ValueError as error:
            raise Unsavable(f"is a {self.cls.__name__} that can't be made again ({explain(error)})") from None
        for name, item in left_out.items():
            if not identical(getattr(back, name, _FAILED), item):
                inside(name, _refuse, exact.EXCLUDED)
        return bare if tag == AS_IS and identical(self.attempt(bare), back) else tagged

    def load(self, form: Any) -> Any:
        tag = tags.tag_of(form)
        if tag is None or (tags.is_wrapped(form) and not issubclass(self.cls, RootModel)):
            return super().load(form)
        kind = self.cls if tag == AS_IS else exact.class_named(tag, list(hints.subclasses(self.cls)))
        if kind is None:
            raise ValueError(f"it was saved as a {tag}, and no subclass of {self.cls.__name__} has that name here")
        return (self if kind is self.cls else Record.of(kind, self.config)).build(form)

    def _load(self, form: Any) -> Any:
        if not self.is_watched:
            with suppress(ValueError):
                return self._construct(self._loaded(form))
            return self.validate(self.restore(form))
        try:
            return self.validate(self.restore(form))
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
                record = self.validate(self._loaded(bare))
        if record is None:
            record = self._construct(self._loaded(bare))
        for name, value in values.items():
            if name in self.members:
                object.__setattr__(record, name, value)
        for name, item in form.get(PRIVATE, {}).items():
            if name in self.cls.__private_attributes__:
                record.__pydantic_private__[name] = exact.restore(item)
        for name in left_out:
            if name not in exact.fields_of(record) or exact.is_default(self.cls, name, getattr(record, name)):
                inside(name, _refuse, exact.EXCLUDED)
        return record

    def _loaded(self, form: Any) -> dict[str, Any]:
        given = {"root": form} if issubclass(self.cls, RootModel) else form
        if not isinstance(given, dict):
            raise ValueError(f"a {self.cls.__name__} is saved as an object")
        extra = getattr(self.cls, "model_config", {}).get("extra") == "allow"
        return {
            name: inside(name, self._load_member, name, item)
            for name, item in given.items()
            if extra or name in self.members
        }

    def _load_member(self, name: str, form: Any) -> Any:
        return self.members.get(name, _UNTYPED).load(form)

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


_UNTYPED = Untyped(Any, {})


def constructed(model: type[BaseModel], values: Mapping[str, Any]) -> BaseModel:
    """With no validation, and by name alone: `model_construct` would take a name for another field's alias."""
    record = model.model_construct(_fields_set=set(values), **values)
    for name in values.keys() & model.model_fields.keys():
        object.__setattr__(record, name, values[name])
    return record


def _saves_as(value: Any, form: Any) -> bool:
    return same(plain(value), tags.untagged(form))


def _refuse(reason: str) -> None:
    raise Unsavable(reason)


def _plain(value: Any) -> Any:
    try:
        return plain(value)
    except ValueError as error:
        raise Unsavable(f"has no JSON form ({error})") from None


def _check_keys(value: Any) -> None:
    if isinstance(value, Mapping):
        if TAG in value:
            raise Unsavable(f'has the key "{TAG}", which is reserved')
        if len({key_text(_plain(key)) for key in value}) != len(value):
            raise Unsavable("has two keys that are the same in JSON. Give it a type, as in dict[int | str, ...]")
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value) if type(value) is list else ():
        if type(item) not in ATOMS:
            inside(key, _check_keys, item)
