"""The FastAPI application, which is mounted at /api/v1."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from threadline.api.client import Client
from threadline.errors import ThreadlineError
from threadline.web.api import errors
from threadline.web.api.limits import BodyLimits


def make_api(client: Client) -> FastAPI:
    api = FastAPI(
        title="threadline",
        version="1",
        docs_url=None,  # these two load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        responses=errors.documented(401, 403, 404, 422, 503),
        exception_handlers=dict.fromkeys(
            (ThreadlineError, RequestValidationError, HTTPException, Exception), errors.handle
        ),
        generate_unique_id_function=lambda route: route.name,
        telemetry={"auto_configure": False},  # the OTEL_ variables are set for the sessions' traces
    )
    api.state.client = client
    api.add_middleware(BodyLimits)
    # Routers go here: api.include_router(module.router)
    return api
