"""Who may use the page and the API, and what a browser may do with them."""

import logging
import re
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from threadline.errors import SettingError, StoreError, explain
from threadline.web.api.callers import callers_span
from threadline.web.api.errors import error_response
from threadline.web.api.limits import read_body as read_body
from threadline.web.paths import API, READING, is_api, is_static, mounted_at, own_path, prefix
from threadline.web.sign_in.gate import Gate
from threadline.web.sign_in.settings import is_loopback
from threadline.web.visitor import Admission, Visitor, admit

log = logging.getLogger("threadline")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's own Origin would be "null"
}
_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
# What an approver may post to. AG-UI's one route does everything, so it looks at each run's input too.
_DECIDING = re.compile(f"(/act|{API}/sessions/.+/asks/.+)/(approve|reject|answer)")
_AG_UI = f"{API}/ag-ui/"


def check_token(host: str, token: str | None) -> None:
    """For a server with no other sign-in."""
    if token is None and not is_loopback(host):
        raise SettingError(
            f'Whoever reaches the web page can read every session and approve any call, so on "{host}" it needs '
            "a token or a sign-in. Set THREADLINE_WEB_TOKEN or give --token, set THREADLINE_OIDC_ISSUER, or leave "
            "--host out to serve this machine alone."
        )


class Guard:
    """Stands before every route.

    gate: None where nobody signs in, and only this machine is answered.
    mounted: another application may listen on any address and allow any origin by CORS, so in one the page is held
        to the API's strict rules. On our own server it answers a local proxy, and any origin's reads.
    """

    def __init__(self, app: ASGIApp, gate: Gate | None, mounted: bool) -> None:
        self._app, self._gate, self._mounted = app, gate, mounted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await (self._app if scope["type"] == "lifespan" else WebSocketClose())(scope, receive, send)
        caching = "no-cache" if is_static(scope) else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        request = Request(scope, receive)
        mounted_at.set(quote(prefix(scope)))
        strict = self._mounted or is_api(scope)
        answer = self._check_local(request, strict) or _check_origin(request, strict) or await self._admit(request)
        with callers_span(request.headers):
            return await (answer or self._app)(scope, receive, send_with_headers)

    def _check_local(self, request: Request, strict: bool) -> Response | None:
        if self._gate or (_names_loopback(request) and (not strict or _comes_from_here(request))):
            return None
        how = "localhost, from this machine and through no proxy" if strict else "localhost"
        message = (
            f"With no token, threadline answers only to {how}. To reach it in another way, set THREADLINE_WEB_TOKEN."
        )
        return error_response(403, message) if is_api(request.scope) else PlainTextResponse(message, 403)

    async def _admit(self, request: Request) -> Response | None:
        if is_static(request.scope):
            return None
        if self._gate is None:
            admit(request.scope, Admission(Visitor()))
            return None
        try:
            if answer := await self._gate.answer(request):
                return answer
            admission = await self._gate.admission(request)
            _check_rank(request, admission.visitor)
        except HTTPException as refusal:
            return self._gate.refusal(request, refusal.status_code, refusal.detail)
        except StoreError as error:
            log.warning("A sign-in could not be checked: %s", explain(error))
            return self._gate.refusal(request, 503, "The store can't be used just now. The server's log says why.")
        admit(request.scope, admission)
        return None


def _check_rank(request: Request, visitor: Visitor) -> None:
    """What isn't named here is an operator's, so a new route is closed to the others."""
    path = own_path(request.scope)
    if request.method not in READING and not path.startswith(_AG_UI):
        visitor.require("approver" if _DECIDING.fullmatch(path) else "operator")


def _comes_from_here(request: Request) -> bool:
    """Another machine can send any Host."""
    peer = request.client
    return peer is not None and is_loopback(peer.host) and not any(map(request.headers.get, _FORWARDED))


def _names_loopback(request: Request) -> bool:
    """Another site can point its own name at this machine."""
    try:
        return is_loopback(urlsplit("//" + request.headers.get("host", "")).hostname or "")
    except ValueError:
        return False


def _check_origin(request: Request, strict: bool) -> Response | None:
    if request.method in READING and not strict:
        return None
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    site = request.headers.get("sec-fetch-site")
    if origin is not None:
        allowed = origin in (f"http://{host}", f"https://{host}") and site in (None, "same-origin")
    elif is_api(request.scope):  # a program, or an address that somebody typed
        allowed = site in (None, "same-origin", "none")
    else:
        allowed = request.method in READING
    if allowed or is_static(request.scope):
        return None
    return error_response(403, "Refused: the request's Origin is not this page. Nothing was changed.")
