"""A model whose fields are written one at a time: each is validated when it is written, and never again."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import (
    BaseModel,
    RootModel,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler as Handler,
    create_model,
    field_validator,
)

from threadline.errors import ThreadlineError
from threadline.journal import tags
from threadline.journal.values import plain, revive, same
from threadline.logic.typed import hints, hooks
from threadline.logic.typed.exact import Unsavable, identical, inside, listed
from threadline.logic.typed.form import Refusal
from threadline.logic.typed.forms import Checked, form_of
from threadline.logic.typed.records import constructed

Forms = Mapping[str, Any]  # saved forms, by field


class Misfit(ThreadlineError):
    """Values don't fit the state model."""


class Absent:
    """The default of a field that may have no value, such as an optional key of a TypedDict. It isn't saved."""


@dataclass
class _Run:
    """One validation of the model."""

    loaded: dict[str, Any] = field(default_factory=dict)  # fields that were valid already
    shown: dict[str, Any] = field(default_factory=dict)  # a copy of what a model validator is given for those
    again: Collection[str] = ()  # those of them that are checked against the others
    lazy: Collection[str] = ()  # the fields that may hold an iterator
    checked: dict[str, Any] = field(default_factory=dict)  # the fields that have passed their own validators


_RUN: ContextVar[_Run] = ContextVar("threadline.validation")


def _validate_once(value: Any, handler: Handler, info: ValidationInfo) -> Any:
    run, name = _RUN.get(), info.field_name or "root"
    if value is Absent:
        return value
    if name not in run.loaded or (name in run.shown and not identical(value, run.shown[name])):
        run.checked[name] = listed(handler(value)) if name in run.lazy else handler(value)
        return run.checked[name]
    if name in run.again and not identical(derived := handler(value), run.loaded[name]):
        with suppress(Exception):
            if identical(handler(derived), derived):
                return derived
    return run.loaded[name]


