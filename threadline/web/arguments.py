"""A call's arguments for a person: as rows to read, and as a form that is made from the tool's JSON schema.

A form sends only the fields that were changed. They are set in the journal's own copy, so the rest never pass through
a browser's numbers or line endings.
"""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from threadline.errors import Refused
from threadline.journal.values import brief, same
from threadline.web import typed_in
from threadline.web.text import exact, is_visible
from threadline.web.typed_in import MOMENTS, NUMBER, Reading

Path = tuple[str | int, ...]
Schema = Mapping[str, Any]
Kind = Reading | Literal["choice", "object", "array"]

SET, DROP = "argument:", "drop:"  # how the names of a form's fields begin

_ABSENT: Any = object()
_MAX_DEPTH, _MAX_PARTS = 5, 100  # of one argument. A larger one is JSON.
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}


# Reading


@dataclass(frozen=True)
class Shown:
    text: str
    style: Literal["plain", "word", "json"] = "plain"  # a word is ours, such as "Yes" for true


@dataclass(frozen=True)
class Row:
    label: str
    now: Shown
    was: Shown | None = None


def rows(arguments: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> list[Row]:
    """Every part, whole. With `before`, each that differs says what it was."""
    new, old = _leaves(arguments), _leaves(arguments if before is None else before)
    return [
        Row(_label(path), _shown(now), None if same(now, was) else _shown(was))
        for path in new | old
        for now, was in [(new.get(path, _ABSENT), old.get(path, _ABSENT))]
    ]


def gist(arguments: Mapping[str, Any]) -> str:
    """The first few values, for one line."""
    return " · ".join(brief(row.now.text, 40) for row in rows(arguments)[:4])


def _leaves(arguments: Mapping[str, Any]) -> dict[Path, Any]:
    def walk(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if not (value and isinstance(value, dict | list)):
            yield path, value
            return
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk((*path, key), item)

    found: dict[Path, Any] = {}
    for name, value in arguments.items():
        parts = dict(walk((name,), value))
        found |= parts if len(parts) <= _MAX_PARTS else {(name,): value}
    return found


def _shown(value: Any) -> Shown:
    if value is _ABSENT or value is None or isinstance(value, bool):
        return Shown({_ABSENT: "not given", None: "none", True: "Yes", False: "No"}[value], "word")
    if value in ("", [], {}):
        return Shown("empty", "word")
    if isinstance(value, str) and is_visible(value) and value == value.strip():
        return Shown(value)
    return Shown(exact(value), "plain" if isinstance(value, int | float) else "json")


def worded(choices: list[Any]) -> dict[str, str]:
    """The words for each, by its JSON. Where two would read alike, as "none" and null do, they are the JSON too."""
    words = {exact(choice, None): _shown(choice).text for choice in choices}
    return words if len(set(words.values())) == len(words) else {given: given for given in words}


def _label(path: Path) -> str:
    return " / ".join(map(_words, path))


def _words(key: str | int) -> str:
    if isinstance(key, int):
        return str(key + 1)
    return key.replace("_", " ").capitalize() if re.fullmatch(r"[a-z][a-z0-9_]*", key) else _shown(key).text


# Changing


@dataclass(frozen=True)
class Field:
    path: Path
    kind: Kind
    text: str = ""  # as it is drawn
    hint: str = ""
    given: bool = False  # it has a value, other than null
    nullable: bool = False
    required: bool = True
    default: str = ""  # in words, if the schema has one other than null
    choices: dict[str, str] = field(default_factory=dict)  # the words for each, by its JSON
    parts: list["Field"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return SET + json.dumps(self.path)

    @property
    def label(self) -> str:
        if isinstance(key := self.path[-1], str):
            return _words(key)
        return f"{_words(self.path[-2])} {key + 1}" if self.given or self.text else f"Add to {_words(self.path[-2])}"

    @property
    def when_empty(self) -> str:
        """What the tool gets if this is sent with nothing in it."""
        if self.kind == "text" and self.given and not (self.nullable and self.text):
            return "empty"
        if self.nullable and (self.given or not self.default):
            return "none"
        return "" if self.required else f"default: {self.default}" if self.default else "not given"

    @property
    def drop_label(self) -> str:
        if self.nullable or isinstance(self.path[-1], int):
            return f"Remove {self.label}"
        return f"Use the default for {self.label}{f': {self.default}' if self.default else ''}"

    @property
    def drop(self) -> str | None:
        """The name of the box that removes it, for one that can't just be emptied."""
        is_optional_group = self.kind in ("object", "array") and (self.nullable or not self.required)
        can = self.given and (isinstance(self.path[-1], int) or is_optional_group)
        return DROP + json.dumps(self.path) if can else None

    def all(self) -> Iterator["Field"]:
        yield self
        for part in self.parts:
            yield from part.all()


def fields(schema: Schema, arguments: Mapping[str, Any]) -> list[Field]:
    found = _Drawing(schema).properties((), schema, arguments, ())
    return [
        one if sum(1 for _ in one.all()) <= _MAX_PARTS else _as_json(one, arguments.get(str(one.path[0]), _ABSENT))
        for one in found
    ]


def _as_json(one: Field, value: Any) -> Field:
    return replace(one, kind="json", text="" if value is _ABSENT else exact(value), parts=[])


class _Drawing:
    """A schema may be another party's, so whatever isn't understood is drawn from the value, or as JSON."""

    def __init__(self, root: Schema) -> None:
        self._root = root

    def properties(self, path: Path, schema: Schema, value: Mapping[str, Any], trail: tuple[str, ...]) -> list[Field]:
        described, required = _part(schema, "properties", dict), _part(schema, "required", list)
        return [
            self._field((*path, name), described.get(name), value.get(name, _ABSENT), name in required, trail)
            for name in {**described, **value}
        ]

    def _field(self, path: Path, schema: Any, value: Any, required: bool, trail: tuple[str, ...]) -> Field:
        options = list(self._options(schema))
        default = schema.get("default") if isinstance(schema, dict) and not required else None
        if value is _ABSENT and isinstance(default, str | int | float):
            value = default  # it is what the tool gets, unless the field is touched
        given, nullable = value is not _ABSENT and value is not None, any(o.get("type") == "null" for o in options)
        options = [option for option in options if option.get("type") != "null"]
        hint = next((str(o["description"]) for o in (schema, *options) if _part(o, "description", str)), "")
        base = Field(path, "json", hint=brief(hint, 300), given=given, nullable=nullable, required=required)
        if default is not None:
            base = replace(base, default=brief(default if isinstance(default, list | dict) else _shown(default).text))
            if value is _ABSENT:  # a list or an object, all of which a change would replace
                return _as_json(base, default)
        if choices := _choices(options, value):
            listed = [*choices, *([None] if nullable else []), *([] if value is _ABSENT else [value])]
            text = "" if value is _ABSENT else exact(value, None)
            return replace(base, kind="choice", choices=worded(listed), text=text)
        types = {option.get("type") for option in options if isinstance(option.get("type"), str)}
        if types == {"number", "string"} and (not given or (isinstance(value, str) and NUMBER.fullmatch(value))):
            return replace(base, kind="decimal", text=value if given else "")
        own = _TYPES.get(type(value)) if given else next(iter(types)) if len(types) == 1 else None
        if own in ("integer", "number") and types != {"integer", "string"}:  # as JSON, that one can become text
            kind: Kind = "integer" if own == "integer" and "integer" in types and "number" not in types else "number"
            return replace(base, kind="float" if types == {"number"} else kind, text=exact(value) if given else "")
        fitting = [option for option in options if option.get("type") == own]
        if own == "string" and (not given or is_visible(value)):
            if len(fitting) == 1 and (moment := _part(fitting[0], "format", str)) in MOMENTS:
                hint = f"{base.hint} Such as {MOMENTS[moment][1]}".strip()
                return replace(base, kind=moment, text=value if given else "", hint=hint)
            return replace(base, kind="text", text=value if given else "")
        if len(fitting) == 1 and len(path) < _MAX_DEPTH and (given or fitting[0].get("$ref") not in trail):
            trail = (*trail, fitting[0].get("$ref", ""))
            if own == "object" and _part(fitting[0], "properties", dict):
                return replace(
                    base, kind="object", parts=self.properties(path, fitting[0], value if given else {}, trail)
                )
            if (
                own == "array"
                and (each := _part(fitting[0], "items", dict))
                and len(value if given else ()) < _MAX_PARTS
            ):
                items = [*(value if given else ()), _ABSENT]  # and one to add
                parts = [self._field((*path, index), each, item, True, trail) for index, item in enumerate(items)]
                return replace(base, kind="array", parts=parts)
        return _as_json(base, value)

    def _options(self, schema: Any, depth: int = 0) -> Iterator[Schema]:
        """What a value may be, with references followed and unions spread out."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            yield {}
        elif ref := _part(schema, "$ref", str):
            target: Any = self._root
            for key in ref.split("/")[1:]:
                target = _part(target, key, dict)
            yield from ({**option, "$ref": ref} for option in self._options(target, depth + 1))
        elif union := _part(schema, "anyOf", list) or _part(schema, "oneOf", list):
            yield from (option for one in union for option in self._options(one, depth + 1))
        elif len(joined := _part(schema, "allOf", list)) == 1:
            yield from self._options(joined[0], depth + 1)
        elif several := _part(schema, "type", list):
            yield from ({**schema, "type": name} for name in several)
        else:
            yield schema


def _part(schema: Any, key: str, kind: type) -> Any:
    found = schema.get(key) if isinstance(schema, Mapping) else None
    return found if isinstance(found, kind) else kind()


def _choices(options: list[Schema], value: Any) -> list[Any]:
    """Every value that it can have, or none if they can't be listed."""
    each = [
        [option["const"]] if "const" in option else _part(option, "enum", list) or (
            [True, False] if option.get("type") == "boolean" else []
        )
        for option in options
    ]  # fmt: skip
    if each and all(each):
        return [choice for choices in each for choice in choices]
    return [True, False] if isinstance(value, bool) else []


def changed(schema: Schema, arguments: Mapping[str, Any], form: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments with a form's changes, or None if it has none. Raises Refused."""
    drawn = [part for one in fields(schema, arguments) for part in one.all()]
    names = {one.name for one in drawn if not one.parts} | {one.drop for one in drawn}
    if any(name.startswith((SET, DROP)) and name not in names for name in form):
        raise Refused("The tool's arguments are no longer those that this form has. Load the page again.")
    result = copy.deepcopy(dict(arguments))
    for one in drawn:
        if form.get(one.name, one.text) != one.text:
            _put(result, one.path, _read(one, form[one.name]))
    for one in reversed(drawn):  # so that an item's index holds until its turn
        if one.drop and form.get(one.drop):
            _put(result, one.path, None if one.nullable and isinstance(one.path[-1], str) else _ABSENT)
    return None if same(result, dict(arguments)) else result


def _read(one: Field, text: str) -> Any:
    label, bare = _label(one.path), text.strip()
    if one.kind == "text" and (text or not one.nullable):
        typed_in.check_visible(label, text)
        return text
    if not bare:
        if one.nullable or not one.required:
            return None if one.nullable else _ABSENT
        raise Refused(f"{label} needs a value.")
    return typed_in.read(label, "json" if one.kind in ("choice", "object", "array") else one.kind, text)


def _put(holder: Any, path: Path, value: Any) -> None:
    """What holds it is made if it is missing, as for the first field of an address that was left out."""
    key: Any = path[0]
    rest = path[1:]
    if isinstance(holder, list) and key == len(holder):
        holder.append(None)
    if rest:
        if (holder[key] if isinstance(holder, list) else holder.get(key)) is None:
            holder[key] = [] if isinstance(rest[0], int) else {}
        _put(holder[key], rest, value)
    elif value is not _ABSENT:
        holder[key] = value
    elif isinstance(holder, list) or key in holder:
        del holder[key]
