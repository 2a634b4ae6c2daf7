"""Server-sent events."""

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request

KEEP_ALIVE_SECONDS = 15.0
_SEND_SECONDS = 60.0  # after which a client that reads nothing is dropped


def event_response(request: Request, events: AsyncIterator[ServerSentEvent]) -> EventSourceResponse:
    """It has keep-alives, and closes `events` when the client goes or the server begins to stop."""
    return EventSourceResponse(events, ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_SEND_SECONDS)
