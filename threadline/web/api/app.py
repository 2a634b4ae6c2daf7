"""The FastAPI application, which is mounted at /api/v1."""

from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from threadline.errors import ThreadlineError
from threadline.logic.streaming import StreamEvent
from threadline.web.ag_ui import route as ag_ui
from threadline.web.api import acting, errors, reading
from threadline.web.api.dependencies import check_query
from threadline.web.api.limits import BodyLimits
from threadline.web.api.stopping import Stopping
from threadline.web.site import Site

# For the document alone: `Guard` checks the token, before any route.
_TOKEN = HTTPBearer(
    scheme_name="token",
    description="THREADLINE_WEB_TOKEN, or an access token from the sign-in provider.",
    auto_error=False,
)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """With the models that routes name only by reference."""
        document = super().openapi()
        _, named = models_json_schema(
            [(errors.Problem, "serialization"), (StreamEvent, "serialization")],
            ref_template="#/components/schemas/{model}",
        )
        document["components"]["schemas"] = named["$defs"] | document["components"]["schemas"]
        return document


def make_api(site: Site, stopping: Stopping) -> FastAPI:
    api = _Api(
        title="threadline",
        version="1",
        docs_url=None,  # these two load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(_TOKEN)],
        responses=errors.documented(401, 403, 404, 422, 500, 503),
        exception_handlers=dict.fromkeys(
            (ThreadlineError, RequestValidationError, HTTPException, Exception), errors.handle
        ),
        generate_unique_id_function=lambda route: route.name,
        telemetry={"auto_configure": False},  # the OTEL_ variables are set for the sessions' traces
    )
    api.state.site, api.state.stopping = site, stopping
    api.add_middleware(BodyLimits)
    for router in (reading.router, acting.router, ag_ui.router):
        api.include_router(router, dependencies=[Depends(check_query)])
    return api
