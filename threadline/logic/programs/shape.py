"""A graph's state model: reading saved values by it, and checking writes against it."""

import operator
import re
import typing
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from threadline.errors import DefinitionError, explain
from threadline.journal import tags
from threadline.journal.values import key_text, plain, revive, same
from threadline.logic.programs import hidden, reducers, spelling
from threadline.logic.programs.hidden import Path, Pattern
from threadline.logic.typed import hints, hooks, states
from threadline.logic.typed.exact import Unsavable, tagged
from threadline.logic.typed.fields import Absent, Fields, Misfit as Misfit
from threadline.logic.typed.form import Refusal
from threadline.logic.typed.outside import MISSING, at

Values = Mapping[str, Any]


class Write(typing.NamedTuple):
    writer: str
    update: Mapping[str, Any]
    kept: Collection[Path] = ()  # nested keys in it that the model lacks, and that are not mistakes


class Shape:
    def __init__(self, declared: type) -> None:
        self.declared = declared
        found = {
            name: reducers.rule_of(f"{declared.__name__}.{name}", hint)
            for name, hint in hints.members(declared).items()
        }
        self.rules = {name: rule for name, rule in found.items() if rule}
        self.reducers = {name: rule.reducer for name, rule in self.rules.items()}
        try:
            self.model = model = states.model_for(declared, {k: rule.start for k, rule in self.rules.items()})
        except (PydanticUserError, NameError, ValueError) as error:
            raise DefinitionError(f"{declared.__name__} can't be a state: {str(error).splitlines()[0]}") from None
        self.fields: spelling.Fields = {}
        self.short_fields = {name: spelling.short(field.annotation) for name, field in model.model_fields.items()}
        for name, field in model.model_fields.items():
            if field.exclude:
                raise DefinitionError(f"{model.__name__}.{name} has exclude=True, so it couldn't be saved.")
            if re.search(r"\bSecret(Str|Bytes)\b", self.short_fields[name]):
                raise DefinitionError(f"{model.__name__}.{name} is a secret. Keep secrets out of the state.")
            self.fields[name] = spelling.full(field.annotation, self.reducers.get(name))

    @cached_property
    def typed(self) -> Fields:
        self.model.model_rebuild(raise_errors=False)  # a name in quotes may be defined after the graph
        return Fields(self.model)

    @cached_property
    def logs(self) -> set[str]:
        """The lists that are only added to, and whose validators, if any, are those of each item."""
        return {
            name
            for name, hint in self.typed.hints.items()
            for kind, metadata in [hints.split(hint)]
            if metadata == [operator.add] and list in (kind, typing.get_origin(kind))
            if not hooks.has_validator(self.model, name) and not hooks.serializes(self.model, name, hint)
        }

    @cached_property
    def records(self) -> list[type]:
        classes = [kind for form in self.typed.forms.values() for kind in form.declared]
        return [kind for kind in classes if hints.is_record(kind) or hints.is_typed_dict(kind)]

    def matches(self, fields: spelling.Fields | None) -> bool:
        """Whether these are this model's fields, in either spelling."""
        return fields in (self.fields, self.short_fields)

    def known(self, values: Values) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in self.fields}

    def without_past(self, values: Values) -> dict[str, Any]:
        """Today's fields, with each log emptied so that checking a write costs the same however long the log is."""
        logs = () if self.typed.sees_whole else self.logs
        return {k: [] if k in logs and isinstance(v, list) else v for k, v in self.known(values).items()}

    @contextmanager
    def fitting(self) -> Iterator[None]:
        try:
            yield
        except (ValidationError, Refusal) as error:
            problem = str(error) if isinstance(error, Refusal) else explain(error)
            raise Misfit(f"it doesn't fit {self.model.__name__} ({problem})") from None
        except Unsavable as error:
            raise Misfit(f"{self.model.__name__}.{error}") from None

    # Reading

    def parse(self, values: Values) -> BaseModel:
        """The typed state, sharing nothing with `values`. It has none of the saved keys that the model lacks."""
        known = self.known(values)
        with self.fitting():
            try:
                return self.typed.load(known)
            except ValidationError:
                if paths := self.hidden_keys(known):  # a nested model may forbid them
                    return self.typed.load(hidden.without(known, paths))
                raise

    def state(self, values: Values) -> Any:
        """As steps get it."""
        return states.as_declared(self.declared, self.parse(values))

    def as_read(self, values: Values) -> dict[str, Any]:
        """The values as today's model would save what it reads from them."""
        return self.forms(self.parse(values), self.fields, values)

    def forms(self, state: BaseModel, names: Collection[str], values: Values) -> dict[str, Any]:
        with self.fitting():
            held = {name: value for name in names if (value := getattr(state, name)) is not Absent}
            return {name: self.typed.save(name, value, self.known(values)) for name, value in held.items()}

    def hidden_keys(self, values: Values) -> dict[Path, Pattern]:
        """The keys that the model lacks. Nested ones are found only where the values fit it otherwise."""
        found: dict[Path, Pattern] = {(name,): (name,) for name in values if name not in self.fields}
        known = self.known(values)
        if self.records and (typed := self.tolerating(known)):
            typed_dicts = [set(hints.members(kind)) for kind in self.records if hints.is_typed_dict(kind)]
            for name, value in known.items():
                found.update(hidden.find(value, getattr(typed, name), typed_dicts, (name,), (name,)))
        return found

    def tolerating(self, values: dict[str, Any]) -> BaseModel | None:
        with suppress(Exception):  # whoever goes on to use the values reports it
            return self.typed.load(values)
        with suppress(Exception):
            bare = revive(tags.untagged(values))
            return self.model.model_validate(bare, strict=False, by_name=True, by_alias=False, extra="ignore")
        return None

    # Checking a write

    def named(self, given: Values) -> dict[str, Any]:
        """Data from outside, with each field under its name though it came under an alias."""
        found = {key: value for key, value in given.items() if key in self.fields}
        used = set(found)
        for name, paths in self.typed.aliases.items():
            for path in paths:
                if path[0] not in self.fields and (value := at(dict(given), path)) is not MISSING:
                    if name in found:
                        raise Misfit(f'"{name}" is given twice, under its name or an alias')
                    found[name] = value
                    used.add(path[0])
        return found | {key: value for key, value in given.items() if key not in used}

    def check_known(self, update: Values) -> None:
        if unknown := [name for name in update if name not in self.fields]:
            raise Misfit(f'{self.model.__name__} has no field "{unknown[0]}" (it has {", ".join(self.fields)})')

    def simplest(self, values: Values, update: Values, exact: object, keep: bool = False) -> dict[str, Any]:
        """The update to record. `exact` has its values with tags, and each is taken only where its tags matter."""
        if name := next((name for name, form in update.items() if tags.has_tags(form)), None):
            raise Misfit(f'"{name}" has the key "{tags.TAG}", which is reserved')
        saved, forms = self.without_past(values), self.named(exact) if isinstance(exact, dict) else {}
        with self.fitting():
            return {
                name: self.typed.simplest(name, form, forms.get(name, form), saved, keep)
                if name in self.fields
                else form
                for name, form in update.items()
            }

    def recorded(self, values: Values, update: Mapping[Any, Any]) -> dict[str, Any]:
        """The same for a step's own objects. Raises ValueError for one that can't be written down."""
        saved, forms = self.without_past(values), {}
        for key, value in update.items():
            try:
                bare = plain(value)
            except ValueError:
                if key not in self.fields or not self.typed.forms[key].is_typed:
                    raise
                with self.fitting():  # its type may bring a serializer
                    form = self.typed.save(key, self.typed.checked(key, value, saved), saved)
                forms[key] = tags.wrapped(tags.SAVED, form)
                continue
            name = key_text(key)
            is_plain = name not in self.fields or self.typed.says_all(name, bare, value, saved)
            forms |= self.simplest(values, {name: bare}, None if is_plain else {name: tagged(value, bare)})
        return forms

    def check_update(self, values: Values, update: Values) -> dict[str, Any]:
        """Refuse an update that no merge could take, and give the forms of its values. It runs no reducer."""
        self.check_known(update)
        saved, given = self.without_past(values), dict[str, Any]()
        with self.fitting():
            for name, form in update.items():
                if self.reducers.get(name, operator.add) is operator.add:
                    value, valid = self.typed.incoming(name, form, saved)
                    given |= {} if valid else {name: value}
            passed, problems = self.typed.check(given, saved) if given else ({}, [])
            for problem in problems:
                # A bound on an `add` field is about the total, which only the merge knows.
                is_about_it = problem["type"].endswith(("_type", "_parsing", "missing"))
                if problem["loc"][0] not in self.reducers or is_about_it:
                    raise Refusal([problem])
            return {name: self.typed.save(name, value, saved) for name, value in passed.items()}

    def written_out(self, values: Values, update: dict[str, Any]) -> dict[str, Any]:
        """Check an update, and add its nested defaults, which a later model may not know.

        Not where a validator would then change its own result, or is meant for a reducer's total.
        """
        for name, form in self.check_update(values, update).items():
            if name in self.reducers and name not in self.logs and self.typed.forms[name].runs_code:
                continue
            if "(" in spelling.type_of(self.fields[name]) and not same(form, update[name]) and not tags.has_tags(form):
                with suppress(Exception):
                    if same(self.typed.outcome(name, form, self.without_past(values)), form):
                        update = update | {name: form}
        return update

    def as_update(self, name: str, answer: Any) -> Any:
        return spelling.as_update(self.fields.get(name, ""), answer)
