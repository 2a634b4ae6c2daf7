"""A client's ways to the store and to the Temporal server, which all its sessions share."""

import asyncio
from typing import TYPE_CHECKING

from threadline.api.poller import Poller
from threadline.api.watcher import Watcher
from threadline.edges import settings
from threadline.edges.store import Head, open_store
from threadline.edges.store.states import States
from threadline.edges.temporal.connection import connect_temporal
from threadline.errors import NotFound, ServerUnavailable
from threadline.journal.records import Definition

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal


class Connection:
    """The base of `Client`. It reaches the server only when it first has to."""

    def __init__(
        self,
        address: str | None,
        store: str | None,
        task_queue: str | None,
        temporal: "Temporal | None",
        worker_timeout: float | None,
    ) -> None:
        self.store = open_store(store)
        self.states = States(self.store, size=64)
        self.poller = Poller(self.store)
        self.watcher = Watcher(self.store)
        self.task_queue = task_queue or settings.task_queue()
        self.worker_timeout = worker_timeout
        self._address, self._temporal = address, temporal
        if temporal is not None:
            from threadline.edges.temporal.codec import client_with

            self._temporal = client_with(temporal, self.store.cipher)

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


async def stored_head(client: Connection, session: str) -> Head:
    """Raises NotFound for a session that the store lacks, without asking the server."""
    head = await asyncio.to_thread(client.store.head, session)
    if head is None:
        raise not_found(client, session)
    return head


def not_found(client: Connection, session: str) -> NotFound:
    return NotFound(f'There is no session "{session}" in {client.store.db.name}. See: threadline list')


async def offered_definition(client: Connection, program: str) -> Definition:
    """A program, as a worker last offered it. Raises NotFound."""
    found = await asyncio.to_thread(client.store.programs.definition, client.task_queue, program)
    if found is None:
        known = ", ".join(await asyncio.to_thread(client.store.programs.served, client.task_queue)) or "none yet"
        raise NotFound(
            f'No worker on task queue "{client.task_queue}" has offered a program named "{program}". '
            f"Known programs: {known}. Check the name, or start its worker: threadline worker APP"
        )
    return found
