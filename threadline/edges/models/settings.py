"""A model's settings, laid over the body of a request."""

import re
from collections.abc import Mapping
from typing import Any

from threadline.edges.models.faults import failure
from threadline.edges.models.profiles import Profile
from threadline.edges.models.wire import Json
from threadline.journal.records import Api

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_CLIENT_OPTIONS = ("extra_headers", "extra_query", "extra_body", "timeout")
_RESERVED = {"model", "messages", "input", "stream", "previous_response_id", "conversation", "background"}
_OPTIONAL = ("response_format", "stream_options", "include", "store")  # fields of ours that a reply can do without
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")


def with_settings(body: Json, settings: Mapping[str, Any], api: Api, profile: Profile) -> Json:
    """A list or an object adds to what is there, None takes a field out, and anything else replaces it."""
    given = {name: value for name, value in settings.items() if name not in _CLIENT_OPTIONS}
    # A deploy can change the server and the API, so the common settings are put in each one's words.
    read = ("max_output_tokens",) if api == "responses" else profile.output_caps
    for name in OUTPUT_CAPS:
        if name not in read and (cap := given.pop(name, None)) is not None:
            given[read[0]] = cap
    if api == "responses" and (effort := given.pop("reasoning_effort", None)):
        given["reasoning"] = {"effort": effort, **given.get("reasoning", {})}
    given |= settings.get("extra_body") or {}
    if reserved := sorted(given.keys() & _RESERVED):
        raise failure(
            "bad_setting",
            f"`{reserved[0]}` can't be a model setting: each request is made from the journal and the "
            "`Model`. Take it out of `settings`.",
            "none",
        )
    for name, value in given.items():
        ours = body.pop(name, None)
        if isinstance(ours, list) and isinstance(value, list):
            body[name] = ours + [item for item in value if item not in ours]
        elif isinstance(ours, dict) and isinstance(value, dict) and name != "response_format":
            body[name] = ours | value
        elif value is not None:
            body[name] = value
    return body if body.get("tools") else {name: value for name, value in body.items() if name not in _NEED_TOOLS}


def setting_to_change(complaint: str, body: Json, settings: Mapping[str, Any]) -> str:
    """The way out, where a server's error names a field of the request that a setting decides."""
    for name in body:
        before = r"\b" if "_" in name else "(^|[`'\"])"  # a plain word counts only where it is quoted
        if not re.search(rf"{before}{re.escape(name)}\b", complaint):
            continue
        if own := next((given for given in settings if given == name or {given, name} <= {*OUTPUT_CAPS}), None):
            return f"Change `{own}` in the model's settings."
        if name in _OPTIONAL:
            return f'To leave it out, give the model settings={{"{name}": None}}.'
        if name == "stream":
            return "For a server that can't stream, use Model(..., stream=False)."
    return ""
