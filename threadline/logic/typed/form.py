"""Saving a value of a declared type, and loading it with no second validation.

The saved form is the value's plain JSON wherever that comes back equal, and has tags only where it wouldn't.
"""

import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import Any, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.errors import PydanticUserError

from threadline.journal import tags
from threadline.journal.tags import AS_IS, TAG, VALUE
from threadline.journal.values import ATOMS, clean, key_text, plain, revive
from threadline.logic.typed import exact, hints
from threadline.logic.typed.exact import Unsavable, identical, inside

FAILED = object()
_JSON = {str, int, bool, type(None), list, dict, Any, object, types.UnionType}


class Refusal(ValueError):
    """Validators refused a value."""

    def __init__(self, problems: list[Any]) -> None:
        places = (".".join(map(str, problem["loc"])) for problem in problems[:10])
        super().__init__(
            "; ".join(f"{at}: {p['msg']}" if at else p["msg"] for at, p in zip(places, problems, strict=False))
        )
        self.is_check = any(problem["type"] in ("value_error", "assertion_error") for problem in problems)


class Form:
    """How the values of one type are saved and loaded. This class serves the types that have no parts."""

    def __init__(self, hint: Any, config: ConfigDict, make: Callable[[Any, ConfigDict], "Form"]) -> None:
        """config: that of the model in which the type is used. make: gives the form of another type."""
        self.hint, self.config, self._make = hint, config, make
        self._records: dict[type, Form] = {}
        self.kind, metadata = hints.split(hint)
        self._converts_atoms = bool(metadata) or any(key.startswith("str_") for key in config)

    def save(self, value: Any) -> Any:
        """Raises Unsavable."""
        if type(value) is self.kind and self.kind in (str, bool):
            return clean(value) if self.kind is str else value
        if isinstance(value, exact.SECRETS):
            raise Unsavable("is a secret, and secrets are never saved")
        if isinstance(value, Enum) and self.config.get("use_enum_values"):  # a default
            return to_plain(value)
        for write in (plain, self.dump):  # the second for a type that brings its own serializer
            with suppress(Exception):
                if identical(self.load(form := write(value)), value):
                    return form
        if not self.holds(value):  # a default, or an assignment, that no validation has converted
            return self.converted(value)
        return self.exactly(value)

    def dump(self, value: Any) -> Any:
        """As the type's serializer writes it."""
        options: dict[str, Any] = {"round_trip": True, "by_alias": False, "warnings": False}
        with suppress(ValueError):  # it may write only JSON
            return plain(self._adapter.dump_python([value], **options)[0])
        return plain(self._adapter.dump_python([value], mode="json", **options)[0])

    def load(self, form: Any) -> Any:
        """Raises ValueError for a form that doesn't fit the type."""
        if type(form) is self.kind and type(form) in ATOMS and not self._converts_atoms:
            return form
        if tags.is_wrapped(form) and form[TAG] != tags.PAIRS:
            return self.restore(form)
        if self.runs_code or tags.has_tags(form):
            return self._load(form)
        return self.validate(revive(form))

    def _load(self, form: Any) -> Any:
        return self.revalidate(form)

    def revalidate(self, form: Any) -> Any:
        """Load a form by validating it. That would take a subclass which this worker lacks for its base."""
        for tag in {tag for tag in tags.tags_in(form) if ":" in tag}:
            if exact.class_named(tag, self.classes) is None:
                raise ValueError(f"it was saved with a {tag}, and its type allows no such class in this worker")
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
            converted = self.load(to_plain(value))
        except ValueError as error:
            raise Unsavable(f"doesn't fit its type ({error})") from None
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
                    inside(key, refuse, exact.EXCLUDED)
            elif key == VALUE:
                self.check_whole(part)
            elif type(part) not in ATOMS:
                inside(key, self.check_whole, part)

    def _build(self, kind: type, form: dict[str, Any]) -> Any:
        return self._record(kind).load(form | {TAG: AS_IS})

    def _record(self, kind: type) -> "Form":
        if kind not in self._records:
            self._records[kind] = self._part(kind)
        return self._records[kind]

    def attempt(self, form: Any) -> Any:
        with suppress(Exception):  # users' validators raise what they like
            return self.load(form)
        return FAILED

    def validate(self, value: Any, by_alias: bool = False) -> Any:
        try:
            (valid,) = self._adapter.validate_python((value,), strict=False, by_name=True, by_alias=by_alias)
        except ValidationError as error:
            raise Refusal([problem | {"loc": problem["loc"][1:]} for problem in error.errors()]) from None
        return exact.listed(valid) if self.is_lazy else valid

    @cached_property
    def is_lazy(self) -> bool:
        return any(part["type"] == "generator" for part in hints.parts(self.schema))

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

    @cached_property
    def declared(self) -> list[type]:
        return hints.classes_in(self.hint)

    @property
    def classes(self) -> list[type]:
        """With the subclasses of records. Not kept, since one may be defined at any time."""
        families = (hints.subclasses(kind) if hints.is_record(kind) else [kind] for kind in self.declared)
        return list(dict.fromkeys(kind for family in families for kind in family))

    @cached_property
    def is_typed(self) -> bool:
        """Whether it may hold more than JSON's own values, with text for keys."""
        keys = (part.get("keys_schema", {}).get("type") for part in hints.parts(self.schema) if part["type"] == "dict")
        return not (_JSON.issuperset(self.declared) and {None, "str", "any"}.issuperset(keys))

    def _part(self, hint: Any) -> "Form":
        return self._make(hint, self.config)


class Untyped(Form):
    """With no type to go by, a value is its JSON."""

    def save(self, value: Any) -> Any:
        check_keys(value)
        return to_plain(value)

    def load(self, form: Any) -> Any:
        return revive(tags.untagged(form) if tags.has_tags(form) else form)

    def holds(self, value: Any) -> bool:
        return True


UNTYPED: Form = Untyped(Any, {}, lambda hint, config: UNTYPED)


def refuse(reason: str) -> None:
    raise Unsavable(reason)


def to_plain(value: Any) -> Any:
    try:
        return plain(value)
    except ValueError as error:
        raise Unsavable(f"has no JSON form ({error})") from None


def check_keys(value: Any) -> None:
    if isinstance(value, Mapping):
        if tags.tag_of(dict(value)):
            raise Unsavable(f'has the key "{TAG}", which is reserved')
        if len({key_text(to_plain(key)) for key in value}) != len(value):
            raise Unsavable("has two keys that are the same in JSON. Give it a type, as in dict[int | str, ...]")
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value) if type(value) is list else ():
        if type(item) not in ATOMS:
            inside(key, check_keys, item)
