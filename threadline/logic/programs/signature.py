"""A tool's parameters, from its function's type hints. What an approver is shown is what the function is given."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from threadline.errors import DefinitionError, InvalidArguments, explain
from threadline.journal import tags
from threadline.journal.values import dumps, revive, same
from threadline.logic.programs import functions
from threadline.logic.programs.context import Context
from threadline.logic.typed import hints
from threadline.logic.typed.editing import edited
from threadline.logic.typed.exact import Unsavable, identical, inside, listed
from threadline.logic.typed.fields import Fields
from threadline.logic.typed.form import Form
from threadline.logic.typed.forms import form_of
from threadline.logic.typed.outside import MASK, MISSING, as_it_is, mark_unset, own_json, says_the_same

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Fixed:
    """A call's arguments as they will run, whatever is deployed meanwhile."""

    shown: Arguments
    exact: Arguments = field(default_factory=dict)  # the saved forms of those that validating `shown` would change


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], unbound: bool = False) -> None:
        """unbound: its first parameter is a method's `self`."""
        self.context_parameter: str | None = None
        self._name = name
        self._fields: dict[str, Any] = {}
        for parameter in functions.open_parameters(function)[unbound:]:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(f'Tool "{name}" takes {parameter}. A model can give only named arguments.')
            if (hint := functions.hint_of(f'tool "{name}"', function, parameter)) is parameter.empty:
                raise DefinitionError(
                    f'Parameter "{parameter.name}" of tool "{name}" has no type hint. '
                    f"Add one, such as `{parameter.name}: str`, so that the model knows what to send."
                )
            if _is_context(hint):
                self.context_parameter = parameter.name
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                self._fields[parameter.name] = (Annotated[hint, Field(alias=parameter.name)], default)
        self._models: dict[tuple[str, ...], type[BaseModel]] = {}
        try:
            self.bare_schema = self._model(tuple(self._fields)).model_json_schema()
        except PydanticUserError as error:
            raise DefinitionError(
                f'Tool "{name}" has a parameter whose type JSON can\'t carry: {error.message.splitlines()[0]}'
            ) from None
        for described in (self.bare_schema, *self.bare_schema["properties"].values()):
            described.pop("title", None)
        documented = functions.described_parameters(functions.docstring_of(function))
        properties = {
            key: described | {"description": described.get("description", documented[key])}
            if key in documented
            else described
            for key, described in self.bare_schema["properties"].items()
        }
        self.schema = self.bare_schema | {"properties": properties}

    def _model(self, names: tuple[str, ...]) -> type[BaseModel]:
        """Its fields are numbered, since `json` or `_id` can't name one."""
        if names not in self._models:
            fields = {f"field{number}": self._fields[name] for number, name in enumerate(names)}
            self._models[names] = create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields)
        return self._models[names]

    @cached_property
    def _forms(self) -> dict[str, Form]:
        members = hints.members(self._model(tuple(self._fields))).values()
        return {name: form_of(hint, {}) for name, hint in zip(self._fields, members, strict=True)}

    def parse(self, arguments: Arguments, exact: Mapping[str, Any] | None = None) -> Arguments:
        """Those that are in `exact` were validated when they were fixed."""
        exact = {name: form for name, form in (exact or {}).items() if name in self._fields}
        raw = {name: form[tags.VALUE] for name, form in exact.items() if tags.tag_of(form) == tags.GIVEN}
        values = {name: self._forms[name].load(form) for name, form in exact.items() if name not in raw}
        for name, value in values.items():
            mark_unset(value, arguments.get(name))
        return values | self._others(arguments | raw, values)

    def _others(self, arguments: Arguments, known: Collection[str]) -> Arguments:
        names = tuple(name for name in self._fields if name not in known)
        return self._validated(names, {name: form for name, form in arguments.items() if name not in known})

    def _validated(self, names: tuple[str, ...], arguments: Arguments) -> Arguments:
        model = self._model(names)
        try:
            try:
                parsed = model.model_validate(revive(arguments))
            except ValidationError:  # a strict type takes its JSON form only from JSON
                parsed = model.model_validate_json(dumps(arguments))
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from None
        return {name: getattr(parsed, f"field{number}") for number, name in enumerate(names)}

    def complete(self, arguments: Arguments) -> Arguments:
        return self.fix(arguments).shown

    def fix(self, arguments: Arguments, earlier: Fixed | None = None, tagged: Arguments | None = None) -> Fixed:
        """earlier: what an approver was shown before sending these. tagged: these, as that approver's objects."""
        earlier, tagged, shown, exact = earlier or Fixed({}), tagged or {}, dict(arguments), dict[str, Any]()
        values: Arguments = {}
        for name in arguments.keys() & self._fields.keys():
            given = tagged.get(name, arguments[name])
            if name in earlier.exact and same(given, earlier.shown[name]):
                exact[name] = earlier.exact[name]
            elif name in earlier.exact or tags.has_tags(given):
                values[name] = inside(name, self._changed, name, arguments[name], given, earlier)
        raw = self._others(arguments, [*values, *exact])
        for name, value in (values | raw).items():
            value, saved = listed(value) if self._forms[name].is_lazy else value, None
            with suppress(Unsavable):
                saved = [self._forms[name].save(value)]
            wordings = self._wordings(name, value, arguments)
            if faithful := [wording for wording in wordings if self._gives(name, wording, value, saved)]:
                if saved or name in arguments:
                    shown[name] = faithful[0]
            elif saved and wordings:
                shown[name], exact[name] = wordings[0], saved[0]
            elif name in values:
                inside(name, self._forms[name].save, value)  # which says why it can't be recorded
            elif name in arguments and wordings and self._gives(name, arguments[name], value, None):
                # It holds a secret, say. A default that does is left out.
                shown[name], exact[name] = wordings[0], tags.wrapped(tags.GIVEN, arguments[name])
        return Fixed(shown, exact)

    def _wordings(self, name: str, value: Any, arguments: Arguments) -> list[Any]:
        """Ways to show a value, the truest first. Fields that a call leaves unset stay so."""
        form, is_default, found = self._forms[name], name not in arguments, []
        with suppress(ValueError):
            found.append(as_it_is(value, unset=is_default))
        with suppress(ValueError):
            found.append(own_json(value, round_trip=True, exclude_unset=not is_default))
        with suppress(Exception):
            found += [] if hints.is_record(type(value)) else [as_it_is(revive(form.dump(value)), unset=True)]
        return [_as_worded(own, arguments.get(name)) for own in found]

    def _gives(self, name: str, wording: Any, value: Any, saved: list[Any] | None) -> bool:
        """Whether validating what is shown gives the value. Saved forms count too, since an untyped part is JSON."""
        with suppress(Exception):
            again = self._one(name, wording)
            return identical(again, value) or bool(saved and same(self._forms[name].save(again), saved[0]))
        return False

    def _one(self, name: str, given: Any) -> Any:
        value = self._validated((name,), {name: given})[name]
        return listed(value) if self._forms[name].is_lazy else value

    def _changed(self, name: str, bare: Any, given: Any, earlier: Fixed) -> Any:
        """An approver's value, in which instances, and the parts that were left as shown, aren't validated again."""
        form, fields = self._forms[name], Fields(self._model((name,)))
        form.check_whole(given)
        if name in earlier.exact:
            old = self.parse(earlier.shown, earlier.exact)[name]
            if (value := edited(fields, "field0", old, earlier.shown[name], given, {}, by_alias=True)) is not MISSING:
                return value
        with suppress(Exception):  # otherwise its plain form may fit
            (value,) = vars(fields.model.model_validate({name: form.restore(given)})).values()
            return value
        return self._one(name, bare)


def _is_context(hint: Any) -> bool:
    kind, _ = hints.split(hint)
    return any(hints.split(option)[0] is Context for option in hints.options(kind) or (kind,))


def _as_worded(own: Any, given: Any) -> Any:
    """With the model's own wording of each part that says the same, such as 120 for "120"."""
    if isinstance(own, dict):
        return {key: _as_worded(item, given.get(key)) for key, item in own.items()} if isinstance(given, dict) else own
    if isinstance(own, list):
        return list(map(_as_worded, own, given)) if isinstance(given, list) and len(given) == len(own) else own
    return given if given is not None and (says_the_same(given, own) or own == MASK) else own
