"""The inbox: a list of open asks, beside the card of one."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadline.errors import DamagedJournal, NewerFormat, NotFound
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief
from threadline.logic.labels import Labels
from threadline.web import arguments
from threadline.web.ask_history import AskRecord, history_of
from threadline.web.cards import CARDS, PICTURES, Card, Cards, pending_in
from threadline.web.filters import Filters, given
from threadline.web.recent import Recent, Version
from threadline.web.site import Site, ask_seal, site_of, whole

_SESSIONS = 20  # on one page


@dataclass(frozen=True)
class Row:
    ask: OpenAsk
    gist: str
    request: str = ""


@dataclass(frozen=True)
class Asking:
    """A session in the list, with its oldest asks."""

    id: str
    program: str
    labels: Labels
    rows: list[Row]
    total: int
    unread: int  # messages


_listed = Recent[Asking](50 * _SESSIONS)  # apart from the journals, which may be too long to keep together


def page(request: Request) -> Response:
    site, filters = site_of(request), Filters(request, "/approvals")
    number = max(whole(request.query_params, "page", 1), 1)
    versions = filters.catalog.asking(
        (number - 1) * _SESSIONS, _SESSIONS + 1, program=filters.program, search=filters.id_part
    )
    sessions = [found for version in versions[:_SESSIONS] if (found := _asking(site, version))]
    listed = [(session.id, row.ask.id) for session in sessions for row in session.rows]
    is_chosen = bool(given(request, "id"))
    chosen = (given(request, "id"), given(request, "ask")) if is_chosen else next(iter(listed), None)
    card = missing = None
    try:
        card = _card(site, *chosen) if chosen else None
    except NotFound as error:
        missing = str(error)
    return site.page(
        "approvals",
        404 if missing and is_chosen else 200,
        filters=filters,
        programs=filters.programs(session.program for session in sessions),
        sessions=sessions,
        pending=pending_in(site, [session.id for session in sessions]),
        card=card,
        missing=missing,
        is_chosen=is_chosen,
        is_pinned=is_chosen and bool(given(request, "ask")),
        following=_following(listed, (card.session, card.ask.id) if card else chosen),
        page=number,
        more=len(versions) > _SESSIONS,
    )


def _following(listed: list[tuple[str, str]], chosen: tuple[str, str] | None) -> tuple[str, str] | None:
    start = listed.index(chosen) + 1 if chosen in listed else 0
    return next((other for other in listed[start:] + listed[:start] if other != chosen), None)


def _asking(site: Site, version: Version) -> Asking | None:
    """One session that is damaged, is in a newer format, or was deleted just now, must not hide the others."""
    id = version[0]
    if known := _listed.get(version):
        return known
    try:
        with site.readings.hold(id) as reading:
            state, facts = reading.story.state, reading.story.facts
            asks = islice(state.asks.values(), CARDS)
            rows = [Row(ask, _gist(ask), brief(facts[ask.id].request or "", 160)) for ask in asks]
            found = Asking(id, state.program, state.labels, rows, len(state.asks), len(state.inbox))
            return _listed.put((id, state.hash), found)
    except (NotFound, NewerFormat):
        return None
    except DamagedJournal:
        if (view := site.store.catalog.get(id)) is None:
            return None
        rows = [Row(ask, _gist(ask)) for ask in view.asks[:CARDS]]
        return Asking(id, view.program, view.labels, rows, len(view.asks), view.queued)


def _gist(ask: OpenAsk) -> str:
    if ask.cause in ("step", "changed", "limit", "breakpoint") or not ask.tool:
        return brief(ask.question, 120)
    return " · ".join(filter(None, [ask.tool, arguments.gist(ask.arguments or {})]))


def _card(site: Site, session: str, id: str) -> Card:
    """With no id, that of the session's oldest open ask."""
    session = site.client.session(session).id
    try:
        with site.readings.hold(session) as reading:
            state = reading.story.state
            if not (state.seq and (id or state.asks)):
                raise NotFound(f'Session "{session}" has no open ask.')
            return Cards(site, reading.story).of(id or next(iter(state.asks)))
    except DamagedJournal as error:
        view = site.store.catalog.get(session)
        if view is None or (ask := next((ask for ask in view.asks if id in ("", ask.id)), None)) is None:
            raise
        return Card(session, view.program, view.labels, AskRecord(ask, 0, "", 0), ask, False, damage=str(error))


def outcome(request: Request) -> Response:
    """What became of an ask that has left a session's page, with its card as it is now. It may only have moved."""
    site, query = site_of(request), request.query_params
    session, id = site.client.session(query.get("id", "")).id, query.get("ask", "")
    try:
        with site.readings.hold(session) as reading:
            record = history_of(site.store, reading.story).records.get(id)
            if record is None or ask_seal(session, record.ask) != query.get("seal"):
                return JSONResponse({"outcome": "No longer open"})
            card = Cards(site, reading.story).of(id)
            drawn = bytes(site.bare_page("card", 200, card=card).body).decode()
            return JSONResponse({"outcome": card.verdict, "card": drawn})
    except NotFound:
        return JSONResponse({"outcome": "The session was deleted"})


def image(request: Request) -> Response:
    """One of a message that may still be queued, and so has no line in the conversation."""
    site, query = site_of(request), request.query_params
    with site.readings.hold(site.client.session(query.get("id", "")).id) as reading, suppress(IndexError, ValueError):
        entry, _ = history_of(site.store, reading.story).received[whole(query, "message", 0)]
        if (url := entry.message.images[whole(query, "image", 0)]).startswith(PICTURES):
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            return Response(base64.b64decode(data), media_type=media_type)
    raise NotFound("There is no such picture.")
