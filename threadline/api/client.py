"""The client. Reading needs only the store; acting needs the Temporal server too."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel

from threadline.api.connection import Connection, offered_definition
from threadline.api.gateway import TemporalGateway
from threadline.api.pending import asks_with_pending
from threadline.api.scheduling import check_schedule_name, checked_schedule
from threadline.api.session import ENDED, Session
from threadline.edges import settings
from threadline.edges.housekeeping.reports import Deleted, Erased, Overlap, Pruned, Rebuilt, Schedule
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.search import MemorySearch
from threadline.edges.memory.stored import StoredMemory
from threadline.edges.memory.values import as_namespace
from threadline.edges.store import open_store
from threadline.edges.store.alerts import Alerts
from threadline.edges.temporal.connection import reaching
from threadline.errors import Refused, ServerUnavailable
from threadline.journal.records import Definition, Status
from threadline.logic.labels import Labels, checked
from threadline.logic.programs.context import Namespace
from threadline.logic.programs.options import Duration, optional_seconds, seconds
from threadline.logic.programs.program import Program
from threadline.logic.typed.hints import Dataclass
from threadline.logic.views import SessionAsk, SessionView

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal


class Client(Connection):
    """Starts, finds and looks after sessions.

    `connect` makes one. One that is made directly reaches the server only when it first has to.

    Args:
        address: The Temporal server, as host:port. Default: `TEMPORAL_ADDRESS`, or else the local server.
        store: The store's URL. Default: `THREADLINE_STORE`, or else a SQLite file in `THREADLINE_HOME`.
        task_queue: The queue that new sessions run on. Default: `THREADLINE_TASK_QUEUE`, or else "threadline".
        temporal: A Temporal client of your own, in place of `address`.
        worker_timeout: How many seconds a call waits with no worker up before it raises `NoWorker`. None waits on.

    Attributes:
        memory: What is kept across sessions, as a `StoredMemory`.
    """

    def __init__(
        self,
        address: str | None = None,
        store: str | None = None,
        task_queue: str | None = None,
        *,
        temporal: "Temporal | None" = None,
        worker_timeout: float | None = 60.0,
    ) -> None:
        opened = open_store(store)
        gateway = TemporalGateway(address, temporal, opened.cipher)
        super().__init__(opened, gateway, task_queue or settings.task_queue(), worker_timeout)
        self._search = MemorySearch(self.store.memory, Embedder.from_env())
        self.memory = StoredMemory(self.store, self._search)

    def close(self) -> None:
        """Let go of the connections to the store and the embedding endpoint."""
        self._search.close()
        self.store.close()

    def session(self, id: str, program: Program | str | None = None, *, labels: Labels | None = None) -> Session:
        """A handle on a session, which needn't exist yet. Nothing is read or sent.

        Args:
            id: 1 to 200 printable characters, with no space at either end.
            program: The program or its name. It is needed only to start the session.
            labels: A new session gets them for good. For one that lacks any of them, every call is refused.

        Raises:
            Refused: The id or a label isn't valid.
        """
        return Session(self, id, program, labels=labels)

    async def sessions(
        self,
        *,
        status: str | None = None,
        program: str | None = None,
        search: str | None = None,
        labels: Labels | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[SessionView]:
        """A page of sessions, newest first, without their state.

        Args:
            status: Only those with this `Status`.
            program: Only those of this program.
            search: Only those whose id holds this text.
            labels: Only those that have all of these.
            after: The last id of the page before.
            limit: The size of the page.
        """
        if status is not None and status not in get_args(Status):
            raise Refused(f'There is no status "{status}". Use one of: {", ".join(get_args(Status))}.')
        if limit < 1:
            raise Refused("The limit must be at least 1.")
        catalog = self.store.catalog.within(checked(labels))
        return await asyncio.to_thread(
            catalog.page, status=status, program=program, search=search, after=after, limit=limit
        )

    async def approvals(self, *, labels: Labels | None = None) -> list[SessionAsk]:
        """Every open ask, oldest first. With `labels`, only those of sessions that have them all."""
        catalog = self.store.catalog.within(checked(labels))
        return await asyncio.to_thread(lambda: asks_with_pending(self, catalog.asks()))

    async def definition(self, program: str) -> Definition:
        """A program, as a worker last offered it.

        Raises:
            NotFound: No worker on this task queue has offered it.
        """
        return await offered_definition(self, program)

    # Schedules

    async def schedule(
        self,
        name: str,
        program: Program | str,
        *,
        cron: str,
        input: Mapping[str, Any] | BaseModel | Dataclass | None = None,
        text: str | None = None,
        time_zone: str = "UTC",
        overlap: Overlap = "allow",
    ) -> Schedule:
        """Run a program at set times, in a new session each time.

        Args:
            name: The schedule's id, and how its sessions' ids begin. It replaces a schedule of that name.
            program: The program or its name.
            cron: When, such as "0 2 * * *".
            input: A graph's input.
            text: An agent's message.
            time_zone: An IANA name, such as "Europe/Paris".
            overlap: "skip" leaves a firing out while the one before still runs or waits for a person.
        """
        from threadline.edges.housekeeping import timetable

        wanted = await checked_schedule(self, name, program, cron, input, text, time_zone, overlap)
        async with self._server("schedule") as temporal:
            return await timetable.put(temporal, self.task_queue, wanted)

    async def schedules(self) -> list[Schedule]:
        """Those that `schedule` has set on this task queue, by name."""
        from threadline.edges.housekeeping import timetable

        async with self._server("schedules") as temporal:
            return await timetable.listed(temporal, self.task_queue)

    async def unschedule(self, name: str) -> bool:
        """Remove a schedule, and return whether there was one. Its sessions stay."""
        from threadline.edges.housekeeping import timetable

        async with self._server("unschedule") as temporal:
            return await timetable.remove(temporal, self.task_queue, check_schedule_name(name))

    # Housekeeping

    async def delete(self, id: str, *, memories: bool = False) -> Deleted:
        """Erase a session from the store and from Temporal, whatever its status. Its forks keep their past.

        Args:
            id: The session's id.
            memories: Also delete the memories whose current value it wrote.
        """
        from threadline.edges.housekeeping import deleting

        async with self._server("delete") as temporal:
            return await deleting.delete(self.store, temporal, self.session(id).id, memories)

    async def erase(self, namespace: Namespace, *, dry_run: bool = False) -> Erased:
        """Erase a namespace of memories and those below it, and every session whose journal holds one of them.

        Args:
            namespace: Such as `("customer", "42")`.
            dry_run: Only report what would be erased.
        """
        from threadline.edges.housekeeping import deleting

        namespace = as_namespace(namespace)
        count = await asyncio.to_thread(self.store.memory.count, namespace)
        if dry_run:
            sessions = await asyncio.to_thread(deleting.holders, self.store, namespace)
        else:
            async with self._server("erase") as temporal:
                sessions = await deleting.erase(self.store, temporal, namespace)
        return Erased(namespace=namespace, memories=count, sessions=sessions, dry_run=dry_run)

    async def prune(
        self,
        older_than: Duration,
        *,
        status: str | Sequence[str] = ENDED,
        unexported: bool = False,
        dry_run: bool = False,
    ) -> Pruned:
        """Delete old sessions, and wipe expired memories.

        Args:
            older_than: How old a session's last checkpoint must be.
            status: The statuses to take. Never "running" or "waiting".
            unexported: Also take sessions whose spans the tracing backend has yet to accept.
            dry_run: Only report what would be deleted.
        """
        from threadline.edges.housekeeping.pruning import Policy, prune

        policy = Policy.of(older_than, status, unexported)
        async with self._server("prune") as temporal:
            return await prune(self.store, temporal, policy, dry_run)

    async def schedule_pruning(
        self, older_than: Duration, *, every: Duration, status: str | Sequence[str] = ENDED, unexported: bool = False
    ) -> str:
        """Have this task queue's workers `prune` regularly.

        Args:
            older_than: How old a session's last checkpoint must be.
            every: How often.
            status: The statuses to take. Never "running" or "waiting".
            unexported: Also take sessions whose spans the tracing backend has yet to accept.

        Returns:
            The id of the Temporal schedule, which replaces any before.
        """
        from threadline.edges.housekeeping import pruning, schedule

        policy = pruning.Policy.of(older_than, status, unexported)
        async with self._server("schedule_pruning") as temporal:
            options, interval = dataclasses.asdict(policy), seconds("`every`", every)
            return await schedule.set_schedule(temporal, self.task_queue, schedule.PRUNE, options, interval)

    async def unschedule_pruning(self) -> bool:
        """Stop the regular pruning, and return whether it was scheduled."""
        from threadline.edges.housekeeping import schedule

        async with self._server("unschedule_pruning") as temporal:
            return await schedule.remove_schedule(temporal, self.task_queue, schedule.PRUNE)

    async def schedule_patterns(self, *, every: Duration, stuck_after: Duration | None = None) -> str:
        """Have this task queue's workers search for patterns, and tell `on_failure` of each finding from now on.

        Args:
            every: How often.
            stuck_after: As in `find_patterns`.

        Returns:
            The id of the Temporal schedule, which replaces any before.
        """
        from threadline.edges.housekeeping import schedule

        options, interval = {"stuck_after": optional_seconds("stuck_after", stuck_after)}, seconds("`every`", every)
        async with self._server("schedule_patterns") as temporal:
            id = await schedule.set_schedule(temporal, self.task_queue, schedule.PATTERNS, options, interval)
        await asyncio.to_thread(Alerts(self.store.db, self.task_queue).begin, "findings")
        return id

    async def unschedule_patterns(self) -> bool:
        """Stop the regular search for patterns, and return whether it was scheduled."""
        from threadline.edges.housekeeping import schedule

        async with self._server("unschedule_patterns") as temporal:
            removed = await schedule.remove_schedule(temporal, self.task_queue, schedule.PATTERNS)
        await asyncio.to_thread(Alerts(self.store.db, self.task_queue).end, "findings", "searched")
        return removed

    async def rebuild(self, id: str | None = None, *, replace: bool = False) -> Rebuilt:
        """Restore and repair one session, or all, from Temporal's history. `lost` says what history didn't have.

        Args:
            id: The session. Default: all.
            replace: If the store has another session of this id than history has, erase the store's.
        """
        from threadline.edges.housekeeping.rebuilding import rebuild

        async with self._server("rebuild") as temporal:
            session = None if id is None else self.session(id).id
            return await rebuild(self.store, temporal, self.task_queue, session, replace)

    async def rebind(self) -> str | None:
        """Give the store to this client's Temporal namespace. Returns the one that it belonged to."""
        temporal = await self.gateway.reach("client.rebind")
        return await asyncio.to_thread(self.store.identity.rebind, temporal.namespace)

    @asynccontextmanager
    async def _server(self, call: str) -> AsyncIterator["Temporal"]:
        temporal = await self.gateway.reach(f"client.{call}")
        await asyncio.to_thread(self.store.identity.require_namespace, temporal.namespace)
        with reaching(temporal.service_client.config.target_host):
            yield temporal


async def connect(
    address: str | None = None,
    store: str | None = None,
    task_queue: str | None = None,
    *,
    temporal: "Temporal | None" = None,
    worker_timeout: float | None = 60.0,
) -> Client:
    """A client for the server and the store that the environment names. With no server, it can still read.

    Args:
        address: The Temporal server, as host:port. Default: `TEMPORAL_ADDRESS`, or else the local server.
        store: The store's URL. Default: `THREADLINE_STORE`, or else a SQLite file in `THREADLINE_HOME`.
        task_queue: The queue that new sessions run on. Default: `THREADLINE_TASK_QUEUE`, or else "threadline".
        temporal: A client of your own, in place of `address`.
        worker_timeout: How many seconds a call waits with no worker up before it raises NoWorker. None waits on.

    Raises:
        SettingError: A setting can't be used, or needs an extra that isn't installed.
    """
    client = Client(address, store, task_queue, temporal=temporal, worker_timeout=worker_timeout)
    with suppress(ServerUnavailable):
        await client.reach()
    return client
