"""MCP servers that the application hasn't connected are connected for as long as any turn is running."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from agents.mcp import MCPServer


class _Connection:
    """In a task of its own, since a server must be closed in the task that opened it, and sessions share it."""

    def __init__(self, server: MCPServer) -> None:
        self.users = 0
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.unwanted = asyncio.Event()
        self.task = asyncio.create_task(self._hold(server))

    async def _hold(self, server: MCPServer) -> None:
        try:
            await server.connect()  # type: ignore[no-untyped-call]
            self.opened.set_result(None)
            await self.unwanted.wait()
        except Exception as error:
            self.opened.set_exception(error)
        finally:
            self.opened.cancel()
            self.unwanted.set()
            try:
                await server.cleanup()  # type: ignore[no-untyped-call]
            finally:
                del _connections[id(server)]


_connections: dict[int, _Connection] = {}


@asynccontextmanager
async def connected(servers: Iterable[MCPServer]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for server in servers:
            await stack.enter_async_context(_using(server))
        yield


@asynccontextmanager
async def _using(server: MCPServer) -> AsyncIterator[None]:
    if (connection := _connections.get(id(server))) and connection.task.get_loop() is not asyncio.get_running_loop():
        yield  # a run in a tool's thread, for which that tool holds it
        return
    while (connection := _connections.get(id(server))) and connection.unwanted.is_set():
        await asyncio.wait([connection.task])
    if connection is None and getattr(server, "session", True) is not None:
        yield
        return
    connection = _connections[id(server)] = connection or _Connection(server)
    connection.users += 1
    try:
        await asyncio.shield(connection.opened)
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.unwanted.set()
            await asyncio.wait([connection.task])
