"""What a search sees of a memory, and how a filter matches one."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from threadline.edges.memory.values import as_value
from threadline.errors import Refused

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", "$in", *_ORDERS)


def text_of(key: str, value: Any) -> str:
    """What a search sees of a memory."""
    return f"{key.replace('_', ' ')}: {' '.join(_leaves(value))}"


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield name
            yield from _leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


def matcher(filter: Mapping[str, Any] | None) -> Callable[[Any], bool]:
    """A test of a memory's value. Each field, dotted for a nested one, has a value to equal or operators."""
    if filter is not None and not isinstance(filter, Mapping):
        raise Refused('A filter is a JSON object, such as {"kind": "preference", "weight": {"$gte": 2}}.')
    tests = []
    for field, wanted in as_value(filter or {}).items():
        operators = isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)
        for name, operand in wanted.items() if operators else [("$eq", wanted)]:
            if name not in _OPERATORS:
                raise Refused(f'A filter has no operator "{name}". Use one of: {", ".join(_OPERATORS)}.')
            if name == "$in" and not isinstance(operand, list):
                raise Refused(f'"$in" takes a list, not {operand!r:.60}.')
            tests.append((field, name, operand))
    return lambda value: all(_holds(_field(value, field), name, operand) for field, name, operand in tests)


def _field(value: Any, field: str) -> Any:
    if isinstance(value, dict) and field in value:
        return value[field]
    first, dot, rest = field.partition(".")
    return _field(value[first], rest) if dot and isinstance(value, dict) and first in value else None


def _holds(found: Any, name: str, operand: Any) -> bool:
    if name == "$in":
        return any(_holds(found, "$eq", item) for item in operand)
    if name in _ORDERS:
        kinds = {type(found), type(operand)}
        return (kinds <= {int, float} or kinds == {str}) and _ORDERS[name](found, operand)
    equal: bool = found == operand and isinstance(found, bool) == isinstance(operand, bool)
    return equal == (name == "$eq")
