"""Where a request is within the application, which may be mounted under a prefix."""

from contextvars import ContextVar
from urllib.parse import quote, unquote, unquote_to_bytes

from starlette.types import ASGIApp, Receive, Scope, Send

API = "/api/v1"
READING = ("GET", "HEAD")

mounted_at = ContextVar("mounted_at", default="")  # the prefix of this request's links


def prefix(scope: Scope) -> str:
    return str(scope.get("root_path", "")).rstrip("/")


def own_path(scope: Scope) -> str:
    """The path without the prefix."""
    path: str = scope["path"]
    return path.removeprefix(prefix(scope)) if path.startswith(f"{prefix(scope)}/") else path


def is_api(scope: Scope) -> bool:
    return f"{own_path(scope)}/".startswith(f"{API}/")


def is_static(scope: Scope) -> bool:
    return own_path(scope).startswith("/static/")


class WholeSegments:
    """ASGI decodes a path before it is routed, so "a%2Fb" would be two segments. The API's stay encoded."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and is_api(scope):
            own = own_path(scope)
            before = scope["path"].removesuffix(own)
            raw = (scope.get("raw_path") or b"").split(b"/")[before.count("/") + 1 :]
            path = "".join(f"/{quote(unquote_to_bytes(segment), safe='')}" for segment in raw)
            # The two differ if the application around this one has rewritten the path.
            scope = {**scope, "path": before + (path if unquote(path) == own else quote(own))}
        await self._app(scope, receive, send)
