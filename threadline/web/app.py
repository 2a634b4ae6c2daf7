"""The routes, and how an error is shown."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from threadline.api.client import Client
from threadline.errors import NotFound, NoWorker, Refused, ServerUnavailable, StoreUnavailable, ThreadlineError
from threadline.web import actions, lists, session
from threadline.web.access import Guard
from threadline.web.api.app import make_api
from threadline.web.diagnose import Comparisons, Patterns
from threadline.web.paths import API, is_static
from threadline.web.site import Site, site_of

_STATUSES = ((NotFound, 404), (Refused, 400), ((ServerUnavailable, NoWorker, StoreUnavailable), 503))


@asynccontextmanager
async def make_app(client: Client, token: str | None, temporal_ui: str | None) -> AsyncIterator[ASGIApp]:
    site = Site(client, token is not None, temporal_ui)
    patterns = Patterns(site)
    app = Starlette(
        routes=[
            Route("/", lists.sessions),
            Route("/approvals", lists.Inbox(site).page),
            Route("/outcome", lists.outcome),
            Route("/session", session.show),
            Route("/session/inside", session.inside),
            Route("/session/state", session.state),
            Route("/session/message", session.message),
            Route("/session/fork", session.fork),
            Route("/session/edit", session.edit),
            Route("/patterns", patterns.page),
            Route("/compare", Comparisons(site).page),
            Route("/act/{name}", actions.act, methods=["POST"]),
            Mount(API, make_api(client)),
            Mount("/static", StaticFiles(packages=[("threadline.web", "static")])),
        ],
        exception_handlers={ThreadlineError: _explain, HTTPException: _explain},
    )
    app.router.redirect_slashes = False
    app.state.site = site
    try:
        yield Guard(app, token, lambda action, wrong: site.bare_page("sign_in", 401, action=action, wrong=wrong))
    finally:
        await patterns.stop()


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page."
    else:
        status, message = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500), str(error)
    if request.method == "POST":
        return JSONResponse({"message": message}, status)
    if is_static(request.scope):  # these are open to all, and a page tells how many asks wait
        return Response(status_code=status)
    return site_of(request).page("error", status, message=message, status=status)