class _Unregistered:
    """As a first base, it keeps a subclass from the hooks that a user's class has for its own subclasses."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        pass

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        pass


class Fields:
    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self.hints = hints.members(model)
        self.forms = {
            name: form_of(hooks.with_validators(model, name, hint), model.model_config)
            for name, hint in self.hints.items()
        }
        self.sees_whole = hooks.sees_whole(model)
        self._again = {name for name, hint in self.hints.items() if hooks.reads_others(model, name, hint)}
        self._serialized = {name for name, hint in self.hints.items() if hooks.serializes(model, name, hint)}
        self._outlines: dict[str, Fields] = {}  # for a field, the model with no type for that field's parts
        self.aliases = {name: hints.alias_paths(info) for name, info in model.model_fields.items()}

    @cached_property
    def runs_code(self) -> bool:
        return self.sees_whole or any(form.runs_code for form in self.forms.values())

    @cached_property
    def _checker(self) -> type[BaseModel]:
        """A subclass's validators go round those of its base, so this one decides whether they run."""
        once: Any = field_validator("*", mode="wrap", check_fields=False)(_validate_once)
        return self._subclass(__validators__={"_once": once})

    def _subclass(self, **parts: Any) -> type[BaseModel]:
        bases: Any = (self.model,) if issubclass(self.model, _Unregistered) else (_Unregistered, self.model)
        return create_model(f"Checked{self.model.__name__}", __base__=bases, **parts)

    @cached_property
    def tidied_defaults(self) -> dict[str, Any]:
        """The defaults that their validators change once, and then leave. Pydantic itself validates no default."""
        found = {}
        for name, info in self.model.model_fields.items():
            with suppress(Exception):
                if self.forms[name].runs_code and not (info.is_required() or info.default_factory):
                    once = self.outcome(name, form := plain(info.get_default()), {})
                    if not same(once, form) and same(self.outcome(name, once, {}), once):
                        found[name] = form
        return found

    # Writing

    def incoming(self, name: str, form: Any, saved: Forms) -> tuple[Any, bool]:
        """The value of a write, and whether it has been validated."""
        if not tags.has_tags(form):
            return revive(form), False
        if tags.tag_of(form) == tags.SAVED:
            with suppress(ValueError):  # otherwise it was saved under another model
                return self.value(name, form[tags.VALUE], saved), True
        valid = tags.tag_of(form) == tags.AS_IS and form.get(tags.OF) == self.model.__name__
        return inside(name, self.forms[name].restore, form), valid

    def simplest(self, name: str, bare: Any, tagged: Any, saved: Forms, keep: bool = False) -> Any:
        """Which of a write's two forms to record: its plain JSON, unless that would lose or change something.

        keep: take the tagged one wherever it fits.
        """
        tag = tags.tag_of(tagged)
        if same(bare, tagged) or not (self.forms[name].is_typed or tag in (tags.AS_IS, tags.SAVED)):
            return bare
        inside(name, self.forms[name].check_whole, tagged)
        # What code that sees the whole would make of the plain form can't be told from one field.
        keep = keep or (self.sees_whole and tag in (tags.AS_IS, tags.SAVED))
        for as_field in (lambda form: form, lambda form: [form]):  # a reducer may take one item
            try:
                wanted = self.outcome(name, as_field(tagged), saved)
            except Unsavable:
                raise
            except Exception:  # the plain form may fit, as a UUID's does in a field of text
                continue
            try:
                is_enough = same(self.outcome(name, as_field(bare), saved), wanted)
                return bare if is_enough and not keep else tagged
            except Refusal as refusal:
                return bare if self._is_broken(name, tagged, refusal, saved) else tagged
            except Exception:
                return tagged
        return bare

    def says_all(self, name: str, bare: Any, value: Any, saved: Forms) -> bool:
        """Whether validating a value's plain form gives that very value. It is the usual case, and a cheap one."""
        with suppress(Exception):
            return not self.forms[name].is_typed or identical(self.checked(name, revive(bare), saved), value)
        return False

    def _is_broken(self, name: str, tagged: Any, refusal: Refusal, saved: Forms) -> bool:
        """Whether an instance fails a check of its own class, as one that was changed after it was made may."""
        kinds = {part["type"] for part in hints.parts(self.forms[name].schema)}
        if tags.tag_of(tagged) == tags.SAVED or kinds & {"function-before", "function-wrap", "function-plain"}:
            return False
        if name in self._serialized or not refusal.is_check:
            return False
        with suppress(ValueError):  # its validators may refuse their own result
            if name in saved:
                self.checked(name, revive(tags.untagged(saved[name])), saved)
            return True
        return False

    def outcome(self, name: str, form: Any, saved: Forms) -> Any:
        """The form that a write would leave in a field with no reducer. Raises ValueError."""
        value, valid = self.incoming(name, form, saved)
        return self.save(name, value if valid else self.checked(name, value, saved), saved)

    def validate(self, given: Mapping[str, Any], saved: Forms) -> BaseModel:
        """The model with new values in some fields. Raises ValidationError."""
        try:
            return self._run(given, saved, _Run(again=self._again))
        except ValidationError as error:
            if not (failed := _failed(error) & self._again - given.keys()):
                raise
        with suppress(ValidationError):
            self._run({}, saved, before := _Run(again=failed))
            before.again = ()
        # A validator that refuses its own result says nothing about the new values.
        return self._run(given, saved, _Run(again=self._again - set(before.again)))

    def check(self, given: Mapping[str, Any], saved: Forms) -> tuple[dict[str, Any], list[Any]]:
        """What each field's own validators make of a new value, and the errors of those that refuse it."""
        run, problems = _Run(), list[Any]()
        try:
            self._run(given, saved, run)
        except ValidationError as error:
            problems = [problem for problem in error.errors() if self._name(problem["loc"]) in given]
        except Exception:
            if given.keys() - run.checked.keys():  # otherwise it came from code that sees the whole
                raise
        return {name: run.checked[name] for name in given if name in run.checked}, problems

    def outer(self, name: str, value: Any, saved: Forms) -> Any:
        """What a field's validators make of a value whose parts are valid already. Raises ValueError."""
        form = self.forms[name]
        if not isinstance(form, Checked):
            return value
        if name not in self._outlines:
            self._outlines[name] = Fields(self._subclass(**{name: (form.outer.hint, None)}))
        return self._outlines[name].checked(name, value, saved)

    def _name(self, place: tuple[Any, ...]) -> str | None:
        found = (name for name in self.hints if place and place[0] == self._key(name))
        return next(found, None)

    def _key(self, name: str) -> str:
        """Its name, unless its alias is another field's, which pydantic would look for first."""
        return next((path[0] for path in self.aliases[name] if len(path) == 1 and path[0] in self.hints), name)

    def _run(self, given: Mapping[str, Any], saved: Forms, run: _Run, whole: bool = False) -> BaseModel:
        data = {}
        for name in self.hints:
            if name in given:
                data[name] = given[name]
            elif name in saved and not (whole or self.sees_whole):
                data[name] = run.loaded[name] = None  # nothing can look at it
            elif name in saved:
                data[name] = self._known(name, saved[name], run)
        run.lazy = [name for name in data if self.forms[name].is_lazy]
        token = _RUN.set(run)
        try:
            keyed = {key: value for key, value in given.items() if key not in self.hints}
            keyed |= {self._key(name): value for name, value in data.items()}
            whole_value = keyed.get("root") if issubclass(self.model, RootModel) else keyed
            state = self._checker.model_validate(whole_value, strict=False, by_name=True, by_alias=True)
        finally:
            _RUN.reset(token)
        object.__setattr__(state, "__class__", self.model)
        return state

    def _known(self, name: str, form: Any, run: _Run) -> Any:
        if name in self._serialized and not tags.is_wrapped(form):
            return self.forms[name].restore(form)  # its validators undo its serializer
        if name in self.tidied_defaults and same(form, self.tidied_defaults[name]):
            return revive(form)
        try:
            run.loaded[name] = self.forms[name].load(form)
        except Exception as error:
            if tags.has_tags(form) and not isinstance(error, Refusal):
                raise Unsavable(f"{name} can't be loaded: {error}") from None
            return self.forms[name].restore(form)  # an older model's, which a validator may convert
        if tags.tag_of(form) == tags.AS_IS:
            run.again = set(run.again) - {name}
        if not self.sees_whole:
            return None
        run.shown[name] = revive(tags.untagged(form))
        return revive(tags.untagged(form))

    # Saving

    def save(self, name: str, value: Any, saved: Forms) -> Any:
        """The form of a valid value. Raises Unsavable."""
        if name in self._serialized:
            return inside(name, self._serialized_form, name, value, saved)
        form = self.forms[name]
        with suppress(Exception):  # the usual case, at the least cost
            if not tags.has_tags(bare := plain(value)) and identical(form.load(bare), value):
                return bare
        return inside(name, form.save, value)

    def _serialized_form(self, name: str, value: Any, saved: Forms) -> Any:
        def dumped() -> Any:
            holder = constructed(self.model, {name: value})
            return plain(holder.model_dump(include={name}, round_trip=True, by_alias=False, warnings=False)[name])

        for make in (dumped, lambda: plain(value)):
            with suppress(Exception):
                if identical(self.check({name: revive(form := make())}, saved)[0][name], value):
                    return form
        return self.forms[name].exactly(value, tags.AS_IS)

    def save_all(self, state: BaseModel, names: Collection[str], saved: Forms) -> dict[str, Any]:
        """The forms of some fields of a valid state. `saved` has those of the others."""
        held = {name: value for name in names if (value := getattr(state, name)) is not Absent}
        made = {name: self.save(name, value, saved) for name, value in held.items()}
        if self.sees_whole and made:
            back = self.load({**saved, **made})
            for name, value in held.items():
                loaded = getattr(back, name)
                if not identical(loaded, value) and not identical(loaded, self.value(name, made[name], saved)):
                    made[name] = inside(name, self.forms[name].exactly, value, tags.AS_IS)
        return made

    # Loading

    def value(self, name: str, form: Any, saved: Forms) -> Any:
        """One field's, without what the code that sees the whole would derive. Raises ValueError."""
        if name in self._serialized and not tags.is_wrapped(form):
            return self.checked(name, self.forms[name].restore(form), saved)
        return self.forms[name].load(form)

    def checked(self, name: str, value: Any, saved: Forms) -> Any:
        """What a field's own validators make of a value. Raises ValueError."""
        passed, problems = self.check({name: value}, saved)
        if name not in passed:
            raise Refusal(problems)
        return passed[name]

    def load(self, saved: Forms) -> BaseModel:
        """Raises ValidationError or Unsavable."""
        if not self.runs_code and not tags.has_tags(saved):
            with suppress(ValidationError):
                return self.model.model_validate(revive(saved), strict=False, by_name=True, by_alias=False)
        if not self.sees_whole:
            return self._run({}, saved, _Run(), whole=True)
        try:
            state = self._run({}, saved, _Run(again=self._again))
        except Exception as error:  # it passed when it was written, and may have been checked against the clock
            with suppress(Exception):
                if saved.keys() >= {name for name, info in self.model.model_fields.items() if info.is_required()}:
                    return constructed(self.model, {name: self.value(name, saved[name], saved) for name in saved})
            raise error
        return self._settled(state, saved)

    def _settled(self, state: BaseModel, saved: Forms) -> BaseModel:
        """Code that sees the whole may derive one field from others. What it would change each time is put back."""
        values = {}
        for name, form in saved.items():
            with suppress(Exception):  # an older model's
                if not identical(getattr(state, name), value := self.value(name, form, saved)):
                    values[name] = value
        steady: Collection[str] = ()
        with suppress(Exception):
            if open := [name for name in values if tags.tag_of(saved[name]) != tags.AS_IS]:
                forms = {name: self.save(name, getattr(state, name), saved) for name in open}
                twice = self._run({}, {**saved, **forms}, _Run(again=self._again))
                steady = [name for name in open if identical(getattr(twice, name), getattr(state, name))]
        for name in values.keys() - steady:
            object.__setattr__(state, name, values[name])
        return state


def _failed(error: ValidationError) -> set[str]:
    return {str(problem["loc"][0]) for problem in error.errors() if problem["loc"]}
