"""A map's items and results, as the journal holds them: with tags, since no field's type says what they are."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from threadline.errors import DefinitionError
from threadline.journal import tags
from threadline.journal.values import plain
from threadline.logic.programs import functions
from threadline.logic.programs.graph import GraphStep
from threadline.logic.programs.shape import Misfit, Shape
from threadline.logic.typed import exact, loose
from threadline.logic.typed.form import Refusal, check_keys


def save(shape: Shape, step: GraphStep, items: Sequence[Any]) -> list[Any]:
    """Raises ValueError for one that wouldn't come back equal."""
    known = cache(partial(_hints, shape, step))
    return [exact.inside(f"item {index}", loose.save, item, known) for index, item in enumerate(items)]


def load(shape: Shape, step: GraphStep, form: Any) -> Any:
    return loose.load(form, partial(_hints, shape, step))


def are_known(shape: Shape, step: GraphStep, forms: list[Any]) -> bool:
    """Whether today's code has every class that they were saved with."""
    return all(loose.classes(forms, partial(_hints, shape, step)))


def _hints(shape: Shape, step: GraphStep) -> list[Any]:
    shapes = [shape, *([step.graph.shape] if step.graph else [])]
    known = [hint for found in shapes for hint in (found.declared, *found.typed.hints.values())]
    with suppress(DefinitionError, ValueError, TypeError, IndexError):
        known.append(functions.hint_of("", step.function, functions.open_parameters(step.function)[0]))
    return known


def save_result(shape: Shape, into: str | None, result: Any) -> Any:
    """Raises ValueError or Misfit."""
    if into is None:
        return None
    check_keys(result)
    form = exact.tagged(result, plain(result))
    check_result(shape, into, form)
    return form


def check_result(shape: Shape, into: str | None, form: Any) -> None:
    """Raises Misfit for one that can't be an item of the field, so that it fails alone and not the whole merge."""
    if into is None or shape.reducers.get(into, operator.add) is not operator.add:
        return
    written, problems = as_write(shape, {}, into, [form]), list[Any]()
    with suppress(Exception):  # a validator that needs the rest of the state has it at the merge
        problems = shape.typed.check({into: shape.typed.incoming(into, written, {})[0]}, {})[1]
    with shape.fitting():
        if own := [problem for problem in problems if problem["loc"][1:2] == (0,)]:
            raise Refusal([problem | {"loc": (into, *problem["loc"][2:])} for problem in own])


def as_write(shape: Shape, values: dict[str, Any], into: str, form: Any) -> Any:
    return shape.simplest(values, {into: tags.untagged(form)}, {into: form})[into]


def takes_bool(shape: Shape, into: str | None) -> bool:
    """Whether true and false are results as they are. A field of numbers would make them 1 and 0."""
    if into is None:
        return True
    kinds = set(shape.typed.forms[into].declared)
    return not kinds.isdisjoint((bool, Any, object)) or kinds <= {list, tuple}


def check_answer(shape: Shape, into: str | None, value: Any) -> None:
    """For a result that a person or an event gives."""
    if tags.has_tags(value):
        raise Misfit(f'it has the key "{tags.TAG}", which is reserved')
    check_result(shape, into, value)
