"""Telling Temporal which activities a dead worker had, long before their heartbeats are missed.

A worker is dead when its lock is free and it has been silent. Temporal knows who began each activity, so nothing is
paid for this step by step.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace

from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from threadline.edges.steps import messages as m
from threadline.edges.store import Store
from threadline.edges.store.presence import Presence
from threadline.edges.store.workers import BEAT, BUSY_FOR, Unlocked
from threadline.edges.temporal import history
from threadline.errors import StoreError

log = logging.getLogger("threadline")

_LOOK_EVERY = 0.25  # seconds
_TO_RECOVER = 2.0  # seconds of `recover_within` that are left for the sweep, and for the next step to begin
_LAST_POLL = 75.0  # seconds for which the server may still hand tasks to a machine that vanished
_LONGEST_HOOK = 180.0
_AT_ONCE = 8


def identity(name: str, worker: str) -> str:
    """A worker's name in Temporal. The default alone comes again when a container restarts."""
    return f"{name}#{worker}"


class DeadWorkers:
    def __init__(self, store: Store, temporal: Client, task_queue: str, own: Presence, recover_within: float) -> None:
        self._store, self._temporal, self._task_queue, self._own = store, temporal, task_queue, own
        self._silence = recover_within - _TO_RECOVER
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._queues, self._queues_at = [task_queue], -math.inf  # those that share a program with this one

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            with suppress(StoreError):
                for queue in await asyncio.to_thread(self._related):
                    if dead := await asyncio.to_thread(self._claim, queue):
                        await self._sweep(queue, dead)

    def _related(self) -> list[str]:
        """A step may run on another task queue than its session's, and the dead worker may have been its last."""
        if time.monotonic() - self._queues_at > BEAT:
            self._queues, self._queues_at = self._store.programs.sharing(self._task_queue), time.monotonic()
        return self._queues

    def _claim(self, queue: str) -> list[Unlocked]:
        """The dead workers that it is this one's turn to sweep. Each sweep comes twice as late as the one before."""
        workers, now = self._store.workers, self._store.db.now()
        due = [
            worker
            for worker in workers.unlocked(queue, now - self._silence)
            if worker.id != self._own.id and now - worker.seen_at >= 2 * (worker.swept_at - worker.seen_at)
        ]
        # A restart of the database frees every lock, and a busy worker is slow to take its own again.
        if not due or not self._own.has_lock():
            return []
        lost_at = self._own.lock_lost_at
        due = [worker for worker in due if worker.seen_at > lost_at or now - lost_at > BUSY_FOR]
        return [replace(worker, swept_at=now) for worker in due if workers.mark_swept(worker, now)]

    async def _sweep(self, queue: str, dead: list[Unlocked]) -> None:
        store, since = self._store, min(worker.seen_at for worker in dead)
        # A step may have brought its session to rest just before the kill, and a hook runs while it rests.
        at_work, sessions = store.survey.maybe_at_work, list[str]()
        for served in await asyncio.to_thread(store.programs.sharing, queue):
            sessions += await asyncio.to_thread(at_work, served, since - 5 * BEAT, since - _LONGEST_HOOK)
        ids = {worker.id for worker in dead}
        done = all(await asyncio.gather(*(self._free(session, queue, ids) for session in sessions)))
        for worker in dead:
            if not done:  # the server is away
                await asyncio.to_thread(store.workers.mark_swept, worker, 0)
            elif worker.swept_at - worker.seen_at > _LAST_POLL:
                await asyncio.to_thread(store.workers.forget, worker.id)

    async def _free(self, session: str, queue: str, dead: set[str]) -> bool:
        """Returns whether the server answered."""
        async with self._slots:
            try:
                found = await history.describe(self._temporal, session)
                for pending in found.raw_description.pending_activities if found else ():
                    id = pending.last_worker_identity.rpartition("#")[2]
                    is_step = pending.activity_type.name in m.STEP_ACTIVITIES
                    if found and is_step and id in dead and not await self._has_lock(id):
                        log.warning(
                            'Worker %s died during %s of session "%s".',
                            *(pending.last_worker_identity, pending.activity_id, session),
                        )
                        await self._fail(session, found.run_id, found.workflow_type, queue, pending)
            except RPCError:
                return False
        return True

    async def _has_lock(self, worker: str) -> bool:
        """One that is slow to start looks dead until it takes its lock, which it may have done since it was claimed."""
        return bool(await asyncio.to_thread(self._store.db.locked, [worker]))

    async def _fail(self, session: str, run: str, workflow_type: str, queue: str, pending: PendingActivityInfo) -> None:
        name, id = pending.activity_type.name, pending.activity_id
        context = ActivitySerializationContext(
            namespace=self._temporal.namespace,
            workflow_id=session,
            workflow_type=workflow_type,
            activity_task_queue=queue,
            activity_type=name,
            activity_id=id,
            is_local=False,
        )
        handle = self._temporal.get_async_activity_handle(workflow_id=session, run_id=run, activity_id=id)
        left = await self._temporal.data_converter.with_context(context).decode(pending.heartbeat_details.payloads)
        with history.unless_gone():
            await handle.with_context(context).fail(ApplicationError("Its worker has died.", *left, type=m.WORKER_LOST))
