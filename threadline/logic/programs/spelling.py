"""How a state model's fields are written in a definition, as in `list[str] (reducer operator.add)`.

Release 1.0 wrote a short spelling, with no rule for writes and only the names of dataclasses, TypedDicts and enums.
Every full spelling has a rule, so that a field with no reducer is never taken for one whose reducer is unknown.
"""

import dataclasses
import enum
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from threadline.journal import tags
from threadline.logic.typed import hints

Fields = dict[str, str]  # each field's spelling

FORMAT = 2  # the first whose workers write the full spelling
REPLACED, ADD, OR = "replaced", "reducer operator.add", "reducer operator.or_"

_RULE = re.compile(r" \((replaced|reducer [^\s']+)\)$")


def full(annotation: Any, reducer: Callable[..., Any] | None) -> str:
    module = "operator." if getattr(reducer, "__module__", None) == "_operator" else ""
    rule = f"reducer {module}{getattr(reducer, '__name__', type(reducer).__name__)}" if reducer else REPLACED
    return f"{_type_name(annotation, True)} ({rule})"


def short(annotation: Any) -> str:
    return _type_name(annotation, False)


def type_of(spelled: str) -> str:
    return _RULE.sub("", spelled)


def outer(spelled: str) -> str:
    """`list`, for a list of anything."""
    return type_of(spelled).partition("[")[0]


def rule_of(spelled: str) -> str | None:
    """None for a short spelling."""
    return found[1] if (found := _RULE.search(spelled)) else None


def may_be_respelled(a: Fields, b: Fields) -> bool:
    """Whether they look like one model in its two spellings, for a reader that doesn't have the model."""
    return a.keys() == b.keys() and all(
        bool(rule_of(a[name])) != bool(rule_of(b[name])) and _outline(a[name]) == _outline(b[name]) for name in a
    )


def _outline(spelled: str) -> str:
    """Without anything that is in parentheses."""
    while (shorter := re.sub(r" ?\([^()]*\)", "", spelled)) != spelled:
        spelled = shorter
    return spelled


def as_update(spelled: str, answer: Any) -> Any:
    """One answer to a list that is added to is one item."""
    adds = rule_of(spelled) == ADD and spelled.startswith("list")
    is_list = isinstance(answer, list) or (tags.is_wrapped(answer) and isinstance(answer[tags.VALUE], list))
    return [answer] if adds and not is_list else answer


def _type_name(annotation: Any, in_full: bool, seen: tuple[type, ...] = ()) -> str:
    """Without modules or addresses, so that every worker gives the same name."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_name(arguments[0], in_full, seen)
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(_type_name(argument, in_full, seen) for argument in arguments)
    if origin is not None:
        inside = ", ".join(_type_name(argument, in_full, seen) for argument in arguments)
        return f"{_type_name(origin, in_full, seen)}[{inside}]"
    name: str = "None" if annotation is type(None) else getattr(annotation, "__name__", "...")
    if not isinstance(annotation, type) or annotation in seen:
        return name
    if issubclass(annotation, BaseModel):
        parts: Mapping[str, Any] = {key: field.annotation for key, field in annotation.model_fields.items()}
    elif in_full and issubclass(annotation, enum.Enum):
        return f"{name}({', '.join(_member(member) for member in annotation)})"
    elif in_full and dataclasses.is_dataclass(annotation):
        parts = {field.name: _bare(annotation).get(field.name) for field in dataclasses.fields(annotation)}
    elif in_full and hasattr(annotation, "__required_keys__"):  # a TypedDict, of typing or of typing_extensions
        parts = _bare(annotation)
    else:
        return name
    return f"{name}({', '.join(f'{k}: {_type_name(part, in_full, (*seen, annotation))}' for k, part in parts.items())})"


def _member(member: enum.Enum) -> str:
    """By its value, which is what is saved, unless that may print differently in each process."""
    return repr(member.value) if isinstance(member.value, str | int | float) else member.name


def _bare(record: type) -> dict[str, Any]:
    """A record's hints, with no `Required` or `NotRequired` round them."""
    return {
        key: typing.get_args(hint)[0] if typing.get_origin(hint) in hints.QUALIFIERS else hint
        for key, hint in hints.resolved(record).items()
    }
