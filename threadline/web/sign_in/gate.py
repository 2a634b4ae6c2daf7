"""Signing in and out, and telling who a request comes from. A refusal is an HTTPException."""

import asyncio
import hmac
import logging
import re
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, quote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from threadline.api.pending import asks_with_pending
from threadline.edges.store import sign_ins
from threadline.errors import Refused, SettingError, StoreError, explain, missing_extra
from threadline.journal.values import brief
from threadline.logic.engine.votes import person
from threadline.web.api.errors import error_response
from threadline.web.api.limits import read_body
from threadline.web.paths import READING, is_api, mounted_at, own_path
from threadline.web.sign_in.claims import visitor_from
from threadline.web.sign_in.cookies import Cookies, is_https
from threadline.web.sign_in.settings import CALLBACK, Oidc
from threadline.web.site import Site
from threadline.web.text import link
from threadline.web.visitor import Admission, Visitor

if TYPE_CHECKING:
    from threadline.web.sign_in.provider import Provider

log = logging.getLogger("threadline")

SIGN_IN, SIGN_OUT = "/auth/sign-in", "/auth/sign-out"

# Seconds
SIGN_OUT_CHECK = 5.0  # how often an open stream asks whether its cookie is signed out
_TOKEN_COOKIE = 30 * 24 * 3600
_AT_PROVIDER = 900

_SIGNED_OUT_HERE = (
    "This browser is signed out. The store can't be used just now, so a copy of its cookie would work until it expires."
)
_MAX_FORM = 4096  # bytes
_OWN_PAGE = re.compile(r"(?!/auth/)(/|(/[\w-]+)+)(\?[!-~]{0,2000})?", re.ASCII)


