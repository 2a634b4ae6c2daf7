"""Who may use the page and the API, and what a browser may do with them."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Callable
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from threadline.errors import Refused, SettingError
from threadline.web.api.errors import error_response
from threadline.web.paths import is_api, is_static, mounted_at, own_path, prefix
from threadline.web.visitor import Visitor, admit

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
_MAX_SIGN_IN = 4096  # bytes
_READING = ("GET", "HEAD")
_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def token_or_setting(given: str | None) -> str | None:
    return given or os.environ.get("THREADLINE_WEB_TOKEN") or None


def check_token(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise SettingError(
            f'Whoever reaches the web page can read every session and approve any call, so on "{host}" it needs '
            "a token. Set THREADLINE_WEB_TOKEN or give --token, or leave --host out to serve this machine alone."
        )


async def read_body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Refused(f"The request is over the limit of {most:,} bytes.")
    return bytes(body)


class Guard:
    """Stands before every route.

    sign_in: makes the token's form, given its target and whether one was wrong.
    mounted: another application may listen on any address and allow any origin by CORS, so in one the page is held
        to the API's strict rules. On our own server it answers a local proxy, and any origin's reads.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, sign_in: Callable[[str, bool], Response], mounted: bool
    ) -> None:
        self._app, self._sign_in, self._mounted = app, sign_in, mounted
        self._pass = _digest(token) if token else ""
        self._cookie = f"threadline-{_digest(self._pass)[:8]}"  # ports share their cookies, so each token has its own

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
        answer = (
            self._check_local(request, strict) or _check_origin(request, strict) or await self._check_token(request)
        )
        admit(scope, Visitor())
        return await (answer or self._app)(scope, receive, send_with_headers)

    def _check_local(self, request: Request, strict: bool) -> Response | None:
        if self._pass or (_names_loopback(request) and (not strict or _comes_from_here(request))):
            return None
        how = "localhost, from this machine and through no proxy" if strict else "localhost"
        message = (
            f"With no token, threadline answers only to {how}. To reach it in another way, set THREADLINE_WEB_TOKEN."
        )
        return error_response(403, message) if is_api(request.scope) else PlainTextResponse(message, 403)

    async def _check_token(self, request: Request) -> Response | None:
        if not self._pass or is_static(request.scope):
            return None
        if is_api(request.scope):
            if self._has_pass(request):
                return None
            message = "This needs the token, as `Authorization: Bearer TOKEN`."
            return error_response(401, message, {"WWW-Authenticate": "Bearer"})
        here = "?" + urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        given = request.query_params.get("token")
        if request.method == "POST":
            given = None if own_path(request.scope).startswith("/act/") else await _posted_token(request)
        if given is not None:
            if not hmac.compare_digest(_digest(given), self._pass):
                return self._sign_in(here, True)
            response = RedirectResponse(here, 303)
            secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
            path = mounted_at.get() or "/"
            response.set_cookie(self._cookie, self._pass, path=path, httponly=True, samesite="lax", secure=secure)
            return response
        if self._has_pass(request):
            return None
        if request.method == "POST":
            return error_response(401, "This needs the token. Open the page again to give it.")
        return self._sign_in(here, False)

    def _has_pass(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_digest(bearer), self._pass):
            return True
        # A browser adds the cookie for any site, so it changes nothing without an Origin, which has been checked.
        counts = request.method in _READING or "origin" in request.headers
        return counts and hmac.compare_digest(request.cookies.get(self._cookie, "").encode(), self._pass.encode())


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
    if request.method in _READING and not strict:
        return None
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    site = request.headers.get("sec-fetch-site")
    if origin is not None:
        allowed = origin in (f"http://{host}", f"https://{host}") and site in (None, "same-origin")
    elif is_api(request.scope):  # a program, or an address that somebody typed
        allowed = site in (None, "same-origin", "none")
    else:
        allowed = request.method in _READING
    if allowed or is_static(request.scope):
        return None
    return error_response(403, "Refused: the request's Origin is not this page. Nothing was changed.")


async def _posted_token(request: Request) -> str:
    try:
        form = parse_qs((await read_body(request, _MAX_SIGN_IN)).decode(errors="replace"))
    except Refused:
        return ""
    return form.get("token", [""])[0]


def _digest(text: str) -> str:
    return hashlib.sha256(b"threadline web\0" + text.encode(errors="replace")).hexdigest()
