"""Finding a field's reducer, and applying it so that no value is validated twice."""

import copy
import inspect
import operator
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from threadline.errors import DefinitionError, explain
from threadline.journal import tags
from threadline.journal.values import plain
from threadline.logic.typed import hints
from threadline.logic.typed.exact import identical
from threadline.logic.typed.fields import Absent, Fields, Misfit

Reducer = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Rule:
    reducer: Reducer
    takes_none: bool  # otherwise None stands for no value, and writing it clears the field
    kind: Any  # the class of its values

    @property
    def start(self) -> Any:
        """What the first write is merged into. With Absent, that write is taken whole."""
        sums = self.reducer is operator.add and self.kind in (int, float, str, Decimal)
        return self.kind() if sums or self.kind in (list, dict, set, frozenset, tuple) else Absent


def rule_of(field: str, hint: Any) -> Rule | None:
    """However the hint is written: through an alias, or as one member of a union."""
    kind, metadata = hints.split(hint)
    direct = typing.get_args(hint)[1:] if typing.get_origin(hint) is typing.Annotated else ()
    found = [(item, kind, True) for item in metadata if _takes_two(item) or (callable(item) and item in direct)]
    for option, inner in map(hints.split, hints.options(kind)):
        found += [(item, option, False) for item in inner if _takes_two(item)]
    if len(distinct := {id(reducer) for reducer, *_ in found}) > 1:
        raise DefinitionError(f"{field} has {len(distinct)} reducers. Keep one.")
    if not found:
        return None
    reducer, kind, outermost = found[0]
    _check(field, reducer, typing.get_origin(kind) or kind)
    kinds = [hints.split(option)[0] for option in hints.options(kind) if option is not type(None)]
    kind = kinds[0] if len(kinds) == 1 else kind
    return Rule(reducer, outermost and reducer not in (operator.add, operator.or_), typing.get_origin(kind) or kind)


def _takes_two(item: Any) -> bool:
    """Deeper in a hint, a callable may be there for another library."""
    if not callable(item) or isinstance(item, type):
        return False
    try:
        inspect.signature(item).bind(None)
    except TypeError:
        with suppress(TypeError):
            return bool(inspect.signature(item).bind(None, None))
    except ValueError:  # built-ins such as `max` have no signature
        return True
    return False


def _check(field: str, reducer: Any, kind: Any) -> None:
    is_class = isinstance(kind, type) and kind is not type(int | str) and kind is not typing.Union
    if reducer is operator.add and is_class and not hasattr(kind, "__add__"):
        raise DefinitionError(f"The reducer of {field} is operator.add, but a {kind.__name__} can't be added to.")
    if inspect.iscoroutinefunction(reducer):
        raise DefinitionError(f"The reducer of {field} must not be async.")
    try:
        inspect.signature(reducer).bind(None, None)
    except ValueError:  # built-ins such as `max` have no signature
        pass
    except TypeError:
        raise DefinitionError(f"The reducer of {field} must take two values: the current one and the update.") from None


class Totals:
    """The state while writes are merged into it. Raises ValueError for one that doesn't fit."""

    def __init__(self, fields: Fields, rules: Mapping[str, Rule], saved: Mapping[str, Any]) -> None:
        self._fields, self._rules = fields, rules
        self.saved = dict(saved)  # valid forms
        self.given: dict[str, Any] = {}  # values that are still to be validated, and that replace those

    def write(self, name: str, form: Any) -> None:
        rule, (update, valid) = self._rules.get(name), self._fields.incoming(name, form, self.saved)
        if rule is None:
            return self._set(name, update, valid)
        current = self.given[name] if name in self.given else self.saved.get(name, Absent)
        if update is None and not rule.takes_none:
            if not self._fields.forms[name].holds(None):
                raise Misfit(f'"{name}" has a reducer, and None can\'t be merged into it')
            return self._set(name, None, valid)
        if current is Absent or (current is None and not rule.takes_none):
            if rule.start is Absent:
                return self._set(name, update, valid)
            self.given.pop(name, None)
            self.saved[name] = current = plain(rule.start)
        adds_items = rule.reducer is operator.add and rule.kind is not tuple and isinstance(current, list)
        if adds_items and not isinstance(update, list):
            raise Misfit(f'"{name}" is a list, so what is added to it must be a list')
        if name in self.given:
            if adds_items and not valid:
                return self._set(name, current + update, False)
            self._set(name, self._fields.checked(name, current, self.saved), True)
        try:
            return self._reduce(name, rule.reducer, form, adds_items)
        except RuntimeError:
            if not tags.has_tags(form):
                raise
        return self._reduce(name, rule.reducer, tags.untagged(form), adds_items)  # it may take only an item's JSON

    def _set(self, name: str, value: Any, valid: bool) -> None:
        if valid:
            self.given.pop(name, None)
            self.saved[name] = self._fields.save(name, value, self.saved)
        else:
            self.given[name] = value

    def _reduce(self, name: str, reducer: Reducer, form: Any, adds_items: bool) -> None:
        """The total is validated only where that leaves alone the parts of it that are valid already."""
        fields = self._fields
        steady = self._is_steady(name, self.saved[name])
        current = fields.value(name, self.saved[name], self.saved)
        update, valid = fields.incoming(name, form, self.saved)
        if not valid and not (steady and adds_items):
            try:
                update, valid = fields.checked(name, update, self.saved), True
            except ValueError:  # a reducer may take another type than the field's, such as one item
                update, _ = fields.incoming(name, form, self.saved)
                if reducer in (operator.add, operator.or_) and (type(update) is not type(current) or not steady):
                    raise
        if valid and steady and fields.forms[name].runs_code:
            steady = self._is_steady(name, fields.save(name, update, self.saved))
        try:
            total = reducer(current, update)
        except Exception as error:
            raise RuntimeError(f'the reducer of "{name}" raised {explain(error)}') from error
        if not steady:
            total = self._with_outer_checked(name, total if valid else self._with_news_checked(name, total))
        self._set(name, total, not steady)

    def _with_outer_checked(self, name: str, total: Any) -> Any:
        """Its items are valid. A validator of the whole, such as one that sorts, runs unless it would drift."""
        fields = self._fields

        def outer(value: Any) -> Any:
            return fields.outer(name, copy.copy(value), self.saved)

        def stays(value: Any) -> bool:
            with suppress(Exception):
                return identical(outer(value), value)
            return False

        if not isinstance(total, list | dict) or not stays(fields.value(name, self.saved[name], self.saved)):
            return total
        return once if stays(once := outer(total)) else total

    def _is_steady(self, name: str, form: Any) -> bool:
        """Whether validating a valid value again gives the same."""
        fields = self._fields
        if not fields.forms[name].runs_code:
            return True
        with suppress(Exception):
            again = fields.checked(name, fields.value(name, form, self.saved), self.saved)
            return tags.tag_of(form) != tags.AS_IS and identical(again, fields.value(name, form, self.saved))
        return False

    def _with_news_checked(self, name: str, total: Any) -> Any:
        """For a reducer that has put parts of an unvalidated update into a list or a dict."""
        before = self._fields.value(name, self.saved[name], self.saved)
        if isinstance(total, list) and isinstance(before, list) and identical(total[: len(before)], before):
            return before + self._fields.checked(name, total[len(before) :], self.saved)
        if isinstance(total, dict) and isinstance(before, dict):
            news = {key: item for key, item in total.items() if not (key in before and identical(before[key], item))}
            return total | self._fields.checked(name, news, self.saved)
        raise Misfit(
            f'the validators of "{name}" would change its saved value if they ran again, so an update to it must '
            "have the field's own type"
        )