class Gate:
    def __init__(self, site: Site, token: str | None, oidc: Oidc | None) -> None:
        self._site, self._token, self._oidc = site, token, oidc
        self._cookies = Cookies(token, oidc)
        self._provider = _provider(oidc) if oidc else None

    async def answer(self, request: Request) -> Response | None:
        """To a request that signs in or out."""
        path, method = own_path(request.scope), request.method
        if (method, path) == ("POST", SIGN_OUT):
            return await self._sign_out(request)
        if self._provider and self._oidc and method == "GET" and path in (SIGN_IN, CALLBACK):
            return await (self._leave if path == SIGN_IN else self._come_back)(request, self._provider, self._oidc)
        if not self._token or is_api(request.scope) or path.startswith("/act/"):
            return None
        given = await _posted_token(request) if method == "POST" else request.query_params.get("token")
        if given is None:
            return None
        if not self._is_token(given):
            return self._form(request, 401, "That is not the token.")
        response = RedirectResponse(link("/") if path.startswith("/auth/") else _without_token(request), 303)
        # The browser has one cookie at a time, since a sign-out can end only the one that it has.
        cookie = self._cookies.read(request, "in")
        if cookie is None or "visitor" in cookie or await self._is_signed_out(cookie):
            await self._end_cookie(request)
            self._cookies.write(request, response, "in", _TOKEN_COOKIE, id=secrets.token_hex(16))
        return response

    async def admission(self, request: Request) -> Admission:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if self._is_token(bearer):
            return Admission(Visitor())
        if bearer and self._provider and self._oidc and self._oidc.audience:
            claims = await self._provider.bearer(bearer, self._oidc.audience)
            visitor = await self._named(request, visitor_from(claims, self._oidc), claims["sub"])
            return Admission(visitor, partial(self._lapse, claims["exp"], None))
        # A browser adds the cookie for any site, so it changes nothing without an Origin, which has been checked.
        cookie = self._cookies.read(request, "in") if request.method in READING or "origin" in request.headers else None
        if cookie is None or await self._is_signed_out(cookie):
            raise HTTPException(401, self._needed(request))
        visitor = await self._named(request, Visitor(**cookie.get("visitor", {})), cookie.get("subject"))
        return Admission(visitor, partial(self._lapse, cookie["expires_at"], cookie))

    def refusal(self, request: Request, status: int, message: str) -> Response:
        """As JSON for a program or a script, and else as the page that signs in."""
        path = own_path(request.scope)
        if is_api(request.scope) or (request.method not in READING and path != SIGN_OUT):
            return error_response(status, message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        return self._form(request, status, None if status == 401 and path != CALLBACK else message)

    def _needed(self, request: Request) -> str:
        if not is_api(request.scope):
            return "You are signed out. Open the page again to sign in."
        if self._oidc and self._oidc.audience:
            return "This needs an access token from the sign-in provider, as `Authorization: Bearer TOKEN`."
        if self._token:
            return "This needs the token, as `Authorization: Bearer TOKEN`."
        return "This server takes no bearer token, since neither THREADLINE_OIDC_AUDIENCE nor a token is set."

    def _form(self, request: Request, status: int, problem: str | None, page: str | None = None) -> Response:
        here = quote(own_path(request.scope)) + _query(request).rstrip("?")
        # Whoever was turned away needs the chance to come as someone else.
        provider = self._oidc and link(SIGN_IN, next=page or _own_page(here), afresh="1" if status == 403 else None)
        action = self._token and (link("/") if here.startswith("/auth/") else _query(request))
        return self._site.bare_page("sign_in", status, action=action, provider=provider, problem=problem)

    def _is_token(self, given: str) -> bool:
        ours, theirs = (text.encode(errors="replace") for text in (self._token or "", given.strip()))
        return bool(ours) and hmac.compare_digest(theirs, ours)

    async def _leave(self, request: Request, provider: "Provider", oidc: Oidc) -> Response:
        """For the provider. Each try has a cookie of its own, so that two tabs can sign in at once."""
        own = f"{'https' if is_https(request) else 'http'}://{request.headers.get('host', '')[:300]}{mounted_at.get()}"
        state, flow = secrets.token_hex(16), {"nonce": secrets.token_hex(16), "verifier": secrets.token_hex(32)}
        flow["redirect_uri"] = oidc.redirect_uri or own + CALLBACK
        afresh = "afresh" in request.query_params or self._cookies.read(request, "out") is not None
        page = _own_page(request.query_params.get("next", ""))
        try:
            response = RedirectResponse(await provider.sign_in_url(state=state, afresh=afresh, **flow), 303)
        except HTTPException as error:
            return self._form(request, error.status_code, error.detail, page)
        self._cookies.write(request, response, f"try-{state}", _AT_PROVIDER, flow=flow, page=page)
        return response

    async def _come_back(self, request: Request, provider: "Provider", oidc: Oidc) -> Response:
        query = request.query_params
        kind = f"try-{query.get('state', '')}"
        if (begun := self._cookies.read(request, kind)) is None or query.get("iss", oidc.issuer) != oidc.issuer:
            raise HTTPException(401, "That sign-in did not begin in this browser at this address, or took too long.")
        response: Response = RedirectResponse(mounted_at.get() + begun["page"], 303)
        try:
            if not query.get("code"):
                cause = brief(query.get("error_description") or query.get("error") or "it gave no code", 200)
                raise HTTPException(401, f"The provider did not sign you in: {cause}")
            claims = await provider.redeem(query["code"], **begun["flow"])
            who = {"visitor": asdict(visitor_from(claims, oidc)), "subject": claims["sub"]}
            await self._end_cookie(request)
            self._cookies.write(request, response, "in", oidc.hours * 3600, id=secrets.token_hex(16), **who)
            self._cookies.write(request, response, "out", 0)
        except HTTPException as error:
            response = self._form(request, error.status_code, error.detail, begun["page"])
        self._cookies.write(request, response, kind, 0)
        return response

    async def _sign_out(self, request: Request) -> Response:
        response: Response = RedirectResponse(link("/"), 303)
        try:
            await self._end_cookie(request)
        except StoreError as error:  # whoever has pressed the button may walk away from this browser
            log.warning("A sign-out could not be recorded: %s", explain(error))
            response = self._form(request, 503, _SIGNED_OUT_HERE)
        if self._cookies.read(request, "in"):
            self._cookies.write(request, response, "in", 0)
        if self._oidc:  # the provider still knows them, and would let the next person at this browser straight in
            self._cookies.write(request, response, "out", _TOKEN_COOKIE)
        return response

    async def _end_cookie(self, request: Request) -> None:
        """For every server, and every copy of it."""
        if cookie := self._cookies.read(request, "in"):
            await asyncio.to_thread(sign_ins.sign_out, self._site.store, cookie["id"], cookie["expires_at"])

    async def _is_signed_out(self, cookie: dict[str, Any]) -> bool:
        return await asyncio.to_thread(sign_ins.is_signed_out, self._site.store, cookie["id"], cookie["expires_at"])

    async def _lapse(self, expires_at: float, cookie: dict[str, Any] | None) -> None:
        while (left := expires_at - time.time()) > 0:
            await asyncio.sleep(min(left, SIGN_OUT_CHECK))
            with suppress(StoreError):  # the stream has nothing to tell meanwhile
                if cookie and await self._is_signed_out(cookie):
                    return

    async def _named(self, request: Request, visitor: Visitor, subject: str | None) -> Visitor:
        if request.method in READING or not (self._oidc and visitor.name and visitor.may_decide):
            return visitor
        who = f"{self._oidc.issuer} {subject}"
        name = await asyncio.to_thread(sign_ins.steady_name, self._site.store, who, visitor.name, self._is_counted)
        return replace(visitor, name=name)

    def _is_counted(self, name: str) -> bool:
        asks = asks_with_pending(self._site.client, [ask for ask in self._site.store.catalog.asks() if ask.count > 1])
        counted = [made.by for ask in asks for made in ask.approvals] + [
            sent.by for ask in asks for sent in ask.pending
        ]
        return person(name) in map(person, counted)


def _provider(oidc: Oidc) -> "Provider":
    if not (find_spec("authlib") and find_spec("joserfc")):
        raise SettingError(missing_extra("Sign-in with OpenID Connect", "oidc"))
    from threadline.web.sign_in.provider import Provider

    return Provider(oidc)


def _own_page(wanted: str) -> str:
    """Where to go after signing in. It can't name another site, or climb out of the prefix."""
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"


def _query(request: Request) -> str:
    return "?" + urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])


def _without_token(request: Request) -> str:
    """The same page. Python's clients take a bare "?" to mean the query that they had, and would go round for ever."""
    query = _query(request)
    return query if query != "?" else "./" + quote(request.scope["path"].rpartition("/")[2])


async def _posted_token(request: Request) -> str:
    try:
        form = parse_qs((await read_body(request, _MAX_FORM)).decode(errors="replace"))
    except Refused:
        return ""
    return form.get("token", [""])[0]
