"""A graph's state model: checking values against it, and turning writes into effects."""

import operator
import re
import typing
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from threadline.errors import DefinitionError, explain
from threadline.journal import tags
from threadline.journal.entries import Changed
from threadline.journal.values import fingerprint, key_text, plain, revive, same
from threadline.logic.programs import hidden, reducers, spelling
from threadline.logic.programs.hidden import Path, Pattern
from threadline.logic.typed import hints, hooks, states, unchanged
from threadline.logic.typed.exact import Unsavable, inside, tagged
from threadline.logic.typed.fields import Absent, Fields, Misfit as Misfit
from threadline.logic.typed.form import Refusal
from threadline.logic.typed.outside import MISSING, at

Values = Mapping[str, Any]
Source = tuple[Any, Any]  # a value with its hidden keys, and without them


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
        self._rules = {name: rule for name, rule in found.items() if rule}
        self.reducers = {name: rule.reducer for name, rule in self._rules.items()}
        try:
            self.model = model = states.model_for(declared, {k: rule.start for k, rule in self._rules.items()})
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
    def _logs(self) -> set[str]:
        """The lists that are only added to, and whose validators, if any, are those of each item."""
        return {
            name
            for name, hint in self.typed.hints.items()
            for kind, metadata in [hints.split(hint)]
            if metadata == [operator.add] and list in (kind, typing.get_origin(kind))
            if not hooks.has_validator(self.model, name) and not hooks.serializes(self.model, name, hint)
        }

    @cached_property
    def _records(self) -> list[type]:
        classes = [kind for form in self.typed.forms.values() for kind in form.declared]
        return [kind for kind in classes if hints.is_record(kind) or hints.is_typed_dict(kind)]

    def matches(self, fields: spelling.Fields | None) -> bool:
        """Whether these are this model's fields, in either spelling."""
        return fields in (self.fields, self.short_fields)

    def _known(self, values: Values) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in self.fields}

    def _without_past(self, values: Values) -> dict[str, Any]:
        """Today's fields, with each log emptied so that checking a write costs the same however long the log is."""
        logs = () if self.typed.sees_whole else self._logs
        return {k: [] if k in logs and isinstance(v, list) else v for k, v in self._known(values).items()}

    @contextmanager
    def _fitting(self) -> Iterator[None]:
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
        known = self._known(values)
        with self._fitting():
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
        return self._forms(self.parse(values), self.fields, values)

    def _forms(self, state: BaseModel, names: Collection[str], values: Values) -> dict[str, Any]:
        with self._fitting():
            held = {name: value for name in names if (value := getattr(state, name)) is not Absent}
            return {name: self.typed.save(name, value, self._known(values)) for name, value in held.items()}

    def hidden_keys(self, values: Values) -> dict[Path, Pattern]:
        """The keys that the model lacks. Nested ones are found only where the values fit it otherwise."""
        found: dict[Path, Pattern] = {(name,): (name,) for name in values if name not in self.fields}
        known = self._known(values)
        if self._records and (typed := self._tolerating(known)):
            typed_dicts = [set(hints.members(kind)) for kind in self._records if hints.is_typed_dict(kind)]
            for name, value in known.items():
                found.update(hidden.find(value, getattr(typed, name), typed_dicts, (name,), (name,)))
        return found

    def _tolerating(self, values: dict[str, Any]) -> BaseModel | None:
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
        saved, forms = self._without_past(values), self.named(exact) if isinstance(exact, dict) else {}
        with self._fitting():
            return {
                name: self.typed.simplest(name, form, forms.get(name, form), saved, keep)
                if name in self.fields
                else form
                for name, form in update.items()
            }

    def recorded(self, values: Values, update: Mapping[Any, Any]) -> dict[str, Any]:
        """The same for a step's own objects. Raises ValueError for one that can't be written down."""
        saved, forms = self._without_past(values), {}
        for key, value in update.items():
            try:
                bare = plain(value)
            except ValueError:
                if key not in self.fields or not self.typed.forms[key].is_typed:
                    raise
                with self._fitting():  # its type may bring a serializer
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
        saved, given = self._without_past(values), dict[str, Any]()
        with self._fitting():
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

        Not where a validator would then run on its own result.
        """
        for name, form in self.check_update(values, update).items():
            if "(" in spelling.type_of(self.fields[name]) and not same(form, update[name]) and not tags.has_tags(form):
                with suppress(Exception):
                    if same(self.typed.outcome(name, form, self._without_past(values)), form):
                        update = update | {name: form}
        return update

    # Effects

    def assign(
        self, values: Values, wanted: Values, writer: str, kept: Collection[Path] = (), given: Collection[str] = ()
    ) -> list[Changed]:
        """The effects that make the state equal `wanted`, with defaults for the fields that it lacks.

        Of the keys that the model lacks, only those that are `kept` stay. The fields that are `given` come from
        outside. The others were saved, or made by a migration from what was.
        """
        with self._fitting():
            after = self._assigned(self._known(values), self._known(hidden.without(dict(wanted), kept)), given, values)
        hidden.put_back(dict(wanted), kept, after)
        # Putting a key back may move it, which is no change.
        holders = {str(path[0]) for path in kept} & values.keys() & after.keys()
        moved = {name for name in holders if fingerprint(values[name]) == fingerprint(after[name])}
        return [Changed(field=name, op="remove", writer=writer) for name in values if name not in after] + [
            Changed(field=name, op="set", value=after[name], writer=writer)
            for name in after
            if name in self.fields or (name,) in kept
            if name not in values or not (name in moved or same(values[name], after[name]))
        ]

    def _assigned(self, before: Values, wanted: Values, given: Collection[str], everything: Values) -> dict[str, Any]:
        typed = self.typed
        saved, new = {name: form for name, form in wanted.items() if name not in given}, dict[str, Any]()
        for name, form in wanted.items():
            if name in given:
                value, valid = typed.incoming(name, form, saved)
                saved |= {name: typed.save(name, value, saved)} if valid else {}
                new |= {} if valid else {name: value}
            elif not any(same(form, other) for other in everything.values()) and self._settles(name, form, saved):
                new[name] = typed.forms[name].restore(saved.pop(name))
        for name, field in self.model.model_fields.items():
            if name not in wanted and not field.is_required() and not field.default_factory:
                default = field.get_default()
                if default is not Absent and not typed.forms[name].holds(default):
                    new[name] = default  # a validator may be there to convert it
        state = typed.validate(new, saved)
        for name in new.keys() & before.keys() & set(given):
            edited = inside(name, self._edited, name, wanted[name], getattr(state, name), {**saved, **before})
            object.__setattr__(state, name, edited)
        after = saved | typed.save_all(state, [name for name in self.fields if name not in saved], saved)
        return typed.save_all(typed.load(after), self.fields, after)

    def _settles(self, name: str, form: Any, saved: Values) -> bool:
        """Whether validating what a migration made is safe: it may be in the form that validation gives already."""
        if tags.has_tags(form):
            return False
        with suppress(Exception):
            once = self.typed.outcome(name, form, saved)
            with suppress(Exception):
                return same(self.typed.outcome(name, once, saved), once)
            return False
        return True  # so that the validator's refusal is reported

    def _edited(self, name: str, given: Any, new: Any, before: Values) -> Any:
        typed, again = self.typed, MISSING
        try:
            shown = tags.untagged(typed.save(name, old := typed.value(name, before[name], before), before))
        except Exception:  # an older model's, which the edit replaces
            return new
        with suppress(Exception):
            if typed.sees_whole:
                again = getattr(typed.validate({name: revive(shown)}, before), name)
            else:
                again = typed.checked(name, revive(shown), before)
        return unchanged.Edit(old, shown, given, again, new).result()

    def merge(self, values: Values, writes: Sequence[Write]) -> list[Changed]:
        """The effects of updates that were made side by side, merged in order."""
        with self._fitting():
            return self._merge(self._without_past(values), writes)

    def _merge(self, values: dict[str, Any], writes: Sequence[Write]) -> list[Changed]:
        # For each field with hidden keys: its values that have them, each beside what the model sees of it.
        sources: dict[str, list[Source]] = defaultdict(list)
        seen: dict[str, Any] = {}
        if paths := self.hidden_keys(values):
            seen = self._forms(self.parse(values), {str(path[0]) for path in paths}, values)
            sources.update({name: [(values[name], form)] for name, form in seen.items()})
        totals = reducers.Totals(self.typed, self._rules, values | seen)
        owners: dict[str, str] = {}
        written: list[tuple[str, str, Any, list[Source]]] = []  # with the field's value, or a log's new items
        for writer, update, kept in writes:
            self.check_known(update)
            for name, form in hidden.without(dict(update), kept).items():
                if name not in self.reducers and owners.setdefault(name, writer) != writer:
                    raise Misfit(
                        f'"{owners[name]}" and "{writer}" both wrote "{name}", which has no reducer. '
                        f"Give it one, as in Annotated[list[str], operator.add], or let one step write it"
                    )
                written.append(
                    (writer, name, self._write(totals, name, form), self._source(values, update, name, kept))
                )
        final = self._final(totals)
        changes: list[Changed] = []
        known = dict(values)  # each field as the effects so far leave it
        last = {name: index for index, (_, name, *_) in enumerate(written)}
        for index, (writer, name, after, own) in enumerate(written):
            sources[name][:0] = own
            if self._is_log(name, values):
                changes += [Changed(field=name, op="append", value=_carried(own, after), writer=writer)] * bool(after)
                continue
            adds, before = self.reducers.get(name) is operator.add, seen.get(name)
            if index == last[name]:
                after = final[name]
            elif after is None:
                continue
            elif adds and isinstance(after, list) and isinstance(final[name], list):
                after = final[name][: len(after)]
            if adds and isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
                # What is added comes last, however much it looks like what is there.
                seen[name], after = after, known[name] + _carried(own, after[len(before) :])
            else:
                after = _carried(sources[name], after)
            if change := _effect(name, known.get(name), after, writer, name in self.reducers):
                changes.append(change)
            known[name] = after
        return changes

    def _is_log(self, name: str, values: Values) -> bool:
        return name in self._logs and isinstance(values.get(name), list)

    def _write(self, totals: reducers.Totals, name: str, form: Any) -> Any:
        """The field's form after the write. For a log, only its new items are validated, and given."""
        if name not in totals.given and self._is_log(name, totals.saved):
            if not isinstance(tags.untagged(form), list):
                raise Misfit(f'"{name}" is a list, so what is added to it must be a list')
            added = self.typed.outcome(name, form, totals.saved)
            totals.saved[name] = totals.saved[name] + added
            return added
        totals.write(name, form)
        if name not in totals.given:
            return totals.saved[name]
        with suppress(ValueError):  # it is recorded only as a step on the way to the last write's
            return plain(totals.given[name]) if name in self.reducers else None
        return None

    def _final(self, totals: reducers.Totals) -> dict[str, Any]:
        saved = {name: form for name, form in totals.saved.items() if name not in totals.given}
        state = self.typed.validate(totals.given, saved)
        return saved | self.typed.save_all(state, totals.given, saved)

    def _source(self, values: Values, update: Values, name: str, kept: Collection[Path]) -> list[Source]:
        paths = [path[1:] for path in kept if path[0] == name]
        if not paths or not (typed := self._tolerating({**values, name: update[name]})):
            return []
        # With no default, which may stand for a renamed key.
        return [(update[name], self._forms(typed, [name], values)[name])]

    def as_update(self, name: str, answer: Any) -> Any:
        return spelling.as_update(self.fields.get(name, ""), answer)


def _carried(sources: Sequence[Source], written: Any) -> Any:
    for saved, seen in sources:
        written = hidden.carried(saved, seen, written)
    return written


def _effect(name: str, before: Any, after: Any, writer: str, reduced: bool) -> Changed | None:
    """The smallest effect that turns one plain value into the other."""
    if before and type(before) is type(after) and before != after and not tags.is_wrapped(after):
        grows = isinstance(after, list) or (isinstance(after, str) and reduced)
        if grows and same(after[: len(before)], before):
            return Changed(field=name, op="append", value=after[len(before) :], writer=writer)
        if isinstance(after, dict) and list(after)[: len(before)] == list(before) and "$bytes" not in after:
            news = {key: item for key, item in after.items() if key not in before or not same(before[key], item)}
            return Changed(field=name, op="merge", value=news, writer=writer)
    if isinstance(after, list | dict) and same(before, after):
        return None
    return Changed(field=name, op="set", value=after, writer=writer)
