"""Where a request is within the application, which may be mounted under a prefix."""

from starlette.types import Scope

API = "/api/v1"


def prefix(scope: Scope) -> str:
    return str(scope.get("root_path", "")).rstrip("/")


def own_path(scope: Scope) -> str:
    """The path without the prefix."""
    path: str = scope["path"]
    return path.removeprefix(prefix(scope)) if path.startswith(f"{prefix(scope)}/") else path


def is_api(scope: Scope) -> bool:
    return own_path(scope).startswith(f"{API}/")


def is_static(scope: Scope) -> bool:
    return own_path(scope).startswith("/static/")
