"""Every error of the API, in one shape."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadline.edges.store import Store
from threadline.errors import (
    NotFound,
    NoWorker,
    Refused,
    ServerUnavailable,
    StoreUnavailable,
    ThreadlineError,
    explain,
)
from threadline.journal.values import brief, clean
from threadline.web.site import site_of

log = logging.getLogger("threadline")

NO_ROUTE = "There is no such route. openapi.json lists them. Percent-encode an id that has a slash."

_KINDS = ((NotFound, 404), (Refused, 409), ((ServerUnavailable, NoWorker, StoreUnavailable), 503))
_STATUSES = {
    400: ("malformed", "The body is not JSON."),
    401: ("unauthorized", "The token is missing, wrong or expired."),
    403: ("forbidden", "The person may not do this, or the request is from another site's page or the wrong machine."),
    404: ("not_found", "There is no such session, program, ask, checkpoint or route."),
    405: ("method_not_allowed", "The route takes another method, which `Allow` names."),
    409: ("refused", "The session or its worker refused the request, and nothing was changed."),
    413: ("too_large", "The body is past the limit."),
    415: ("unsupported_media_type", "The body must be sent as `Content-Type: application/json`."),
    422: ("invalid", "A parameter or the body doesn't fit the route."),
    500: ("internal", "The server failed, and its log says why."),
    503: ("unavailable", "The store, the Temporal server or the sign-in provider can't be reached."),
}


class Problem(BaseModel):
    code: str = Field(description="One for each status.", examples=[code for code, _ in _STATUSES.values()])
    message: str = Field(description="The cause and the way out, for a person.")


def problem(status: int, message: str) -> Problem:
    return Problem(code=_STATUSES.get(status, _STATUSES[500])[0], message=clean(message))


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse(problem(status, message).model_dump(), status, headers)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    # With `model`, FastAPI would give an error the route's own media type, which for a stream it doesn't have.
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _STATUSES[status][1], "content": content} for status in statuses}


def status_of(error: ThreadlineError) -> int:
    return next((status for kind, status in _KINDS if isinstance(error, kind)), 500)


def told(store: Store, error: Exception) -> str:
    """An error's text for a caller, who sees this much of the store."""
    if isinstance(error, Refused):
        return explain(error).replace(f" in {store.db.name}.", ".")
    if not store.scope:
        return explain(error)
    log.warning("A request failed: %s", explain(error))  # it names hosts and files, which are no tenant's business
    return "The service can't do this just now. The server's log says why."


async def handle(request: Request, error: Exception) -> Response:
    """A route raises one of threadline's errors, or an HTTPException with a message of its own."""
    if isinstance(error, ThreadlineError):
        return error_response(status_of(error), told(site_of(request).store, error))
    if isinstance(error, RequestValidationError):
        return _invalid(error)
    if not isinstance(error, HTTPException):
        return error_response(500, _STATUSES[500][1])
    stock = {
        "Not Found": NO_ROUTE,
        "Method Not Allowed": _STATUSES[405][1],
        "There was an error parsing the body": "The body is not JSON in UTF-8, or is nested too deeply.",
    }
    return error_response(error.status_code, stock.get(error.detail, error.detail), error.headers)


def _invalid(error: RequestValidationError) -> Response:
    found = error.errors()
    if (first := found[0])["type"] == "json_invalid":
        return error_response(400, f"The body is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}.")
    told = (
        f"{brief('.'.join(map(str, each['loc'])))}: {each['msg'].removeprefix('Value error, ')}" for each in found[:10]
    )
    return error_response(422, "; ".join(told))
