"""The object that a run is given as `context`: making it, saving its fields and putting them back."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents.saved import LAST_AGENT, TRIPWIRE, Fields
from threadline.journal.values import same
from threadline.logic.typed import exact, hints
from threadline.logic.typed.form import UNTYPED, Form
from threadline.logic.typed.forms import form_of


class Contexts:
    def __init__(self, program: str, given: Any, unsaved: Iterable[str]) -> None:
        """given: a class, a function of what senders attached, an instance to copy, or None."""
        self._program, self._given = program, given
        self._unsaved = {unsaved} if isinstance(unsaved, str) else set(unsaved)
        self._forms: dict[type, dict[str, Form]] = {}
        self.wanted = given is not None
        self.kind: type | None = given if isinstance(given, type) else None if callable(given) else type(given)

    def declared(self) -> dict[str, str]:
        """The fields that are saved, with their types, as far as the class tells."""
        members = _members(self.kind) if self.kind else {}
        self._check_names(members.keys() - self._unsaved)
        return {name: _type_name(hint) for name, hint in members.items() if name not in self._unsaved}

    def make(self, attached: Mapping[str, Any]) -> Any:
        given, attached = self._given, copy.deepcopy(dict(attached))
        if given is None:
            return None
        if self.kind is None:
            return given(attached)
        if not issubclass(self.kind, Mapping):
            attached = {name: value for name, value in attached.items() if name in _parameters(self.kind)}
        try:
            if given is self.kind and issubclass(self.kind, BaseModel):
                return self.kind.model_validate(attached, by_name=True)
            if given is self.kind:
                return given(**self._validated(given, attached))
            made = copy.copy(given)
            for name, value in (self._own_copies(given) | self._validated(self.kind, attached)).items():
                _assign(made, name, value)
            return made
        except (TypeError, ValueError) as error:
            raise DefinitionError(
                f"\"{self._program}\" can't make a {self.kind.__name__} from the session's context: {error}\n"
                "Give what it needs with `send(..., context={...})`, or give its fields defaults."
            ) from None

    def renewed(self, fields: Fields, before: Mapping[str, Any], now: Mapping[str, Any]) -> Fields:
        """The saved fields without those that come from something which a sender has changed."""
        if not fields or before == now:
            return fields
        changed = {name for name in {*before, *now} if name not in before or before[name] != now.get(name)}
        if self.kind is None:
            # Made twice, to tell a field that follows the sender from one that is new each time, such as an id.
            old, again, new = (self.dump(self.make(attached))[0] for attached in (before, before, now))
            changed = {name for name in new if old.get(name) == again.get(name) != new[name]}
        return {name: form for name, form in fields.items() if name not in changed}

    def dump(self, context: Any) -> tuple[Fields, DefinitionError | None]:
        """The fields that can be saved, and the error for one that can't."""
        fields, problem = {}, None
        for name, value in self._held(context).items():
            try:
                fields[name] = self._save(type(context), name, value)
            except ValueError as error:
                problem = DefinitionError(
                    f'"{self._program}" can\'t save its context: `{name}` {error}. Give the field a type that says '
                    f'what it holds, or if it is a client or the like, pass unsaved=["{name}"] to host().'
                )
        self._check_names(fields)
        return fields, problem

    def restore(self, context: Any, fields: Fields, known: Iterable[str] = ()) -> None:
        """known: names to remove unless they are among the fields. Others stay, since a deploy may have added them."""
        kind, (present, _) = type(context), self.dump(context)
        if isinstance(context, MutableMapping):
            for name in present.keys() & known - fields.keys():
                del context[name]
        for name, form in fields.items():
            if name in self._unsaved or (name in present and same(present[name], form)):
                continue
            if name not in present and not _takes(context, name):  # a deploy has removed it
                continue
            try:
                _assign(context, name, self._form(kind, name).load(form))
            except ValueError as error:
                raise DefinitionError(
                    f'The saved `{name}` no longer fits the context of "{self._program}": {error}. '
                    "Deploy a type that takes it, or edit the session."
                ) from None

    def edited(self, fields: Fields, values: Mapping[str, Any]) -> Fields:
        """Raises ValueError."""
        kind = self.kind or next(iter(self._forms), None)
        if values and kind is None:
            kind = type(self.make({}))
        is_open = kind is not None and issubclass(kind, Mapping)
        names = {*fields, *(_members(kind) if kind else ())} - self._unsaved
        changes = {}
        for name, value in values.items():
            if kind is None or not (is_open or name in names):
                raise ValueError(f"there is no field `{name}`. There are: {', '.join(sorted({*names, LAST_AGENT}))}")
            changes[name] = self._save(kind, name, self._validated(kind, {name: value})[name])
        return fields | changes

    def _held(self, context: Any) -> dict[str, Any]:
        if context is None:
            return {}
        if isinstance(context, Mapping):
            held = dict(context)
        elif isinstance(context, BaseModel):
            held = exact.fields_of(context) | (context.__pydantic_private__ or {})
        elif dataclasses.is_dataclass(context):
            held = exact.fields_of(context) | getattr(context, "__dict__", {})
        elif hasattr(context, "__dict__"):
            held = dict(vars(context))
        else:
            raise DefinitionError(
                f'The context of "{self._program}" is a {type(context).__name__}, which has no fields to save. '
                "Use a pydantic model, a dataclass or a dict."
            )
        return {name: value for name, value in held.items() if name not in self._unsaved}

    def _own_copies(self, context: Any) -> dict[str, Any]:
        if problem := self.dump(context)[1]:
            raise problem
        return copy.deepcopy(self._held(context))

    def _save(self, kind: type, name: Any, value: Any) -> Any:
        if not isinstance(name, str):
            raise ValueError("is a key that isn't text")
        form = self._form(kind, name)
        saved = form.save(value)
        if not exact.identical(back := form.load(saved), value) and back != value:
            raise ValueError(f"holds a {type(value).__name__} that wouldn't come back as it is")
        return saved

    def _validated(self, kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
        valid = {}
        for name, value in values.items():
            try:
                valid[name] = self._form(kind, name).validate(value)
            except ValueError as error:
                raise ValueError(f"`{name}`: {error}") from None
        return valid

    def _form(self, kind: type, name: str) -> Form:
        if kind not in self._forms:
            config = ConfigDict(arbitrary_types_allowed=True)
            members = _members(kind).items()
            self._forms[kind] = {name: form_of(hint, config) for name, hint in members if name not in self._unsaved}
        return self._forms[kind].get(name, UNTYPED)

    def _check_names(self, names: Iterable[str]) -> None:
        if taken := {LAST_AGENT, TRIPWIRE}.intersection(names):
            raise DefinitionError(
                f'The context of "{self._program}" has a field `{min(taken)}`, and so has the state of every '
                "hosted agent. Rename it."
            )


def _members(kind: type) -> dict[str, Any]:
    with suppress(NameError):  # a type that is imported only for checkers
        return hints.members(kind)
    return dict.fromkeys(getattr(kind, "__annotations__", {}), Any)


def _parameters(kind: type) -> set[str]:
    if issubclass(kind, BaseModel):
        return set(kind.model_fields)
    with suppress(ValueError):  # it has no signature
        return set(inspect.signature(kind).parameters)
    return set()


def _type_name(hint: Any) -> str:
    kind = hints.split(hint)[0]
    return kind.__name__ if type(kind) is type or hints.is_record(kind) else str(kind).replace("typing.", "")


def _takes(context: Any, name: str) -> bool:
    if isinstance(context, BaseModel):
        return name in {*type(context).model_fields, *context.__private_attributes__} or context.model_extra is not None
    return isinstance(context, Mapping) or hasattr(context, "__dict__") or hasattr(type(context), name)


def _assign(context: Any, name: str, value: Any) -> None:
    """With no validation, since the value has had it, and even if the class is frozen."""
    if isinstance(context, MutableMapping):
        context[name] = value
    elif isinstance(context, BaseModel) and name not in type(context).model_fields:
        held = context.__pydantic_private__ if name in context.__private_attributes__ else context.model_extra
        assert held is not None
        held[name] = value
    else:
        object.__setattr__(context, name, value)
        if isinstance(context, BaseModel):
            context.model_fields_set.add(name)
