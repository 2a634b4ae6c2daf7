"""A worker telling clients and other workers, through the store, that it is up and what it offers."""

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from threadline.edges.store import marks
from threadline.edges.store.database import Lock, written
from threadline.edges.store.store import Store
from threadline.edges.store.versions import Offer
from threadline.edges.store.workers import BEAT, WorkerInfo
from threadline.errors import StoreError, StoreUnavailable
from threadline.journal import formats
from threadline.logic.programs.program import Program


def process_name() -> str:
    """As the Temporal UI names a worker by default."""
    return f"{os.getpid()}@{socket.gethostname()}"


class Presence:
    def __init__(
        self, store: Store, namespace: str, task_queue: str, programs: Mapping[str, Program], exporting: bool
    ) -> None:
        self._store, self._task_queue, self._programs, self._exporting = store, task_queue, programs, exporting
        self._namespace = namespace
        self.id = secrets.token_hex(8)[:15]
        self.lock_lost_at = 0.0  # by the database's clock. Other workers' locks may have gone with it.
        self._worker = WorkerInfo(self.id, process_name(), formats.latest())
        self._versions: dict[str, str] = {}
        self._lock: Lock | None = None
        self._offered = self._tried_lock = False

    def offer(self) -> None:
        """Write the programs' definitions as they are now, and how the worker is set up."""
        store, definitions = self._store, [program.definition for program in self._programs.values()]
        needs = {definition.name: formats.needed_by(definition) for definition in definitions}
        self._worker = replace(self._worker, definitions=needs)
        store.identity.claim(self._namespace)
        queue, now, key_id = self._task_queue, store.db.now(), store.cipher.key_id
        store.db.write(
            [
                *([marks.mark(marks.KEY, key_id)] if key_id else []),
                marks.mark(marks.EXPORTED, queue, on=self._exporting),
                *store.workers.beat(queue, self._worker, now),
                *store.programs.offer(queue, definitions, now),
                *store.versions.offer(queue, self._versions, Offer(now, self.id)),
            ]
        )
        store.workers.forget_gone()
        self._offered = True

    @asynccontextmanager
    async def kept_up(self, ordered: bool) -> AsyncIterator[None]:
        """It begins with a new offer, since toolsets add to a definition when they connect.

        ordered: whether its definitions take their place among other workers'.
        """
        self._versions = {name: program.version for name, program in self._programs.items() if ordered}
        self._offered = False
        with suppress(StoreUnavailable):
            await asyncio.to_thread(self._beat)
        # A thread, so that a step which blocks the event loop doesn't stop the signs of life.
        stopped = threading.Event()
        thread = threading.Thread(target=self._keep_beating, args=(stopped,), name="threadline-presence", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            await asyncio.to_thread(thread.join, BEAT)

    def _keep_beating(self, stopped: threading.Event) -> None:
        while not stopped.wait(BEAT):
            with suppress(StoreError):
                self._beat()
        if self._lock:
            self._lock.release()

    def has_lock(self) -> bool:
        return self._lock is not None and self._lock.is_held()

    def _beat(self) -> None:
        store, queue = self._store, self._task_queue
        if not self.has_lock():
            again, self._tried_lock = self._tried_lock, True
            lock = store.db.lock(self.id)
            if again:
                self.lock_lost_at = store.db.now()
            self._lock = lock
        if self._offered:
            now = store.db.now()
            self._offered = written(
                store.db,
                *store.workers.beat(queue, self._worker, now),
                store.programs.touch(queue, list(self._programs), now),
                *store.versions.touch(queue, self._versions, Offer(now, self.id)),
            )
        if not self._offered:
            self.offer()
