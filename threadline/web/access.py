"""Who may use the page, and what a browser may do with it."""

import hashlib
import hmac
import ipaddress
from collections.abc import Callable
from urllib.parse import parse_qs, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadline.errors import Refused, SettingError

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


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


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
    """Stands before every route. `sign_in` makes the token's form, given its target and whether one was wrong."""

    def __init__(self, app: ASGIApp, token: str | None, sign_in: Callable[[str, bool], Response]) -> None:
        self._app, self._sign_in = app, sign_in
        self._pass = token and _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(scope) else "no-store"
            await send(message)

        request = Request(scope, receive)
        answer = self._check_host(request) or _check_origin(request) or await self._check_token(request)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _check_host(self, request: Request) -> Response | None:
        """Another site can point its own name at this machine. With a token it gains nothing: it has no cookie."""
        try:
            if self._pass or is_loopback(urlsplit("//" + request.headers.get("host", "")).hostname or ""):
                return None
        except ValueError:
            pass
        return PlainTextResponse(
            "With no token, this page answers only to localhost. To use another name, set THREADLINE_WEB_TOKEN.", 403
        )

    async def _check_token(self, request: Request) -> Response | None:
        if not self._pass or _is_static(request.scope):
            return None
        # Ports share their cookies, so each token gets its own.
        cookie = f"threadline-{_digest(self._pass)[:8]}"
        here = "?" + urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        given = request.query_params.get("token")
        if request.method == "POST" and request.scope["path"].startswith("/act/"):
            given = None
        elif request.method == "POST":
            given = await _posted_token(request)
        if given is not None:
            if not hmac.compare_digest(_digest(given), self._pass):
                return self._sign_in(here, True)
            response = RedirectResponse(here, 303)
            secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
            response.set_cookie(cookie, self._pass, httponly=True, samesite="lax", secure=secure)
            return response
        if hmac.compare_digest(request.cookies.get(cookie, "").encode(), self._pass.encode()):
            return None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_digest(bearer), self._pass):
            return None
        if request.method == "POST":
            return JSONResponse({"message": "This needs the token. Open the page again to give it."}, 401)
        return self._sign_in(here, False)


def _check_origin(request: Request) -> Response | None:
    if request.method in ("GET", "HEAD"):
        return None
    host = request.headers.get("host", "")
    own = request.headers.get("origin") in (f"http://{host}", f"https://{host}")
    if own and request.headers.get("sec-fetch-site", "same-origin") == "same-origin":
        return None
    return JSONResponse({"message": "Refused: the request's Origin is not this page. Nothing was changed."}, 403)


async def _posted_token(request: Request) -> str:
    try:
        form = parse_qs((await read_body(request, _MAX_SIGN_IN)).decode(errors="replace"))
    except Refused:
        return ""
    return form.get("token", [""])[0]


def _is_static(scope: Scope) -> bool:
    return bool(scope["path"].startswith("/static/"))


def _digest(text: str) -> str:
    return hashlib.sha256(b"threadline web\0" + text.encode(errors="replace")).hexdigest()
