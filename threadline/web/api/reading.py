"""The routes that read the store. They need neither a worker nor the Temporal server."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from threadline.api import stream
from threadline.api.client import Client
from threadline.api.pending import asks_with_pending
from threadline.api.stalls import explained
from threadline.edges.export.settings import resource_attributes
from threadline.errors import NotFound, ThreadlineError
from threadline.journal.records import Status
from threadline.logic.labels import Labels
from threadline.logic.spans import to_otlp_json
from threadline.logic.views import SUMMARY_WAITS, CheckpointView, SessionAsk, SessionView, listed_ask
from threadline.web.api import errors
from threadline.web.api.dependencies import ClientDep, LabelsDep, SessionDep
from threadline.web.api.sse import LAPSED, event_response

T = TypeVar("T")

router = APIRouter()

Limit = Annotated[int, Query(ge=1, le=1000)]
Name = Annotated[str | None, Query(max_length=200)]
_CURSOR = r"^[0-9]{1,12}\.[0-9]{1,9}\.[0-9]{1,12}\.[0-9]{1,10}$"
_LAST_ID = f"{_CURSOR}|^$"
_EVENT = {
    "type": "object",
    "required": ["data"],
    "properties": {
        "id": {"type": "string", "pattern": _LAST_ID},
        "event": {"type": "string"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": {
                "anyOf": [{"$ref": f"#/components/schemas/{name}"} for name in ("StreamEvent", "Problem")]
            },
        },
    },
}
_PAGED: dict[int | str, dict[str, Any]] = {
    200: {"headers": {"Link": {"description": 'The next page, as `rel="next"`.', "schema": {"type": "string"}}}}
}


def _page(request: Request, response: Response, items: list[T], limit: int, after: Callable[[T], object]) -> list[T]:
    """The first `limit` items. If there are more, the reply links to them."""
    if len(items) > limit:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] != "after"]
        query = urlencode([*kept, ("after", after(items[limit - 1]))])
        response.headers["Link"] = f'<{quote(request.scope["path"], safe="/%")}?{query}>; rel="next"'
    return items[:limit]


@router.get("/sessions", responses=_PAGED)
async def list_sessions(
    request: Request,
    response: Response,
    client: ClientDep,
    labels: LabelsDep,
    status: Status | None = None,
    program: Name = None,
    search: Annotated[Name, Query(description="Part of an id.")] = None,
    after: Annotated[Name, Query(description="The last id of the page before.")] = None,
    limit: Limit = 50,
) -> list[SessionView]:
    """Newest first, without their state."""
    found = await client.sessions(
        status=status, program=program, labels=labels, search=search, after=after, limit=limit + 1
    )
    return _page(request, response, found, limit, lambda view: view.id)


@router.get("/approvals", responses=_PAGED)
async def list_approvals(
    request: Request,
    response: Response,
    client: ClientDep,
    labels: LabelsDep,
    after: Annotated[
        str, Query(pattern=r"^[0-9]{1,12}(\.[0-9]{1,20})?:[0-9]{1,12}:", max_length=250, description="From `Link`.")
    ] = "0:0:",
    limit: Limit = 50,
) -> list[SessionAsk]:
    """Open asks, oldest session first."""
    found = await asyncio.to_thread(list, islice(_asks_after(client, labels, after), limit + 1))
    shown = [ask for _, ask in _page(request, response, found, limit, lambda pair: pair[0])]
    return await asyncio.to_thread(asks_with_pending, client, shown)


def _asks_after(client: Client, labels: Labels, after: str) -> Iterator[tuple[str, SessionAsk]]:
    """Each with its place, which is `time:ask:session`."""
    time, number, first = after.split(":", 2)
    catalog = client.store.catalog.within(labels)
    for created_at, id in catalog.asking_from(float(time), first):
        if (view := catalog.get(id)) is None:
            continue
        asks = view.asks
        if len(asks) == SUMMARY_WAITS:
            with client.states.hold(id) as state:
                asks = list(state.asks.values())
        for own, ask in sorted((int(ask.id.removeprefix("a")), ask) for ask in asks):
            if id != first or own > int(number):
                yield f"{created_at}:{own}:{id}", listed_ask(view, ask)


@router.get("/sessions/{id}")
async def get_session(session: SessionDep) -> SessionView:
    """Its status, its reply or state, and what it waits for."""
    return await explained(session.client, session.view())


@router.get("/sessions/{id}/state")
async def get_state(
    session: SessionDep, at: Annotated[int | None, Query(ge=1, description="A checkpoint. Default: the last.")] = None
) -> dict[str, Any]:
    """A graph's fields, or an agent's `messages` and `context`."""
    return await session.state(at)


@router.get("/sessions/{id}/history", responses=_PAGED)
async def get_history(
    request: Request,
    response: Response,
    session: SessionDep,
    field: Annotated[str | None, Query(description="Only the checkpoints that changed it.")] = None,
    after: Annotated[int, Query(ge=0, description="The last checkpoint of the page before.")] = 0,
    limit: Limit = 200,
) -> list[CheckpointView]:
    """Checkpoints, oldest first."""
    found = [checkpoint for checkpoint in await session.history(field) if int(checkpoint.id) > after]
    return _page(request, response, found, limit, lambda checkpoint: checkpoint.id)


@router.get("/sessions/{id}/trace", responses=_PAGED)
async def get_trace(
    request: Request,
    response: Response,
    session: SessionDep,
    after: Annotated[int, Query(ge=0, description="How many spans the pages before had.")] = 0,
    limit: Limit = 1000,
) -> dict[str, Any]:
    """Spans, as OTLP/JSON."""
    spans = _page(request, response, (await session.trace())[after:], limit, lambda _: after + limit)
    return await asyncio.to_thread(to_otlp_json, spans, dict(resource_attributes()))


@router.get(
    "/sessions/{id}/events",
    response_class=Response,  # or FastAPI would describe the stream as one string
    responses=errors.documented(409) | {200: {"content": {"text/event-stream": {"itemSchema": _EVENT}}}},
)
async def get_events(
    request: Request,
    session: SessionDep,
    cursor: Annotated[str | None, Query(pattern=_CURSOR, description="The event to go on after.")] = None,
    last: Annotated[
        str | None, Header(alias="Last-Event-ID", pattern=_LAST_ID, description="The same. It wins over `cursor`.")
    ] = None,
    follow: Annotated[bool, Query(description="With false, the stream ends when the session rests.")] = True,
) -> EventSourceResponse:
    """Server-sent events, from the latest turn on. Each has a cursor for its id, and a `StreamEvent` for its data.

    A stream that fails ends with an event named `problem`, whose data is a `Problem`.
    """
    await stream.check_start(session.client, session.id, last or cursor)

    async def events() -> AsyncIterator[ServerSentEvent]:
        try:
            async for event in session.stream(last or cursor, follow=follow):
                yield ServerSentEvent(event.model_dump_json(), id=event.cursor, sep="\n")
        except ThreadlineError as error:
            # An empty id makes an EventSource forget its cursor, which would mean nothing in a new session.
            id = "" if isinstance(error, NotFound) else None
            yield _problem(errors.status_of(error), errors.told(session.client.store, error), id)

    return event_response(request, events(), _problem(401, LAPSED))


def _problem(status: int, message: str, id: str | None = None) -> ServerSentEvent:
    return ServerSentEvent(errors.problem(status, message).model_dump_json(), event="problem", id=id, sep="\n")
