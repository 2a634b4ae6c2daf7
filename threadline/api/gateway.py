"""A client's way to its sessions' workflows. `threadline.testing.local` has one that needs no server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

from threadline.edges.steps import messages as m
from threadline.edges.store import Head
from threadline.edges.store.cipher import Cipher
from threadline.edges.temporal.connection import connect_temporal, reaching, signal_with_start
from threadline.errors import ServerUnavailable

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal, WorkflowExecutionDescription

    from threadline.edges.temporal.lost_signals import Given

_AT_ONCE = 8

_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class Gateway(Protocol):
    async def namespace(self) -> str: ...

    async def signal(self, session: str, head: Head, name: str, text: str, start: m.Start) -> None:
        """Deliver it, and start a run if the session has none."""

    async def describe(self, session: str) -> "WorkflowExecutionDescription | None":
        """The session's latest run, if Temporal has one."""

    async def given_to(self, session: str) -> "Given":
        """The signals that the session's latest run has."""

    async def reach(self, purpose: str) -> "Temporal":
        """The SDK's client, for all else. `purpose` is for a refusal to name."""

    def reached(self) -> "Temporal":
        """The same, if it is connected already."""


class TemporalGateway:
    """It connects only when it first has to."""

    def __init__(self, address: str | None, temporal: "Temporal | None", cipher: Cipher) -> None:
        self._address, self._temporal = address, temporal
        if temporal is not None:
            from threadline.edges.temporal.codec import client_with

            self._temporal = client_with(temporal, cipher)

    async def namespace(self) -> str:
        return (await self.reach()).namespace

    async def signal(self, session: str, head: Head, name: str, text: str, start: m.Start) -> None:
        async with self._slot() as temporal:
            await signal_with_start(temporal, session, head.program, head.task_queue, name, text, start)

    async def describe(self, session: str) -> "WorkflowExecutionDescription | None":
        from threadline.edges.temporal import history

        async with self._slot() as temporal:
            return await history.describe(temporal, session)

    async def given_to(self, session: str) -> "Given":
        from threadline.edges.temporal import lost_signals

        async with self._slot() as temporal:
            return await lost_signals.given_to(temporal, session)

    async def reach(self, purpose: str = "") -> "Temporal":
        if self._temporal is None:
            self._temporal = await connect_temporal(self._address)
        return self._temporal

    def reached(self) -> "Temporal":
        if self._temporal is None:
            raise ServerUnavailable("This client hasn't reached a Temporal server. Start one: threadline server")
        return self._temporal

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator["Temporal"]:
        """Hundreds of calls at once would queue in the server until they, and workers' heartbeats, time out."""
        temporal = await self.reach()
        async with _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)):
            with reaching(temporal.service_client.config.target_host):
                yield temporal
