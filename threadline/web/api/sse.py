"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request

from threadline.web.api.stopping import Stopping

KEEP_ALIVE_SECONDS = 15.0
_SEND_SECONDS = 60.0  # after which a client that reads nothing is dropped


def event_response(request: Request, events: AsyncIterator[ServerSentEvent]) -> EventSourceResponse:
    """It has keep-alives, and closes `events` when the client goes or the server begins to stop.

    The library notices the signal that stops somebody else's uvicorn. Ours takes no signals, and has `Stopping`,
    which a route of their own application lacks.
    """
    stopping = getattr(request.app.state, "stopping", None)
    content = _until(stopping if isinstance(stopping, Stopping) else Stopping(), events)
    return EventSourceResponse(content, ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_SEND_SECONDS)


async def _until(stopping: Stopping, events: AsyncIterator[ServerSentEvent]) -> AsyncIterator[ServerSentEvent]:
    try:
        while True:
            event = None
            async with stopping.at_most(None):
                event = await anext(events, None)
            if event is None:
                return
            yield event
            await asyncio.sleep(0)  # a long replay must let the loop serve others, and see its client go
    finally:
        if isinstance(events, AsyncGenerator):
            await events.aclose()
