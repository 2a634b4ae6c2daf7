"""The forms of JSON Schema that providers take: for a tool's arguments, and in OpenAI's strict mode."""

from typing import Any
from urllib.parse import unquote

from threadline.journal.values import dumps, fingerprint

_NOTES = {"title", "description"}
_KEYWORDS = _NOTES | {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties"),
    *("items", "minItems", "maxItems", "format", "pattern", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_MAX_RULE = 2000  # characters


def tool_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's schema as one plain object, since providers refuse a whole request for any other.

    It has the properties of every choice, and says in words what it had to leave out. Check arguments
    against the original.
    """
    moved: dict[str, Any] = {}
    mended = _mended(schema, schema, moved)
    if moved:
        mended["$defs"] = mended.get("$defs", {}) | moved
    flat = _flattened(mended, mended)
    rule = {key: value for key, value in unreferenced(mended).items() if key in _NOT_AT_THE_TOP}
    if rule and len(text := dumps(rule)) <= _MAX_RULE:
        flat["description"] = f"{flat.get('description', '')} The arguments must also fit: {text}".strip()
    return flat | {"type": "object", "properties": flat.get("properties", {})}


def unreferenced(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without a reference at its top, where pydantic puts one for a recursive model."""
    target = _target(schema, schema.get("$ref"))
    return target | {key: value for key, value in schema.items() if key != "$ref"} if target else schema


def _target(root: dict[str, Any], reference: object) -> dict[str, Any]:
    """What a reference within the schema points to. Any other reference allows everything."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return {}
    found: Any = root
    try:
        for part in unquote(reference).split("/")[1:]:
            found = found[int(part) if isinstance(found, list) else part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}


def _mended(schema: Any, root: dict[str, Any], moved: dict[str, Any]) -> Any:
    """A copy in which each array has `items`, and what references need of the top's choices is in `moved`."""
    if isinstance(schema, list):
        return [_mended(member, root, moved) for member in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS:
            copy[key] = _mended(value, root, moved)
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            copy[key] = {name: _mended(member, root, moved) for name, member in value.items()}
        elif key == "$ref" and str(value).startswith(tuple(f"#/{top}/" for top in _NOT_AT_THE_TOP)):
            copy[key] = f"#/$defs/{(name := fingerprint(value)[:12])}"
            if name not in moved:
                moved[name] = {}  # it may refer to itself
                moved[name] = _mended(_target(root, value), root, moved)
    if copy.get("type") == "array":
        copy.setdefault("items", {})
    return copy


def _flattened(schema: Any, root: dict[str, Any], following: tuple[Any, ...] = ()) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    flat = {key: value for key, value in schema.items() if key not in (*_NOT_AT_THE_TOP, "$ref")}
    parts = [_flattened(part, root, following) for part in _listed(schema, "allOf")]
    if (reference := schema.get("$ref")) and reference not in following:
        parts.append(_flattened(_target(root, reference), root, (*following, reference)))
        flat = parts[-1] | flat
    for key in ("anyOf", "oneOf"):
        choices = [_flattened(choice, root, following) for choice in _listed(schema, key)]
        if objects := [choice for choice in choices if "object" in str(choice.get("type", "object"))]:
            parts.append(_either(objects))
    for part in parts:
        properties = flat["properties"] = dict(flat.get("properties", {}))
        for name, described in part.get("properties", {}).items():
            known = properties.setdefault(name, described)
            if isinstance(known, dict) and isinstance(described, dict):
                properties[name] = described | known
        if required := _listed(flat, "required") + _listed(part, "required"):
            flat["required"] = list(dict.fromkeys(required))
    return flat


def _listed(schema: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := schema.get(key), list) else []


def _either(choices: list[dict[str, Any]]) -> dict[str, Any]:
    """An object with the properties of every choice, which requires only what all of them do."""
    forms: dict[str, list[Any]] = {}
    for choice in choices:
        for name, described in choice.get("properties", {}).items():
            if described not in forms.setdefault(name, []):
                forms[name].append(described)
    required = [_listed(choice, "required") for choice in choices]
    return {
        "properties": {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()},
        "required": [name for name in required[0] if all(name in names for names in required)],
    }


def strict_form(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema with every object closed and every property required. None if it has no such form."""
    try:
        return _tighten(schema) if schema.get("type") == "object" else None
    except ValueError:
        return None


def is_strict(schema: dict[str, Any]) -> bool:
    """A tool's schema is never tightened: a model that had to give every argument would override defaults."""
    return strict_form(schema) == schema == tool_schema(schema)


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
