"""A graph's state model: checking values against it, and turning writes into effects."""

import inspect
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from threadline.errors import DefinitionError, ThreadlineError, explain
from threadline.journal.entries import Changed
from threadline.journal.values import plain, revive, same

Reducer = Callable[[Any, Any], Any]
Write = tuple[str, Mapping[str, Any]]  # a writer's name, and its update


class Misfit(ThreadlineError):
    """Values don't fit the state model."""


class Shape:
    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.reducers: dict[str, Reducer] = {}
        self.fields = {name: _type_name(field.annotation) for name, field in model.model_fields.items()}
        for name, field in model.model_fields.items():
            found = [item for item in field.metadata if callable(item)]
            if field.exclude:
                raise DefinitionError(f"{model.__name__}.{name} has exclude=True, so it couldn't be saved.")
            if re.search(r"\bSecret(Str|Bytes)\b", self.fields[name]):
                raise DefinitionError(f"{model.__name__}.{name} is a secret. Keep secrets out of the state.")
            if len(found) > 1:
                raise DefinitionError(f"{model.__name__}.{name} has {len(found)} reducers. Keep one.")
            if found:
                self.reducers[name] = _checked(f"{model.__name__}.{name}", found[0], field.annotation)
        self._logs = _logs(model)

    def _without_past(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With each log emptied, so that checking a write costs the same however long the log is."""
        return {name: [] if name in self._logs and isinstance(value, list) else value for name, value in values.items()}

    def parse(self, values: Mapping[str, Any]) -> BaseModel:
        """The typed state, sharing nothing with `values`."""
        return self._validate(revive(dict(values)))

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

    def assign(self, values: Mapping[str, Any], wanted: Mapping[str, Any], writer: str) -> list[Changed]:
        """The effects that make the state equal `wanted`, with defaults for the fields that it lacks."""
        after = plain(self.parse({name: value for name, value in wanted.items() if name in self.fields}))
        return [Changed(field=name, op="remove", writer=writer) for name in values if name not in self.fields] + [
            Changed(field=name, op="set", value=after[name], writer=writer)
            for name in self.fields
            if name not in values or not same(values[name], after[name])
        ]

    def merge(self, values: Mapping[str, Any], writes: Sequence[Write]) -> list[Changed]:
        """The effects of updates that were made side by side, merged in order."""
        values = self._without_past(values)
        merged: dict[str, Any] = revive(values)
        owners: dict[str, str] = {}
        changes: list[Changed] = []
        written: list[tuple[str, str, Any]] = []  # the writer, the field, and its value after the write
        for writer, update in writes:
            self.check_known(update)
            for name, value in update.items():
                if name not in self.reducers and owners.setdefault(name, writer) != writer:
                    raise Misfit(
                        f'"{owners[name]}" and "{writer}" both wrote "{name}", which has no reducer. '
                        f"Give it one, as in Annotated[list[str], operator.add], or let one step write it"
                    )
                merged[name] = self._reduce(name, merged, revive(value))
                written.append((writer, name, merged[name]))
        state = self._validate(merged)
        known = dict(values)  # each field as the effects so far leave it
        lengths = {name: len(value) for name, value in values.items() if isinstance(value, list)}
        last = {name: index for index, (_, name, _) in enumerate(written)}
        for index, (writer, name, value) in enumerate(written):
            typed = getattr(state, name)
            if self._only_grows(name, value, typed) and name in lengths:
                # Only the new items are converted, so that a write costs the same however long the list is.
                if added := typed[lengths[name] : len(value)]:
                    changes.append(Changed(field=name, op="append", value=plain(added), writer=writer))
                lengths[name] = len(value)
                continue
            after = plain(typed if index == last[name] else value)
            if change := _effect(name, known.get(name), after, writer, name in self.reducers):
                changes.append(change)
            known[name] = after
        return changes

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
        """One answer to a list that is added to is one item."""
        adds = self.reducers.get(name) is operator.add and self.fields[name].startswith("list")
        return [answer] if adds and not isinstance(answer, list) else answer


def _logs(model: type[BaseModel]) -> set[str]:
    """The lists that are only added to, in a model with no code of its own that could look at their old items."""
    hooked = model.__pydantic_post_init__ or model.__pydantic_custom_init__
    if hooked or not model.__pydantic_complete__ or _runs_code(model.__pydantic_core_schema__):
        return set()
    return {
        name
        for name, field in model.model_fields.items()
        if field.metadata == [operator.add] and list in (field.annotation, typing.get_origin(field.annotation))
    }


def _runs_code(schema: Any) -> bool:
    if isinstance(schema, dict):
        return str(schema.get("type")).startswith("function-") or _runs_code(list(schema.values()))
    return isinstance(schema, list | tuple) and any(map(_runs_code, schema))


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


def _type_name(annotation: Any, seen: tuple[type, ...] = ()) -> str:
    """Without modules or addresses, so that every worker gives the same name. Nested models are spelled out."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_name(arguments[0], seen)
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(_type_name(argument, seen) for argument in arguments)
    if origin is not None:
        return f"{_type_name(origin)}[{', '.join(_type_name(argument, seen) for argument in arguments)}]"
    name: str = "None" if annotation is type(None) else getattr(annotation, "__name__", "...")
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        inner = (f"{k}: {_type_name(f.annotation, (*seen, annotation))}" for k, f in annotation.model_fields.items())
        return f"{name}({', '.join(inner)})"
    return name
