"""The client. Reading needs only the store; acting needs the Temporal server too."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, get_args

from threadline.api.session import Session
from threadline.edges import settings
from threadline.edges.memory import StoredMemory
from threadline.edges.store import open_store
from threadline.edges.store.states import States
from threadline.edges.temporal.connection import connect_temporal
from threadline.errors import NotFound, Refused, ServerUnavailable
from threadline.journal.records import Definition, Status
from threadline.logic.programs.program import Program
from threadline.logic.views import SessionAsk, SessionView

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal


class Client:
    """Made by `connect`. One made directly reaches the server only when it first has to."""

    def __init__(
        self,
        address: str | None = None,
        store: str | None = None,
        task_queue: str | None = None,
        *,
        temporal: "Temporal | None" = None,
        worker_timeout: float | None = 60.0,
    ) -> None:
        self.store = open_store(store)
        self.states = States(self.store, size=64)
        self.memory = StoredMemory(self.store)
        self.task_queue = task_queue or settings.task_queue()
        self.worker_timeout = worker_timeout
        self._address, self._temporal = address, temporal

    @property
    def temporal(self) -> "Temporal":
        """The SDK's client, to make a `Worker` with."""
        if self._temporal is None:
            raise ServerUnavailable("This client hasn't reached a Temporal server. Start one: threadline server")
        return self._temporal

    async def reach(self) -> "Temporal":
        """The SDK's client, connected now if it wasn't yet."""
        if self._temporal is None:
            self._temporal = await connect_temporal(self._address)
        return self._temporal

    def close(self) -> None:
        self.store.close()

    def session(self, id: str, program: Program | str | None = None) -> Session:
        """A handle on a session. `program` is needed only to start one."""
        return Session(self, id, program)

    async def sessions(
        self,
        *,
        status: str | None = None,
        program: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[SessionView]:
        """A page of sessions, newest first, without their state. `after` is the last id of the page before."""
        if status is not None and status not in get_args(Status):
            raise Refused(f'There is no status "{status}". Use one of: {", ".join(get_args(Status))}.')
        if limit < 1:
            raise Refused("The limit must be at least 1.")
        return await asyncio.to_thread(
            self.store.catalog.page, status=status, program=program, search=search, after=after, limit=limit
        )

    async def approvals(self) -> list[SessionAsk]:
        """Every open ask, oldest first."""
        return await asyncio.to_thread(self.store.catalog.asks)

    async def definition(self, program: str) -> Definition:
        """A program, as a worker last offered it."""
        found = await asyncio.to_thread(self.store.programs.definition, self.task_queue, program)
        if found is None:
            known = ", ".join(await asyncio.to_thread(self.store.programs.served, self.task_queue)) or "none yet"
            raise NotFound(
                f'No worker on task queue "{self.task_queue}" has offered a program named "{program}". '
                f"Known programs: {known}. Check the name, or start its worker: threadline worker APP"
            )
        return found


async def connect(
    address: str | None = None,
    store: str | None = None,
    task_queue: str | None = None,
    *,
    temporal: "Temporal | None" = None,
    worker_timeout: float | None = 60.0,
) -> Client:
    """A client for the server and the store that the environment names. With no server, it can still read.

    temporal: a client of your own, in place of `address`.
    worker_timeout: how many seconds a call waits with no worker up before it raises NoWorker. None waits on.
    """
    client = Client(address, store, task_queue, temporal=temporal, worker_timeout=worker_timeout)
    with suppress(ServerUnavailable):
        await client.reach()
    return client
