"""The part of JSON Schema that OpenAI's strict mode takes."""

from typing import Any

_NOTES = {"title", "description"}
_KEYWORDS = _NOTES | {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties"),
    *("items", "minItems", "maxItems", "format", "pattern", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def strict_form(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema with every object closed and every property required. None if it has no such form."""
    try:
        return _tighten(schema) if schema.get("type") == "object" else None
    except ValueError:
        return None


def is_strict(schema: dict[str, Any]) -> bool:
    """A tool's schema is never tightened: a model that had to give every argument would override defaults."""
    return strict_form(schema) == schema


def _tighten(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or not schema.keys() & {"type", "anyOf", "$ref"}:
        raise ValueError("a value of any type")
    tight = {key: value for key, value in schema.items() if key not in ("default", "examples")}
    if tight.keys() - _KEYWORDS or tight.get("format") not in _FORMATS or "(?" in tight.get("pattern", ""):
        raise ValueError("a keyword, format or look-around that strict mode lacks")
    if "$ref" in tight and len(tight) > 1:  # a reference must stand alone
        tight["anyOf"] = [{"$ref": tight.pop("$ref")}]
    if tight.get("type") == "object":
        if "properties" not in tight or tight.get("additionalProperties", False) is not False:
            raise ValueError("an object with free keys")
        tight["additionalProperties"] = False
        if set(tight.setdefault("required", [])) != tight["properties"].keys():
            tight["required"] = list(tight["properties"])
    if tight.get("type") == "array":
        tight["items"] = _tighten(tight.get("items"))
    if "anyOf" in tight:
        tight["anyOf"] = [_tighten(option) for option in tight["anyOf"]]
    for group in tight.keys() & {"properties", "$defs"}:
        tight[group] = {name: _tighten(member) for name, member in tight[group].items()}
    return tight


def output_format(schema: dict[str, Any]) -> dict[str, Any]:
    strict = strict_form(schema)
    return {"name": "answer", "schema": strict or schema, "strict": strict is not None}
