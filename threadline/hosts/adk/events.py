"""ADK's events as they are saved, and as the messages that readers see."""

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any

from google.adk.events import Event
from google.adk.events._rewind_events import get_active_events
from google.genai import types

from threadline.errors import DefinitionError
from threadline.hosts.adk.values import decode, decode_state, encode, encode_state, shown
from threadline.journal.records import Attachment, Call, Message
from threadline.journal.values import as_text, clean, dumps, plain

CONFIRMATION = "adk_request_confirmation"
CREDENTIAL = "adk_request_credential"
INPUT = "adk_request_input"
_SET_APART: Any = {
    "output": True,
    "actions": {"state_delta"},
    "content": {"parts": {"__all__": {"function_response": {"response"}}}},
}


def dump(event: Event) -> dict[str, Any]:
    """As ADK's databases keep it, but for the values that are the application's own. Raises DefinitionError."""
    try:
        form: dict[str, Any] = plain(event.model_dump(mode="json", exclude_defaults=True, exclude=_SET_APART))
        if event.output is not None:
            form["output"] = encode(event.output, exact=False)
        if responses := event.get_function_responses():
            form["responses"] = [encode(response.response, exact=False) for response in responses]
    except ValueError as problem:
        raise DefinitionError(f'An event of "{event.author}" can\'t be saved: {problem}') from None
    if event.actions.state_delta:
        form["delta"] = encode_state(event.actions.state_delta)
    return form


def load(form: dict[str, Any]) -> Event:
    event = Event.model_validate_json(dumps(form))
    event.output = decode(form.get("output"), exact=False)
    # The state itself is saved apart, so a class that only old events name may go.
    event.actions.state_delta = {key: decode(value, exact=False) for key, value in form.get("delta", {}).items()}
    for response, value in zip(event.get_function_responses(), form.get("responses", ()), strict=True):
        response.response = decode(value, exact=False)
    return event


def refuse_credentials(event: Event) -> None:
    """A request for one holds the client's secret, so it is refused before it is saved."""
    if event.actions.requested_auth_configs or any(call.name == CREDENTIAL for call in event.get_function_calls()):
        raise DefinitionError(
            f'"{event.author}" asks for a credential, which can\'t be hosted. Give its tool one beforehand.'
        )


def state_after(state: dict[str, Any], forms: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Both states are in their saved form."""
    return state | {key: value for form in forms for key, value in form.get("delta", {}).items()}


def shown_state(state: dict[str, Any]) -> dict[str, Any]:
    return {key: shown(value) for key, value in decode_state(state).items()}


def last_turn(events: Sequence[Event]) -> list[Event]:
    """Those since the customer last wrote."""
    active = get_active_events(list(events))
    wrote = (i for i in reversed(range(len(active))) if is_from_customer(active[i]))
    return active[next(wrote, -1) + 1 :]


def is_from_customer(event: Event) -> bool:
    return event.author == "user" and event.content is not None and not event.get_function_responses()


def conversation(events: Sequence[Event]) -> list[Message]:
    return [message for event in get_active_events(list(events)) for message in messages_of(event)]


def messages_of(event: Event) -> list[Message]:
    """Without ADK's requests for confirmation, which are asks here, or what stands in for a result meanwhile."""
    if event.content is None:
        return []

    def is_shown(part: types.Part) -> bool:
        if (call := part.function_call or part.function_response) is None:
            return True
        return call.name not in (CONFIRMATION, CREDENTIAL) and call.id not in event.actions.requested_tool_confirmations

    parts = list(filter(is_shown, event.content.parts or ()))
    return as_messages(types.Content(role="user" if event.author == "user" else "model", parts=parts))


def as_messages(content: types.Content) -> list[Message]:
    parts = [part for part in content.parts or () if not part.thought]
    results = [
        Message(role="tool", tool_call_id=response.id, content=as_text(shown(response.response)))
        for response in (part.function_response for part in parts)
        if response
    ]
    calls = [
        Call(id=call.id or "", name=call.name or "", arguments=dumps(shown(call.args or {})))
        for call in (part.function_call for part in parts)
        if call
    ]
    images, files = [], []
    for part in parts:
        if (blob := part.inline_data) and blob.data:
            kind, data = blob.mime_type or "application/octet-stream", base64.b64encode(blob.data).decode()
            if kind.startswith("image/"):
                images.append(f"data:{kind};base64,{data}")
            else:
                files.append(Attachment(media_type=kind, data=data, name=blob.display_name))
        elif (link := part.file_data) and link.file_uri and (link.mime_type or "").startswith("image/"):
            images.append(link.file_uri)
    text = text_of(content)
    if not (text or calls or images or files):
        return results
    role: Any = "user" if content.role == "user" else "assistant"
    return [*results, Message(role=role, content=text, tool_calls=calls, images=images, files=files)]


def text_of(content: types.Content | None) -> str:
    return clean("".join(part.text or "" for part in (content and content.parts) or () if not part.thought))


def as_response(value: Any) -> dict[str, Any]:
    """ADK wraps a result that isn't a dict."""
    return value if isinstance(value, dict) else {"result": value}


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
