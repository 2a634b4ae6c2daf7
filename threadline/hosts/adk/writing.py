"""From our messages to ADK's events: what is sent to a session, and an edited conversation."""

import base64
import mimetypes
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from google.adk.events import Event
from google.adk.events._rewind_events import get_active_events
from google.genai import types

from threadline.hosts.adk.events import as_response, json_or_text, messages_of
from threadline.journal.records import Attachment, Message
from threadline.logic.programs.files import from_data_url


def as_content(message: Message, earlier: Sequence[Event]) -> types.Content:
    """Raises ValueError."""
    if message.role == "tool":
        _, call = _find_call(message.tool_call_id, earlier)
        return responding(call, as_response(json_or_text(message.content)))
    parts = [types.Part(text=message.content)] if message.content else []
    parts += [*map(_image, message.images), *map(_file, message.files)]
    for made in message.tool_calls:
        if not isinstance(arguments := json_or_text(made.arguments or "{}"), dict):
            raise ValueError(f'the arguments of call "{made.id}" are not a JSON object')
        parts.append(types.Part(function_call=types.FunctionCall(id=made.id, name=made.name, args=arguments)))
    return types.Content(role="user" if message.role == "user" else "model", parts=parts or [types.Part(text="")])


def responding(call: types.FunctionCall, response: dict[str, Any]) -> types.Content:
    made = types.FunctionResponse(id=call.id, name=call.name, response=response)
    return types.Content(role="user", parts=[types.Part(function_response=made)])


def _image(url: str) -> types.Part:
    if file := from_data_url(url):
        return _file(file)
    return types.Part.from_uri(file_uri=url, mime_type=mimetypes.guess_type(urlsplit(url).path)[0] or "image/jpeg")


def _file(file: Attachment) -> types.Part:
    blob = types.Blob(data=base64.b64decode(file.data), mime_type=file.media_type, display_name=file.name)
    return types.Part(inline_data=blob)


def _find_call(id: str | None, events: Sequence[Event]) -> tuple[Event, types.FunctionCall]:
    for event in reversed(events):
        for call in event.get_function_calls():
            if call.id == id:
                return event, call
    raise ValueError(f'the result for "{id}" follows no call with that id')


def as_event(message: Message, earlier: Sequence[Event], agent: str) -> Event:
    """An assistant's message is `agent`'s. Raises ValueError."""
    content = as_content(message, earlier)
    if message.role == "tool":
        return _following(_find_call(message.tool_call_id, earlier)[0], content)
    goes_on = earlier and message.role == "assistant"
    invocation = earlier[-1].invocation_id if goes_on else f"e-{uuid.uuid4()}"
    return Event(invocation_id=invocation, author="user" if message.role == "user" else agent, content=content)


def _following(event: Event, content: types.Content) -> Event:
    place = ("invocation_id", "author", "branch", "isolation_scope", "node_info")
    return Event(content=content, **{name: getattr(event, name) for name in place})


def rewritten(events: Sequence[Event], messages: Sequence[Message], agent: str) -> list[Event]:
    """Events for these messages. One whose messages are unchanged is kept, with its author and its signatures."""
    old = [(event, messages_of(event)) for event in get_active_events(list(events))]
    new: list[Event] = []
    at = position = 0
    intact = was_kept = True
    while True:
        while was_kept and position < len(old) and not old[position][1]:
            if intact or not old[position][0].actions.compaction:  # a summary is of the conversation as it was
                new.append(old[position][0])
            position += 1
        if at == len(messages):
            return new
        alike = (
            index
            for index in range(position, len(old))
            if (seen := old[index][1]) and list(messages[at : at + len(seen)]) == seen
        )
        found = next(alike, None)
        intact, was_kept = intact and found == position, found is not None
        if found is None:
            speakers = (event.author for event, seen in old[position:] if seen and event.author != "user")
            new.append(as_event(messages[at], new, next(speakers, agent)))
            if len(new) > 1:
                new[-1].timestamp = new[-2].timestamp + 1e-6  # summaries cover spans of time
            at += 1
        else:
            new.append(old[found][0])
            at, position = at + len(old[found][1]), found + 1
