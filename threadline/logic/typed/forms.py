"""Which form a type has, and the forms of the types that wrap others: annotated ones, and unions."""

import typing
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, get_origin

from pydantic import ConfigDict, FutureDate, FutureDatetime, PastDate, PastDatetime

from threadline.journal import tags
from threadline.journal.tags import AS_IS
from threadline.journal.values import ATOMS, plain, same
from threadline.logic.typed import hints, hooks
from threadline.logic.typed.containers import SEQUENCES, Items, Keyed, Pairs
from threadline.logic.typed.exact import Unsavable, identical
from threadline.logic.typed.form import FAILED, Form, Untyped, to_plain
from threadline.logic.typed.records import Record

_TIMELESS: dict[Any, type] = {FutureDate: date, PastDate: date, FutureDatetime: datetime, PastDatetime: datetime}


def form_of(hint: Any, config: ConfigDict) -> Form:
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
    elif hints.is_named_tuple(origin) or (isinstance(origin, type) and origin in SEQUENCES):
        made = Items
    elif isinstance(origin, type) and issubclass(origin, Mapping):
        made = Pairs
    return made(hint, config, form_of)


class Checked(Form):
    """A type with constraints, validators or a serializer. Only a serializer's output is validated on loading."""

    @cached_property
    def inner(self) -> Form:
        return self._part(_TIMELESS.get(self.kind, self.kind) if isinstance(self.kind, type) else self.kind)

    @cached_property
    def outer(self) -> Form:
        """What the metadata adds, without what the type's parts have."""
        origin = get_origin(self.kind) or self.kind
        outline = origin if isinstance(self.inner, Items | Pairs) and origin in (*SEQUENCES, dict) else Any
        metadata = hints.split(self.hint)[1]
        return Form(Annotated[outline, *metadata], self.config, form_of) if metadata else self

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
            raise Unsavable(f"doesn't fit its type ({error})") from None
        return form

    def _converts(self, value: Any) -> bool:
        return type(value) in (*ATOMS, list, dict) and self.inner.attempt(to_plain(value)) is not FAILED

    def _load(self, form: Any) -> Any:
        if self.serializes:
            return self.revalidate(form)
        value = self.inner.load(form)
        if isinstance(self.inner, Items | Pairs) and not self.outer.runs_code:
            self.outer.validate(value)  # its length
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
        fitting = [(option, value) for option in options if (value := option.attempt(form)) is not FAILED]
        best = [value for option, value in fitting if _saves_as(value, form)] or [v for _, v in fitting]
        if len(best) != 1:  # pydantic's own choice, which a validator or a discriminator may make
            with suppress(Exception):
                chosen = self.revalidate(form)
                return next((value for value in best if type(value) is type(chosen)), chosen)
        return best[0] if best else self.revalidate(form)


def _saves_as(value: Any, form: Any) -> bool:
    with suppress(ValueError):
        return same(plain(value), tags.untagged(form))
    return False
