"""A client's ways to the store and to the Temporal server, which all its sessions share."""

import asyncio
import copy
from typing import TYPE_CHECKING, Self

from threadline.api.gateway import Gateway
from threadline.api.poller import Poller
from threadline.api.watcher import Watcher
from threadline.edges.store import Head, Store
from threadline.edges.store.states import States
from threadline.errors import NotFound
from threadline.journal.records import Definition
from threadline.logic.labels import Labels, has_all
from threadline.logic.state import State

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal

    from threadline.logic.spans import TraceOptions


class Connection:
    """The base of `Client`. It reaches the server only when it first has to."""

    def __init__(self, store: Store, gateway: Gateway, task_queue: str, worker_timeout: float | None) -> None:
        self.store, self.gateway = store, gateway
        self.states = States(self.store, size=64)
        self.poller = Poller(self.store)
        self.watcher = Watcher(self.store)
        self.task_queue = task_queue
        self.worker_timeout = worker_timeout
        self.tracing: TraceOptions | None = None  # in place of the environment's
        self.verified = False  # whoever its calls name as `by` has signed in

    def acting_for(self, scope: Labels, verified: bool) -> Self:
        """A client for one visitor of the page or the API, on the same connections. It is not to be closed.

        scope: the labels that it is confined to. Other sessions don't exist for it, and its new ones get these.
        """
        if not scope and verified == self.verified:
            return self
        narrowed = copy.copy(self)
        narrowed.verified = verified
        if scope:
            narrowed.store = self.store.within(scope)
            narrowed.states = self.states.of(narrowed.store)
        return narrowed

    @property
    def temporal(self) -> "Temporal":
        """The SDK's client, to make a `Worker` with."""
        return self.gateway.reached()

    async def reach(self) -> "Temporal":
        """The SDK's client, connected now if it wasn't yet."""
        return await self.gateway.reach("Reading Temporal's history")


async def stored_head(client: Connection, session: str, labels: Labels | None = None) -> Head:
    """Raises NotFound for a session that the store lacks, without asking the server."""
    head = await asyncio.to_thread(client.store.head, session)
    if head is None:
        raise await asyncio.to_thread(not_found, client, session, labels)
    return head


def not_found(client: Connection, session: str, labels: Labels | None = None) -> NotFound:
    """It blocks. One who is confined learns neither where the store is, nor what others have sent.

    labels: those of the handle that asks. It is told only of a signal that had them all.
    """
    store = client.store
    if store.scope:
        return NotFound(f'There is no session "{session}".')
    refused = store.sent.of(session, State()).refused
    for sent in [sent for sent in refused if has_all(sent.labels, labels or {})][-1:]:
        return NotFound(f'There is no session "{session}", since its {sent.what} was refused. {sent.refusal}')
    return NotFound(f'There is no session "{session}" in {store.db.name}. See: threadline list')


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
