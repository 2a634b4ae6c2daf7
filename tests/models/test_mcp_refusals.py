"""A real MCP server with sessions, behind a gateway that refuses what the test tells it to."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
import uvicorn
from mcp.server import MCPServer as Server
from mcp.types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import JSONResponse

from threadline.edges.mcp import MCPServer
from threadline.errors import SettingError, ToolError


class Gateway:
    def __init__(self):
        self.paid, self.sessions, self.forgotten, self.callers = [], set(), set(), set()
        self.refuses, self.to_old_session, self.restarts_at = {}, 400, None
        server = Server("bank", log_level="CRITICAL")
        server.tool(name="pay")(lambda: self.paid.append(1) or "Paid")
        server.tool(name="balance", annotations=ToolAnnotations(read_only_hint=True))(lambda: "100")
        self.app = server.streamable_http_app(json_response=True)

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            app = self.app if scope["type"] == "lifespan" else JSONResponse({}, 405)
            return await app(scope, receive, send)
        request = Request(scope, receive)
        body, session = await request.body(), request.headers.get("mcp-session-id")
        method, id = (json.loads(body).get(key) for key in ("method", "id"))
        self.sessions |= {session} - {None}
        if method == self.restarts_at:
            self.forgotten, self.restarts_at = set(self.sessions), None
        if method == "server/discover":  # which a server with sessions doesn't have
            return await refusal(400)(scope, receive, send)
        if session in self.forgotten:
            return await refusal(self.to_old_session, id=id)(scope, receive, send)
        if method == "tools/call":
            self.callers.add(session)
        unread = [{"type": "http.request", "body": body}]

        async def again():
            return unread.pop() if unread else await receive()

        return await self.refuses.get(method, self.app)(scope, again, send)


def refusal(status, code=-32000, id=None, **headers):
    return JSONResponse({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "Not now"}}, status, headers)


@asynccontextmanager
async def served(gateway):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(gateway, log_config=None, interface="asgi3"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield MCPServer(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        finally:
            server.should_exit = True
            await serving


@pytest.mark.parametrize("status", [400, 404])
async def test_a_restarted_server_gets_a_new_session_and_each_call_runs_once(status):
    gateway = Gateway()
    gateway.to_old_session = status
    async with served(gateway) as server, server.connect() as (pay, _):
        for gateway.restarts_at in ("tools/list", "tools/call"):
            assert await pay() == "Paid"
        gateway.restarts_at = "tools/list"
        assert await asyncio.gather(pay(), pay(), pay()) == ["Paid"] * 3
    assert (len(gateway.paid), len(gateway.sessions)) == (5, 4)


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_any_error_that_only_the_old_session_gets_means_a_restart(status):
    gateway = Gateway()
    gateway.to_old_session = status
    async with served(gateway) as server, server.connect() as (pay, _):
        gateway.restarts_at = "tools/list"
        assert await pay() == "Paid"
    assert gateway.paid == [1]


async def test_a_refused_retry_does_not_say_that_nothing_happened():
    gateway = Gateway()
    async with served(gateway) as server, server.connect() as (pay, _):
        gateway.refuses = {"tools/call": refusal(403)}
        with pytest.raises(ToolError, match="an earlier attempt may have taken effect"):
            await pay.function(**{pay.context_parameter: SimpleNamespace(idempotency_key="k", attempt=2)})


@pytest.mark.parametrize("method", ["tools/list", "tools/call"])
async def test_a_refusal_is_told_to_the_model_and_a_rate_limit_on_a_read_is_retried(method):
    gateway = Gateway()
    async with served(gateway) as server, server.connect() as (pay, balance):
        assert await balance() == "100"
        for status in (401, 403, 413, 429):
            gateway.refuses = {method: refusal(status, -32603 if status == 403 else 1, **{"retry-after": "7"})}
            with pytest.raises(ToolError, match=f"was not made.*HTTP {status}: Not now"):
                await pay()
        with pytest.raises(Exception, match="HTTP 429") as raised:
            await balance()
        assert not isinstance(raised.value, ToolError) and raised.value.next_retry_delay == timedelta(seconds=7)
        gateway.refuses = {}
        assert await pay() == "Paid"
    assert (len(gateway.paid), len(gateway.callers)) == (1, 1)


async def test_a_call_that_may_have_run_is_neither_a_refusal_nor_sent_again():
    gateway = Gateway()
    async with served(gateway) as server, server.connect() as (pay, _):
        for answer in (refusal(500), refusal(502), refusal(504), refusal(408), refusal(400, -32603)):
            gateway.refuses = {"tools/call": answer}
            with pytest.raises(Exception, match="Not now") as raised:
                await pay()
            assert not isinstance(raised.value, ToolError)
        gateway.refuses = {"tools/call": refusal(400, -32602)}
        with pytest.raises(ToolError, match="HTTP 400"):
            await pay()
    assert len(gateway.sessions) == 1


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
async def test_a_refusal_at_the_start_names_its_status(method):
    gateway = Gateway()
    gateway.refuses = {method: refusal(401)}
    async with served(gateway) as server:
        with pytest.raises(SettingError, match="HTTP 401"):
            async with server.connect():
                pass
