"""A tool's parameters, from its function's type hints. What an approver is shown is what the function is given."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from threadline.errors import DefinitionError, InvalidArguments, explain
from threadline.journal import tags
from threadline.journal.values import dumps, plain, revive, same
from threadline.logic.programs import functions
from threadline.logic.programs.context import Context
from threadline.logic.typed import hints, unchanged
from threadline.logic.typed.exact import Unsavable, inside
from threadline.logic.typed.form import Form
from threadline.logic.typed.forms import Checked, form_of
from threadline.logic.typed.outside import own_json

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
        known = {name: form for name, form in (exact or {}).items() if name in self._fields}
        names = tuple(name for name in self._fields if name not in known)
        values = self._validated(names, {name: form for name, form in arguments.items() if name not in known})
        return values | {name: self._forms[name].load(form) for name, form in known.items()}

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
        known = self._valid_already(arguments, earlier or Fixed({}), tagged or {})
        shown, exact = dict(arguments), dict[str, Any]()
        for name, value in self.parse(arguments, known).items():
            form = self._forms[name]
            try:
                saved = form.save(value)
            except Unsavable:  # a secret, say. It is left as it was given, or to its default.
                continue
            for candidate in self._wordings(name, value, arguments):
                if same(self._saved(name, candidate), saved):
                    shown[name] = candidate
                    break
            else:
                shown[name], exact[name] = self._wordings(name, value, arguments)[0], saved
        return Fixed(shown, exact)

    def _wordings(self, name: str, value: Any, arguments: Arguments) -> list[Any]:
        """Ways to show a value, the plainest first."""
        form = self._forms[name]
        found = [own_json(value, round_trip=True, serialize_as_any=True), own_json(value, round_trip=True)]
        if isinstance(form, Checked) and form.serializes:
            found.insert(0, form.dump(value))
        if isinstance(value, bytes):
            with suppress(UnicodeError):
                found.insert(0, value.decode())
        found = [_as_worded(own, arguments.get(name)) for own in found]
        return [*found, plain(value)]

    def _saved(self, name: str, given: Any) -> Any:
        """The saved form of one argument, once validated. For one that is refused, a form that nothing has."""
        with suppress(Exception):
            return self._forms[name].save(self._validated((name,), {name: given})[name])
        return {tags.TAG: tags.UNSAVED}

    def _valid_already(self, arguments: Arguments, earlier: Fixed, tagged: Arguments) -> Arguments:
        known = {}
        for name in arguments.keys() & self._fields.keys():
            form, given = self._forms[name], arguments[name]
            if tags.has_tags(tagged.get(name)) and (saved := self._saved_object(name, tagged[name])):
                known[name] = saved[0]
            elif name in earlier.exact and same(given, earlier.shown[name]):
                known[name] = earlier.exact[name]
            elif name in earlier.exact and isinstance(given, list | dict):
                edited = form.save(self._validated((name,), {name: given})[name])
                unedited = self._saved(name, earlier.shown[name])
                known[name] = unchanged.with_unchanged(earlier.exact[name], unedited, edited)
                inside(name, unchanged.check_edit, earlier.exact[name], given, known[name])
        return known

    def _saved_object(self, name: str, tagged: Any) -> list[Any]:
        """The saved form of an approver's own object, in a list, which is empty where only its plain form may fit."""
        form = self._forms[name]
        inside(name, form.check_whole, tagged)
        try:
            (valid,) = vars(self._model((name,)).model_validate({name: form.restore(tagged)})).values()
        except Exception:
            return []
        return [inside(name, form.save, valid)]


def _is_context(hint: Any) -> bool:
    kind, _ = hints.split(hint)
    return any(hints.split(option)[0] is Context for option in hints.options(kind) or (kind,))


def _as_worded(own: Any, given: Any) -> Any:
    """With the model's own wording of each part that says the same, such as 120 for "120"."""
    if isinstance(own, dict):
        return {key: _as_worded(item, given.get(key)) for key, item in own.items()} if isinstance(given, dict) else own
    if isinstance(own, list):
        return list(map(_as_worded, own, given)) if isinstance(given, list) and len(given) == len(own) else own
    return given if given is not None and (given == own or str(given) == str(own)) else own
