"""The pages across sessions: all of them, and the inbox."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadline.errors import DamagedJournal, NewerFormat, NotFound
from threadline.journal.records import OpenAsk, Status
from threadline.web.site import Site, ask_seal, site_of, whole
from threadline.web.story import Facts, Story

_SESSIONS, _ASKING = 50, 20  # on one page


@dataclass(frozen=True)
class Card:
    """An open ask, with all that deciding it takes."""

    session: str
    program: str
    ask: OpenAsk
    facts: Facts | None = None
    damage: str | None = None  # why there are no facts
    values: dict[str, Any] = field(default_factory=dict)  # a graph's state
    answer_type: str | None = None
    changeable: bool = False


def cards(story: Story) -> list[Card]:
    state = story.state
    values = story.values(state.seq) if state.asks and state.kind == "graph" else {}
    found = []
    for ask in state.asks.values():
        step = state.steps.get(ask.step or "")
        found.append(
            Card(
                state.session,
                state.program,
                ask,
                story.facts[ask.id],
                values=values,
                answer_type=state.answer_type(ask),
                changeable=bool(step and step.planned.call_id is not None and ask.cause != "breakpoint"),
            )
        )
    return found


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
        found = [card for id, digest in ids[:_ASKING] for card in self._cards(id, digest)]
        return self._site.page("approvals", cards=found, page=page, more=len(ids) > _ASKING)

    def _read(self, session: str, digest: str) -> list[Card]:
        with self._site.readings.hold(session) as reading:
            return cards(reading.story)

    def _cards(self, session: str, digest: str) -> list[Card]:
        """One session that is damaged, is in a newer format, or was deleted just now, must not hide the others."""
        try:
            return self._cards_at(session, digest)
        except (NotFound, NewerFormat):
            return []
        except DamagedJournal as error:
            view = self._site.store.catalog.get(session)
            return [Card(session, view.program, ask, damage=str(error)) for ask in view.asks] if view else []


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
