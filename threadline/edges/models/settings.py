"""A model's settings, laid over the body of a request."""

from collections.abc import Mapping
from typing import Any

from threadline.edges.models.faults import failure
from threadline.edges.models.wire import Json
from threadline.journal.records import Api

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_CLIENT_OPTIONS = ("extra_headers", "extra_query", "extra_body", "timeout")
_RESERVED = {"model", "messages", "input", "stream", "previous_response_id", "conversation", "background"}
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")


def with_settings(body: Json, settings: Mapping[str, Any], api: Api) -> Json:
    """A list or an object adds to what is there, None takes a field out, and anything else replaces it."""
    given = {name: value for name, value in settings.items() if name not in _CLIENT_OPTIONS}
    if api == "responses":  # the API can change with the server, so the common settings work on both
        given = {"max_output_tokens" if name in OUTPUT_CAPS else name: value for name, value in given.items()}
        if effort := given.pop("reasoning_effort", None):
            given["reasoning"] = {"effort": effort, **given.get("reasoning", {})}
    elif "max_output_tokens" in given:
        given["max_completion_tokens"] = given.pop("max_output_tokens")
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
