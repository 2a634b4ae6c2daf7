"""The pages across sessions: all of them, and the inbox."""

from functools import lru_cache
from itertools import islice
from typing import get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from threadline.errors import DamagedJournal, NewerFormat, NotFound
from threadline.journal.records import Status
from threadline.web.cards import CARDS, Card, cards
from threadline.web.site import Site, ask_seal, site_of, whole

_SESSIONS, _ASKING = 50, 20  # on one page


def sessions(request: Request) -> Response:
    site, query = site_of(request), request.query_params
    wanted = {name: query.get(name, "").replace("\0", "").strip() for name in ("search", "status", "program", "after")}
    found = site.store.catalog.page(**wanted, limit=_SESSIONS + 1)
    return site.page(
        "sessions",
        **wanted,
        sessions=found[:_SESSIONS],
        more=len(found) > _SESSIONS,
        statuses=get_args(Status),
        counts=site.store.catalog.count_by_status(),
    )


class Inbox:
    """Cards are kept apart from their journals, since one page's sessions may be too long to keep together."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._cards_at = lru_cache(10 * _ASKING)(self._read)

    def page(self, request: Request) -> Response:
        page = max(whole(request.query_params, "page", 1), 1)
        ids = self._site.store.catalog.asking((page - 1) * _ASKING, _ASKING + 1)
        found = {id: self._cards(id, digest) for id, digest in ids[:_ASKING]}
        return self._site.page(
            "approvals",
            cards=[one for shown, _ in found.values() for one in shown],
            unshown={id: count - len(shown) for id, (shown, count) in found.items() if count > len(shown)},
            page=page,
            more=len(ids) > _ASKING,
        )

    def _read(self, session: str, digest: str) -> tuple[list[Card], int]:
        """A session's oldest cards, and how many asks it has."""
        with self._site.readings.hold(session) as reading:
            asks = reading.story.state.asks
            return cards(reading.story, islice(asks, CARDS)), len(asks)

    def _cards(self, session: str, digest: str) -> tuple[list[Card], int]:
        """One session that is damaged, is in a newer format, or was deleted just now, must not hide the others."""
        try:
            return self._cards_at(session, digest)
        except (NotFound, NewerFormat):
            return [], 0
        except DamagedJournal as error:
            if (view := self._site.store.catalog.get(session)) is None:
                return [], 0
            return [Card(session, view.program, ask, damage=str(error)) for ask in view.asks[:CARDS]], len(view.asks)


def outcome(request: Request) -> Response:
    """What became of an ask that has left a page. It may only have moved to another."""
    site, query = site_of(request), request.query_params
    session, id = site.client.session(query.get("id", "")).id, query.get("ask", "")
    try:
        with site.readings.hold(session) as reading:
            story = reading.story
            if id in story.state.asks and ask_seal(session, story.state.asks[id]) == query.get("seal"):
                return JSONResponse({"outcome": None})
            return JSONResponse({"outcome": story.decisions.get(id, "No longer open")})
    except NotFound:
        return JSONResponse({"outcome": "The session was deleted"})


def routes(site: Site) -> list[Route]:
    return [Route("/", sessions), Route("/approvals", Inbox(site).page), Route("/outcome", outcome)]
