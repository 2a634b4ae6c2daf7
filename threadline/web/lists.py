"""The list of sessions, and its routes with the inbox's."""

from contextlib import suppress
from math import isfinite
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from threadline.errors import NotFound
from threadline.journal.records import Status
from threadline.journal.values import brief
from threadline.web import actions, inbox
from threadline.web.filters import Filters, given
from threadline.web.site import site_of

_SESSIONS = 50  # on one page


def sessions(request: Request) -> Response:
    filters, after = Filters(request, "/", "status"), given(request, "after")
    status, program, search = filters.kept["status"], filters.program, filters.id_part
    found = filters.catalog.latest(
        status=status, program=program, search=search, after=after, at=_time(request), limit=_SESSIONS + 1
    )
    shown = [view for view, _ in found[:_SESSIONS]]
    return site_of(request).page(
        "sessions",
        filters=filters,
        programs=filters.programs(view.program for view in shown),
        status=status,
        sessions=shown,
        newest=after and filters.here(),
        older=len(found) > _SESSIONS and filters.here(after=shown[-1].id, at=found[_SESSIONS - 1][1]),
        statuses=get_args(Status),
        counts=filters.catalog.count_by_status(program=program, search=search),
    )


def _time(request: Request) -> float | None:
    if not (text := given(request, "at")):
        return None
    with suppress(ValueError):
        if isfinite(at := float(text)):
            return at
    raise NotFound(f'"at" must be a number of seconds, not "{brief(text, 40)}".')


ROUTES = [
    Route("/", sessions),
    Route("/approvals", inbox.page),
    Route("/approvals/image", inbox.image),
    Route("/outcome", inbox.outcome),
    Route("/reachable", actions.reachable),
]
