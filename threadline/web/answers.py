"""The field that a question's answer is typed in, made from the type of the state's field that takes it."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from threadline.journal.records import OpenAsk
from threadline.logic.programs import spelling
from threadline.logic.state import State
from threadline.web.arguments import worded
from threadline.web.typed_in import MOMENTS, Reading

_READINGS: dict[str, tuple[Reading, str]] = {
    "str": ("text", "text"),
    "int": ("integer", "a whole number"),
    "float": ("float", "a number"),
    "Decimal": ("decimal", "a number"),
    "date": ("date", "a date"),
    "datetime": ("date-time", "a date and time"),
    "time": ("time", "a time"),
}
_ENUM = re.compile(r"\w+\((.*)\)")


@dataclass(frozen=True)
class Answer:
    readings: dict[Reading, str]  # the ways in which it may be read, in words. The first is chosen.
    hint: str = ""
    choices: dict[str, str] = field(default_factory=dict)  # the words for each, by its JSON


def answer_for(state: State, ask: OpenAsk) -> Answer:
    """Of an open ask."""
    if ask.cause == "limit":
        return Answer({"number": "a number"})
    if ask.by_message:
        return Answer({"text": "text"})
    wait = state.waits.open[ask.id]
    return of_type((state.frame(wait.frame).field_types | wait.fields).get(ask.into or "", ""))


def of_type(spelled: str) -> Answer:
    whole = spelling.type_of(spelled)
    name = whole.removesuffix(" | None")
    if name == "list[str]" and spelling.rule_of(spelled) == spelling.ADD:
        return Answer({"text": "text", "json": "JSON"}, "text to add")
    if name in _READINGS:
        kind, words = _READINGS[name]
        hint = f"{words}, such as {MOMENTS[kind][1]}" if kind in MOMENTS else words
        return Answer({kind: words} if name == whole else {kind: words, "json": "JSON"}, hint)
    if listed := _listed(name):
        return Answer({"json": "JSON"}, choices=worded(listed if name == whole else [*listed, None]))
    return Answer({"json": "JSON", "text": "text"}, whole)


def _listed(name: str) -> list[Any]:
    """The values of a `Literal` or an enum, if that is what it is."""
    with suppress(SyntaxError, ValueError):
        if enum := _ENUM.fullmatch(name):
            found = ast.literal_eval(f"[{enum[1]}]")
        else:
            node, found = ast.parse(name, mode="eval").body, []
            while isinstance(node, ast.BinOp):
                found.insert(0, ast.literal_eval(node.right))
                node = node.left
            found = [ast.literal_eval(node), *found]
        if all(value is None or isinstance(value, str | int | float) for value in found):
            return list(found)
    return []
