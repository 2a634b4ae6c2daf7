"""Calling the API as a program does."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx2
import uvicorn

from tests.support import until
from threadline.web import serving


def caller(url, **headers):
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=90, trust_env=False)


@asynccontextmanager
async def api_of(client, token=None):
    async with serving("127.0.0.1", 0, client=client, token=token) as url, caller(f"{url}/api/v1") as http:
        yield http


@asynccontextmanager
async def hosting(app):
    """A user's own application, on a server of their own. Yields its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        running = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


def failure(response):
    """Its status and code, once it is known to have the shape of every error."""
    assert response.headers["Content-Type"] == "application/json" and list(response.json()) == ["code", "message"]
    return response.status_code, response.json()["code"]


async def events(response):
    """The data of each server-sent event."""
    id = None
    async for line in response.aiter_lines():
        if line.startswith("id: "):
            id = line.removeprefix("id: ")
        elif line.startswith("data: "):
            event = json.loads(line.removeprefix("data: "))
            assert "code" in event or event["cursor"] == id
            yield event


async def pages(http, path):
    found, url = [], http.base_url.join(path.lstrip("/"))
    while url:
        response = (await http.get(url)).raise_for_status()
        found.append(response.json())
        url = "next" in response.links and response.url.join(response.links["next"]["url"])
    return found
