"""The routes, and how an error is shown."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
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
from threadline.web.api.errors import NO_ROUTE, error_response, told
from threadline.web.api.stopping import Stopping
from threadline.web.diagnose import Comparisons, Patterns
from threadline.web.paths import API, WholeSegments, is_static
from threadline.web.sign_in.gate import Gate
from threadline.web.sign_in.settings import Oidc, oidc_or_setting, token_or_setting
from threadline.web.site import Site, site_of

log = logging.getLogger("threadline")

_STATUSES = ((NotFound, 404), (Refused, 400), ((ServerUnavailable, NoWorker, StoreUnavailable), 503))


def create_app(
    *, token: str | None = None, oidc: Oidc | None = None, temporal_ui: str | None = None, client: Client | None = None
) -> ASGIApp:
    """The page and the API as an ASGI application, to mount under any prefix. It needs no lifespan.

    Args:
        token: What callers must give. Default: THREADLINE_WEB_TOKEN.
        oidc: Sign-in with OpenID Connect. Default: `THREADLINE_OIDC_*`. With neither, only this machine is answered.
        temporal_ui: Where sessions link to. Default: THREADLINE_TEMPORAL_UI, else the development server's.
        client: One of your own, in place of the one that the environment names.
    """
    token, oidc = token_or_setting(token), oidc_or_setting(oidc)
    if not (token or oidc):
        log.warning(
            "threadline's page and API have no token, so they answer only requests that seem to come from this "
            "machine. A proxy here that adds no X-Forwarded-For makes every request seem so. Set THREADLINE_WEB_TOKEN."
        )
    site = Site(client or Client(), bool(token or oidc), temporal_ui)
    return _guarded(site, token, oidc, Patterns(site), Stopping(), mounted=True)


@asynccontextmanager
async def make_app(
    client: Client,
    token: str | None,
    temporal_ui: str | None,
    stopping: Stopping | None = None,
    oidc: Oidc | None = None,
) -> AsyncIterator[ASGIApp]:
    """For a server in a loop that outlives it."""
    site = Site(client, bool(token or oidc), temporal_ui)
    patterns = Patterns(site)
    try:
        yield _guarded(site, token, oidc, patterns, stopping or Stopping(), mounted=False)
    finally:
        await patterns.stop()


def _guarded(
    site: Site, token: str | None, oidc: Oidc | None, patterns: Patterns, stopping: Stopping, mounted: bool
) -> Guard:
    app = Starlette(
        routes=[
            *lists.ROUTES,
            *session.ROUTES,
            Route("/patterns", patterns.page),
            Route("/compare", Comparisons(site).page),
            Route("/act/{name}", actions.act, methods=["POST"]),
            Mount(API, make_api(site, stopping)),
            Route(API, error_response(404, NO_ROUTE)),
            Mount("/static", StaticFiles(packages=[("threadline.web", "static")])),
        ],
        middleware=[Middleware(WholeSegments)],
        exception_handlers={ThreadlineError: _explain, HTTPException: _explain},
    )
    app.router.redirect_slashes = False
    app.state.site = site
    return Guard(app, Gate(site, token, oidc) if token or oidc else None, mounted)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, "There is no such page."
    else:
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500)
        message = told(site_of(request).store, error)
    if request.method == "POST":
        return JSONResponse({"message": message}, status)
    if is_static(request.scope):  # these are open to all, and a page tells how many asks wait
        return Response(status_code=status)
    return site_of(request).page("error", status, message=message, status=status)
