"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from threadline.api.client import Client


@asynccontextmanager
async def make_app(client: Client, token: str | None, temporal_ui: str | None) -> AsyncIterator[ASGIApp]:
    yield Starlette(routes=[Route("/", lambda request: PlainTextResponse("threadline"))])
