"""Talking to an OpenID provider, and checking what it has signed. This needs the `oidc` extra."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from starlette.exceptions import HTTPException

from threadline.journal.values import brief
from threadline.web.sign_in.claims import Claims, is_complete
from threadline.web.sign_in.settings import Oidc, is_protected

log = logging.getLogger("threadline")

# Seconds
KEYS_FRESH = 300.0  # so that a key which the provider withdraws stops counting
KEYS_USABLE = 3600.0  # through an outage
BETWEEN_FETCHES = 1.0  # however many tokens name a key that we lack
_RETRY = 30.0
_TIMEOUT = 10.0
_CLOCK_SKEW = 60

# None with a shared secret, for which a public key could be passed off.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]
_AWAY = "The sign-in provider can't be reached or used just now, and the server's log says why. Try again shortly."


class _Registry(jws.JWSRegistry):
    max_header_length = 16_384  # some providers put a certificate there


_REGISTRY = _Registry(algorithms=_ALGORITHMS, strict_check_header=False)


@dataclass(frozen=True)
class _Published:
    metadata: dict[str, Any]
    keys: KeySet
    at: float


class Provider:
    """It is first asked when somebody needs it, so the server starts without it."""

    def __init__(self, oidc: Oidc) -> None:
        self._oidc = oidc
        self._tls = httpx2.create_ssl_context()  # once, since loading the certificates blocks
        self._known: _Published | None = None
        self._lock = asyncio.Lock()
        self._tried_at, self._failed = -math.inf, False

    async def sign_in_url(self, redirect_uri: str, state: str, nonce: str, verifier: str, afresh: bool) -> str:
        """afresh: the provider is to ask who it is, even if it remembers."""
        metadata = (await self._published()).metadata
        more = {"prompt": "login"} if afresh else {}
        async with self._client(metadata, redirect_uri) as client:
            endpoint = metadata["authorization_endpoint"]
            return client.create_authorization_url(endpoint, state, verifier, nonce=nonce, **more)[0]

    async def redeem(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Claims:
        """The claims of the person who has come back with this code."""
        metadata = (await self._published()).metadata
        async with self._client(metadata, redirect_uri) as client:
            with self._reaching():
                try:
                    given = await client.fetch_token(
                        metadata["token_endpoint"], grant_type="authorization_code", code=code, code_verifier=verifier
                    )
                except AuthlibBaseError as error:
                    if error.error != "invalid_grant":  # such as a wrong client secret, which is no fault of theirs
                        raise
                    raise HTTPException(401, "That sign-in was used already, or took too long.") from None
            with _checking():
                token = await self._verified(str(given.get("id_token")), self._oidc.client_id)
                expected = {"nonce": nonce, "client_id": self._oidc.client_id, "access_token": given["access_token"]}
                CodeIDToken(token.claims, token.header, params=expected).validate(leeway=_CLOCK_SKEW)
            if is_complete(token.claims, self._oidc) or "userinfo_endpoint" not in metadata:
                return token.claims
            with self._reaching():
                more = (await client.get(metadata["userinfo_endpoint"])).raise_for_status().json()
                if more["sub"] != token.claims["sub"]:
                    raise ValueError("its UserInfo is about someone else than its ID token")
        if more.get("email") != token.claims.get("email"):  # that one address is verified says nothing of another
            (token.claims if "email" in more else more).pop("email_verified", None)
        return {**token.claims, **more}

    async def bearer(self, text: str, audience: str) -> Claims:
        with _checking():
            return (await self._verified(text, audience)).claims

    async def _verified(self, text: str, audience: str) -> jwt.Token:
        arrived = time.monotonic()
        header = jws.extract_compact(text.encode(), registry=_REGISTRY).headers()
        _REGISTRY.get_alg(header["alg"])  # what can't be a token is refused without the provider
        try:
            token = jwt.decode(text, (await self._published()).keys, registry=_REGISTRY)
        except (InvalidKeyIdError, BadSignatureError) as error:
            if isinstance(error, BadSignatureError) and "kid" in header:
                raise
            token = jwt.decode(text, (await self._fetched(arrived)).keys, registry=_REGISTRY)  # the keys may be new
        jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW,
            iss={"essential": True, "value": self._oidc.issuer},
            aud={"essential": True, "value": audience},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(token.claims)
        if float(token.claims["exp"]) <= time.time():  # the leeway is for a token that seems too new
            raise ExpiredTokenError("exp")
        return token

    async def _published(self) -> _Published:
        now, known = time.monotonic(), self._known
        if known is None or now - known.at >= KEYS_USABLE:
            return await self._fetched(now)
        if now - known.at >= KEYS_FRESH and not (self._failed and now - self._tried_at < _RETRY):
            with suppress(HTTPException):
                return await self._fetched(now)
        return known

    async def _fetched(self, since: float) -> _Published:
        """Requests that wait together share one fetch, and its failure."""
        async with self._lock:
            if self._tried_at < since:
                await asyncio.sleep(max(self._tried_at + BETWEEN_FETCHES - time.monotonic(), 0))
                try:
                    self._known, self._failed = await self._fetch(), False
                except HTTPException:
                    self._failed = True
                self._tried_at = time.monotonic()
            if self._failed or self._known is None:
                raise HTTPException(503, _AWAY)
            return self._known

    async def _fetch(self) -> _Published:
        issuer = self._oidc.issuer
        with self._reaching():
            async with httpx2.AsyncClient(timeout=_TIMEOUT, verify=self._tls) as http:
                found = await http.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
                metadata = found.raise_for_status().json()
                if metadata["issuer"] != issuer:
                    raise ValueError(f"it calls itself {metadata['issuer']!r}. Set THREADLINE_OIDC_ISSUER to just that")
                urls = [metadata[name] for name in ("jwks_uri", "authorization_endpoint", "token_endpoint")]
                if not all(map(is_protected, [*urls, metadata.get("userinfo_endpoint", issuer)])):
                    raise ValueError("one of its endpoints is not an https: URL")
                keys = (await http.get(metadata["jwks_uri"])).raise_for_status().json()
            return _Published(metadata, KeySet.import_key_set(keys), time.monotonic())

    def _client(self, metadata: dict[str, Any], redirect_uri: str) -> AsyncOAuth2Client:
        oidc, basic = self._oidc, "client_secret_basic"
        method = basic if basic in metadata.get("token_endpoint_auth_methods_supported", [basic]) else None
        return AsyncOAuth2Client(
            oidc.client_id,
            oidc.client_secret,
            (method or "client_secret_post") if oidc.client_secret else "none",
            scope=oidc.scope,
            redirect_uri=redirect_uri,
            code_challenge_method="S256",
            leeway=0,  # or a token that lasts a minute would count as expired before UserInfo is asked
            timeout=_TIMEOUT,
            verify=self._tls,
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, AuthlibBaseError, JoseError, ValueError, KeyError, TypeError) as error:
            log.warning("The sign-in provider at %s failed: %s: %s", self._oidc.issuer, type(error).__name__, error)
            raise HTTPException(503, _AWAY) from None


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except ExpiredTokenError:
        raise HTTPException(401, "The token has expired. Get a new one.") from None
    except JoseError as error:
        raise HTTPException(401, f"The token is refused: {brief(error.description or error.error, 200)}.") from None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise HTTPException(401, "The token is refused: it is not a signed JWT.") from None
