"""Signed cookies that expire. Any server with the same settings takes them."""

import hashlib
import json
import time
from dataclasses import asdict
from typing import Any

from itsdangerous import BadData, URLSafeSerializer
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from threadline.web.paths import mounted_at
from threadline.web.sign_in.settings import Oidc

_MAX_BYTES = 4000  # a browser drops a larger one, and says nothing


class Cookies:
    def __init__(self, token: str | None, oidc: Oidc | None) -> None:
        # With every setting in the key, no cookie outlives the rules that it was given under.
        settings = json.dumps(["threadline cookie", token, oidc and asdict(oidc)], sort_keys=True, default=sorted)
        self._key = hashlib.sha256(settings.encode()).digest()
        self._name = f"threadline-{hashlib.sha256(self._key).hexdigest()[:8]}"  # ports share their cookies
        self._always_secure = bool(oidc and (oidc.redirect_uri or "").startswith("https:"))

    def read(self, request: Request, kind: str) -> dict[str, Any] | None:
        """None if it is missing, altered or expired."""
        try:
            content: dict[str, Any] = self._signer(kind).loads(request.cookies.get(f"{self._name}-{kind}", ""))
        except BadData:
            return None
        return content if content["expires_at"] > time.time() else None

    def write(self, request: Request, response: Response, kind: str, seconds: float, /, **content: Any) -> None:
        """With 0 seconds, the browser forgets it."""
        value = self._signer(kind).dumps(content | {"expires_at": time.time() + seconds})
        if len(value) > _MAX_BYTES:
            raise HTTPException(403, "Your roles don't fit in a cookie. Have the provider send only those used here.")
        response.set_cookie(
            f"{self._name}-{kind}",
            value,
            max_age=int(seconds) + bool(seconds),
            path=mounted_at.get() or "/",
            httponly=True,
            samesite="lax",
            secure=self._always_secure or is_https(request),
        )

    def _signer(self, kind: str) -> URLSafeSerializer:
        return URLSafeSerializer(self._key, salt=kind, signer_kwargs={"digest_method": hashlib.sha256})


def is_https(request: Request) -> bool:
    """As the browser sees it. Whoever lies about this spoils only their own sign-in."""
    said = request.scope["scheme"], request.headers.get("x-forwarded-proto", ""), request.headers.get("origin", "")
    return any(text.startswith("https") for text in said)
