"""What can be told against a decision without the program's code. Only a worker can be sure."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from threadline.errors import Refused
from threadline.journal.records import OpenAsk
from threadline.logic.engine import signals
from threadline.logic.engine.facts import Signal
from threadline.logic.sent import SentSignal
from threadline.logic.state import State

_JSON_TYPES = {"integer": int, "number": float, "boolean": bool, "string": str, "array": list, "object": dict}
_FIELD_TYPES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string", "None": "null"}
_FORMATS = {"date": date, "date-time": datetime, "time": time}
_LIMITS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "minLength": "min_length",
    "maxLength": "max_length",
}


def looks_wrong(state: State, ask: OpenAsk, sent: SentSignal) -> bool:
    """Whether a worker is likely to refuse a decision for its kind or its values."""
    values, step = sent.values, state.steps.get(ask.step or "")
    if sent.cut:
        return False
    try:
        signals.parse(Signal(sent.id, sent.signal, {"ask": ask.id, **values}, sent.at))
    except Refused:
        return True
    if "arguments" in values:
        if step is None or step.planned.call_id is None or step.question or ask.call or ask.cause == "breakpoint":
            return True
        if step.is_fixed:
            return True
        tool = state.tool_spec(step.planned.agent, step.name)
        return tool is not None and not _fits(values["arguments"], tool.parameters)
    if sent.signal == "answer" and (ask.kind == "approval" or ask.cause == "breakpoint"):
        return True
    if sent.signal == "reject" or (step and step.question) or not (spelled := state.answer_type(ask)):
        return False
    choices = spelled.split(" | ")
    if sent.signal == "approve":
        return set(choices) - {"None"} != {"bool"}
    return not _fits(values["value"], {"anyOf": [{"type": _FIELD_TYPES.get(choice)} for choice in choices]})


def _fits(value: Any, schema: Any) -> bool:
    """By the types, limits and keys of a JSON Schema, and as laxly as pydantic, for which "60" is a number."""
    if not isinstance(schema, Mapping):
        return schema is not False
    if "anyOf" in schema:
        return any(_fits(value, choice) for choice in schema["anyOf"])
    if "enum" in schema and value not in schema["enum"]:
        return False
    kind = schema.get("type")
    if kind == "null":
        return value is None
    if not isinstance(kind, str) or kind not in _JSON_TYPES:
        return True
    limits = {name: schema[key] for key, name in _LIMITS.items() if key in schema}
    hint: Any = Annotated[_JSON_TYPES[kind], Field(**limits)]
    try:
        TypeAdapter(hint).validate_python(value)
    except ValidationError:
        return False
    except TypeError:  # a limit that doesn't go with the type, in a schema that was written by hand
        return True
    if kind == "string" and (moment := _FORMATS.get(str(schema.get("format")))):
        try:
            TypeAdapter(moment).validate_python(value)
        except ValidationError:
            return False
    with suppress(re.error):
        if kind == "string" and not re.search(schema.get("pattern", ""), value):
            return False
    if kind != "object":
        return True
    known, others = schema.get("properties", {}), schema.get("additionalProperties", "properties" not in schema)
    return value.keys() >= set(schema.get("required", ())) and all(
        _fits(item, known.get(key, others)) for key, item in value.items()
    )
