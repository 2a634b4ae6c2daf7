"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import Request

from threadline.web.api.stopping import Stopping
from threadline.web.visitor import admission_of

LAPSED = "The token has expired, or you have signed out. Go on with a new one."
KEEP_ALIVE_SECONDS = 15.0
_SEND_SECONDS = 60.0  # after which a client that reads nothing is dropped


def event_response(
    request: Request, events: AsyncIterator[ServerSentEvent], lapsed: ServerSentEvent | None = None
) -> EventSourceResponse:
    """It has keep-alives, and closes `events` when the client goes or the server begins to stop.

    The library notices the signal that stops somebody else's uvicorn. Ours takes no signals, and has `Stopping`,
    which a route of their own application lacks.

    lapsed: the last event for a caller whose token expires, or who signs out.
    """
    if (admission := admission_of(request)) and admission.lapse:
        events = _while_admitted(admission.lapse, events, lapsed)
    stopping = getattr(request.app.state, "stopping", None)
    content = _until(stopping if isinstance(stopping, Stopping) else Stopping(), events)
    return EventSourceResponse(content, ping=KEEP_ALIVE_SECONDS, sep="\n", send_timeout=_SEND_SECONDS)


async def _while_admitted(
    lapse: Callable[[], Awaitable[None]], events: AsyncIterator[ServerSentEvent], last: ServerSentEvent | None
) -> AsyncIterator[ServerSentEvent]:
    ending, lapsing = Stopping(), asyncio.ensure_future(lapse())
    lapsing.add_done_callback(lambda _: ending.begin())
    try:
        async with aclosing(_until(ending, events)) as admitted:
            async for event in admitted:
                if lapsing.done():  # events that are at hand come with no wait to cut short
                    break
                yield event
        if last and lapsing.done():
            yield last
    finally:
        lapsing.cancel()


async def _until(stopping: Stopping, events: AsyncIterator[ServerSentEvent]) -> AsyncGenerator[ServerSentEvent]:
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
