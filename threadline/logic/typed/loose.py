"""Values that no field or parameter gives a type: a map's items, and the results of recorded calls."""

import sys
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import ConfigDict

from threadline.journal import tags
from threadline.journal.values import revive
from threadline.logic.typed import exact, hints
from threadline.logic.typed.exact import Unsavable, identical
from threadline.logic.typed.form import Form
from threadline.logic.typed.forms import form_of

Hints = Callable[[], Iterable[Any]]  # those that may name a value's classes. Plain values need none.


def save(value: Any, known: Hints) -> Any:
    """Raises ValueError for one that wouldn't come back equal."""
    form = exact.exact(value)
    if not identical(load(form, known), value):
        raise Unsavable(
            f"is a {type(value).__name__} that wouldn't come back equal. Use JSON's types, dates, decimals, enums, "
            "models and dataclasses, and name in a type hint any class that isn't at the top of its module"
        )
    return form


def load(form: Any, known: Hints) -> Any:
    return _form(tuple(filter(None, classes(form, known)))).restore(form)


def classes(form: Any, known: Hints) -> list[type | None]:
    """For each that a form names: the one in the hints, or at the top of a loaded module. Nothing is imported."""
    names = sorted({tag for tag in tags.tags_in(form) if ":" in tag})
    named = {kind for hint in known() for kind in hints.classes_in(hint)} if names else set()
    families = {kind for base in named for kind in (hints.subclasses(base) if hints.is_record(base) else [base])}
    return [exact.class_named(name, families) or _loaded(name) for name in names]


def _loaded(name: str) -> type | None:
    module, _, own = name.partition(":")
    kind = getattr(sys.modules.get(module), own, None)
    return kind if isinstance(kind, type) and (hints.is_record(kind) or issubclass(kind, Enum)) else None


@lru_cache(maxsize=256)
def _form(classes: tuple[type, ...]) -> Form:
    return form_of(tuple[*classes, int], ConfigDict())  # type: ignore[valid-type]


def validated(value: Any, hint: Iterable[Any]) -> Any:
    """A person's plain JSON, as the one hint has it, if there is one. Raises ValueError."""
    return next((form_of(given, ConfigDict()).validate(revive(value)) for given in hint), revive(value))
