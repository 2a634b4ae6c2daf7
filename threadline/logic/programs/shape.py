"""A graph's state model: checking values against it, and turning writes into effects."""

import inspect
import operator
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from threadline.errors import DefinitionError, ThreadlineError, explain
from threadline.journal.entries import Changed
from threadline.journal.values import fingerprint, plain, revive, same
from threadline.logic.programs import hidden, spelling
from threadline.logic.programs.hidden import Path, Pattern

Reducer = Callable[[Any, Any], Any]
Source = tuple[Any, Any]  # a value with its hidden keys, and without them


class Write(typing.NamedTuple):
    writer: str
    update: Mapping[str, Any]
    kept: Collection[Path] = ()  # nested keys in it that the model lacks, and that are not mistakes


class Misfit(ThreadlineError):
    """Values don't fit the state model."""


class Shape:
    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.reducers: dict[str, Reducer] = {}
        self.fields: spelling.Fields = {}
        self.short_fields = {name: spelling.short(field.annotation) for name, field in model.model_fields.items()}
        for name, field in model.model_fields.items():
            found = [item for item in field.metadata if callable(item)]
            if field.exclude:
                raise DefinitionError(f"{model.__name__}.{name} has exclude=True, so it couldn't be saved.")
            if re.search(r"\bSecret(Str|Bytes)\b", self.short_fields[name]):
                raise DefinitionError(f"{model.__name__}.{name} is a secret. Keep secrets out of the state.")
            if len(found) > 1:
                raise DefinitionError(f"{model.__name__}.{name} has {len(found)} reducers. Keep one.")
            if found:
                self.reducers[name] = _checked(f"{model.__name__}.{name}", found[0], field.annotation)
            self.fields[name] = spelling.full(field.annotation, self.reducers.get(name))
        self.runs_code = _runs_code(model)
        self._logs = set() if self.runs_code else _logs(model)  # its code could look at their old items
        schemas = list(_schemas(model.__pydantic_core_schema__)) if model.__pydantic_complete__ else []
        records = [schema for schema in schemas if schema["type"] in ("model", "dataclass", "typed-dict")]
        self._nests = len(records) != 1 or any(schema["type"] == "definition-ref" for schema in schemas)
        self._typed_dicts = [set(schema["fields"]) for schema in records if schema["type"] == "typed-dict"]

    def matches(self, fields: spelling.Fields | None) -> bool:
        """Whether these are this model's fields, in either spelling."""
        return fields in (self.fields, self.short_fields)

    def _known(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in self.fields}

    def _without_past(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Today's fields, with each log emptied so that checking a write costs the same however long the log is."""
        return {k: [] if k in self._logs and isinstance(v, list) else v for k, v in self._known(values).items()}

    def parse(self, values: Mapping[str, Any]) -> BaseModel:
        """The typed state, sharing nothing with `values`. It has none of the saved keys that the model lacks."""
        known = self._known(values)
        try:
            return self._validate(revive(known))
        except Misfit:
            if paths := self.hidden_keys(known):  # a nested model may forbid them
                return self._validate(revive(hidden.without(known, paths)))
            raise

    def hidden_keys(self, values: Mapping[str, Any]) -> dict[Path, Pattern]:
        """The keys that the model lacks. Nested ones are found only where the values fit it otherwise."""
        found: dict[Path, Pattern] = {(name,): (name,) for name in values if name not in self.fields}
        known = self._known(values)
        if self._nests and (typed := self._tolerating(known)):
            for name, value in known.items():
                found.update(hidden.find(value, getattr(typed, name), self._typed_dicts, (name,), (name,)))
        return found

    def _tolerating(self, values: dict[str, Any]) -> BaseModel | None:
        for extra in (None, "ignore"):
            with suppress(Exception):  # whoever goes on to use the values reports it
                return self.model.model_validate(
                    revive(values), strict=False, by_name=True, by_alias=False, extra=extra
                )
        return None

    def _validate(self, values: dict[str, Any]) -> BaseModel:
        try:
            return self.model.model_validate(values, strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            raise Misfit(f"it doesn't fit {self.model.__name__} ({explain(error)})") from None

    def check_known(self, update: Mapping[str, Any]) -> None:
        if unknown := [name for name in update if name not in self.fields]:
            raise Misfit(f'{self.model.__name__} has no field "{unknown[0]}" (it has {", ".join(self.fields)})')

    def check_update(self, values: Mapping[str, Any], update: Mapping[str, Any]) -> None:
        """Refuse an update that no merge could take. It runs none of the user's reducers."""
        self.check_known(update)
        alone = {k: v for k, v in update.items() if self.reducers.get(k, operator.add) is operator.add}
        updated = revive(self._without_past(values) | alone)
        try:
            self.model.model_validate(updated, strict=False, by_name=True, by_alias=False)
        except ValidationError as error:
            for problem in error.errors():
                name, kind = (problem["loc"] or (None,))[0], problem["type"]
                # A bound on an `add` field is about the total, which only the merge knows.
                if name in alone and (name not in self.reducers or kind.endswith(("_type", "_parsing", "missing"))):
                    place = ".".join(map(str, problem["loc"]))
                    raise Misfit(f"it doesn't fit {self.model.__name__} ({place}: {problem['msg']})") from None

    def written_out(self, values: Mapping[str, Any], update: dict[str, Any]) -> dict[str, Any]:
        """An update with its nested defaults, which a later model may not know. Not where a validator would run."""
        nesting = [name for name in update if not self.runs_code and "(" in spelling.type_of(self.fields[name])]
        alone = {name: update[name] for name in nesting if self.reducers.get(name, operator.add) is operator.add}
        with suppress(Misfit):  # the merge reports it
            if alone:
                typed = self._validate(revive(self._without_past(values) | alone))
                return update | {name: plain(getattr(typed, name)) for name in alone}
        return update

    def assign(
        self, values: Mapping[str, Any], wanted: Mapping[str, Any], writer: str, kept: Collection[Path] = ()
    ) -> list[Changed]:
        """The effects that make the state equal `wanted`, with defaults for the fields that it lacks.

        Of the keys that the model lacks, only those that are `kept` stay.
        """
        after = plain(self._validate(revive(self._known(hidden.without(dict(wanted), kept)))))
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

    def merge(self, values: Mapping[str, Any], writes: Sequence[Write]) -> list[Changed]:
        """The effects of updates that were made side by side, merged in order."""
        values = self._without_past(values)
        # For each field with hidden keys: its values that have them, each beside what the model sees of it.
        sources: dict[str, list[Source]] = defaultdict(list)
        merged: dict[str, Any] = revive(values)
        seen: dict[str, Any] = {}
        if paths := self.hidden_keys(values):
            parsed = self.parse(values)
            for name in {str(path[0]) for path in paths}:
                seen[name] = plain(getattr(parsed, name))
                sources[name].append((values[name], seen[name]))
                merged[name] = revive(seen[name])
        owners: dict[str, str] = {}
        changes: list[Changed] = []
        written: list[tuple[str, str, Any, list[Source]]] = []  # with the field's value after each write
        for writer, update, kept in writes:
            self.check_known(update)
            for name, value in hidden.without(dict(update), kept).items():
                if name not in self.reducers and owners.setdefault(name, writer) != writer:
                    raise Misfit(
                        f'"{owners[name]}" and "{writer}" both wrote "{name}", which has no reducer. '
                        f"Give it one, as in Annotated[list[str], operator.add], or let one step write it"
                    )
                merged[name] = self._reduce(name, merged, revive(value))
                written.append((writer, name, merged[name], self._source(values, update, name, kept)))
        state = self._validate(merged)
        known = dict(values)  # each field as the effects so far leave it
        lengths = {name: len(value) for name, value in values.items() if isinstance(value, list)}
        last = {name: index for index, (_, name, *_) in enumerate(written)}
        for index, (writer, name, value, own) in enumerate(written):
            sources[name][:0] = own
            typed = getattr(state, name)
            if self._only_grows(name, value, typed) and name in lengths:
                # Only the new items are converted, so that a write costs the same however long the list is.
                if added := typed[lengths[name] : len(value)]:
                    new = _carried(own, plain(added))
                    changes.append(Changed(field=name, op="append", value=new, writer=writer))
                lengths[name] = len(value)
                continue
            after = plain(typed if index == last[name] else value)
            before = seen.get(name)
            if self.reducers.get(name) is operator.add and isinstance(before, list) and after[: len(before)] == before:
                # What is added comes last, however much it looks like what is there.
                seen[name], after = after, known[name] + _carried(own, after[len(before) :])
            else:
                after = _carried(sources[name], after)
            if change := _effect(name, known.get(name), after, writer, name in self.reducers):
                changes.append(change)
            known[name] = after
        return changes

    def _source(
        self, values: Mapping[str, Any], update: Mapping[str, Any], name: str, kept: Collection[Path]
    ) -> list[Source]:
        paths = [path[1:] for path in kept if path[0] == name]
        if not paths or not (typed := self._tolerating({**values, name: update[name]})):
            return []
        return [(update[name], plain(getattr(typed, name)))]  # with no default, which may stand for a renamed key

    def _only_grows(self, name: str, value: Any, typed: Any) -> bool:
        validators = self.model.__pydantic_decorators__
        return (
            self.reducers.get(name) is operator.add
            and isinstance(value, list)
            and isinstance(typed, list)
            and len(self.model.model_fields[name].metadata) == 1
            and not any({name, "*"} & set(found.info.fields) for found in validators.field_validators.values())
        )

    def _reduce(self, name: str, merged: dict[str, Any], value: Any) -> Any:
        reducer = self.reducers.get(name)
        if reducer is None:
            return value
        if reducer is operator.add and isinstance(merged.get(name), list):
            if not isinstance(value, list):
                raise Misfit(f'"{name}" is a list, so what is added to it must be a list')
            return merged[name] + value
        current = getattr(self._validate(revive(plain(merged))), name)
        try:
            value = getattr(self._validate({**merged, name: value}), name)
        except Misfit as misfit:  # a reducer may take another type than the field's, such as one item
            if reducer in (operator.add, operator.or_) and type(value) is not type(current):
                raise misfit from None
        try:
            return reducer(current, value)
        except Exception as error:
            raise RuntimeError(f'the reducer of "{name}" raised {explain(error)}') from error

    def as_update(self, name: str, answer: Any) -> Any:
        return spelling.as_update(self.fields.get(name, ""), answer)


def _carried(sources: Sequence[Source], written: Any) -> Any:
    for saved, seen in sources:
        written = hidden.carried(saved, seen, written)
    return written


def _logs(model: type[BaseModel]) -> set[str]:
    """The lists that are only added to."""
    return {
        name
        for name, field in model.model_fields.items()
        if field.metadata == [operator.add] and list in (field.annotation, typing.get_origin(field.annotation))
    }


def _runs_code(model: type[BaseModel]) -> bool:
    """Whether checking values may call a function of the user's."""
    if model.__pydantic_post_init__ or model.__pydantic_custom_init__ or not model.__pydantic_complete__:
        return True
    return any(part["type"].startswith("function-") for part in _schemas(model.__pydantic_core_schema__))


def _schemas(schema: Any) -> Iterator[dict[str, Any]]:
    """A pydantic core schema, and all those inside it."""
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
        schema = [item for key, item in schema.items() if key != "default" or not isinstance(schema.get("type"), str)]
    for item in schema if isinstance(schema, list | tuple) else ():
        yield from _schemas(item)


def _effect(name: str, before: Any, after: Any, writer: str, reduced: bool) -> Changed | None:
    """The smallest effect that turns one plain value into the other."""
    if before and type(before) is type(after) and before != after:
        grows = isinstance(after, list) or (isinstance(after, str) and reduced)
        if grows and same(after[: len(before)], before):
            return Changed(field=name, op="append", value=after[len(before) :], writer=writer)
        if isinstance(after, dict) and list(after)[: len(before)] == list(before) and "$bytes" not in after:
            news = {key: item for key, item in after.items() if key not in before or not same(before[key], item)}
            return Changed(field=name, op="merge", value=news, writer=writer)
    if isinstance(after, list | dict) and same(before, after):
        return None
    return Changed(field=name, op="set", value=after, writer=writer)


def _checked(field: str, reducer: Any, annotation: Any) -> Reducer:
    origin = typing.get_origin(annotation) or annotation
    if reducer is operator.add and isinstance(origin, type) and not hasattr(origin, "__add__"):
        raise DefinitionError(f"The reducer of {field} is operator.add, but a {origin.__name__} can't be added to.")
    if inspect.iscoroutinefunction(reducer):
        raise DefinitionError(f"The reducer of {field} must not be async.")
    try:
        inspect.signature(reducer).bind(None, None)
    except ValueError:  # built-ins such as `max` have no signature
        pass
    except TypeError:
        raise DefinitionError(f"The reducer of {field} must take two values: the current one and the update.") from None
    return typing.cast(Reducer, reducer)
