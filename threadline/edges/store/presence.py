"""A worker telling clients and other workers, through the store, that it is up and what it offers."""

import asyncio
import os
import socket
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from threadline.edges.store import marks
from threadline.edges.store.store import Store
from threadline.edges.store.workers import BEAT, WorkerInfo
from threadline.errors import StoreError, StoreUnavailable
from threadline.journal import formats
from threadline.logic.programs.program import Program


def process_name() -> str:
    """As the Temporal UI names a worker by default."""
    return f"{os.getpid()}@{socket.gethostname()}"


class Presence:
    def __init__(self, store: Store, task_queue: str, programs: Mapping[str, Program], exporting: bool) -> None:
        self._store, self._task_queue, self._programs, self._exporting = store, task_queue, programs, exporting
        self._worker = WorkerInfo(uuid.uuid4().hex, process_name(), formats.latest())
        self._offered = False

    def offer(self) -> None:
        """Write the programs' definitions as they are now, and how the worker is set up."""
        store, definitions = self._store, [program.definition for program in self._programs.values()]
        needs = {definition.name: formats.needed_by(definition) for definition in definitions}
        self._worker = replace(self._worker, definitions=needs)
        with store.db.transaction() as transaction:
            if store.cipher.key_id:
                marks.mark(transaction, marks.KEY, store.cipher.key_id)
            marks.mark(transaction, marks.EXPORTED, self._task_queue, on=self._exporting)
            store.workers.beat(transaction, self._task_queue, self._worker, now := time.time())
            store.programs.offer(transaction, self._task_queue, definitions, now)
        store.workers.forget_gone()
        self._offered = True

    @asynccontextmanager
    async def kept_up(self) -> AsyncIterator[None]:
        """It begins with a new offer, since toolsets add to a definition when they connect."""
        self._offered = False
        with suppress(StoreUnavailable):
            await asyncio.to_thread(self._beat)
        beating = asyncio.create_task(self._keep_beating())
        try:
            yield
        finally:
            beating.cancel()

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(BEAT)
            with suppress(StoreError):
                await asyncio.to_thread(self._beat)

    def _beat(self) -> None:
        store = self._store
        if self._offered:
            with store.db.transaction() as transaction:
                store.workers.beat(transaction, self._task_queue, self._worker, now := time.time())
                self._offered = store.programs.touch(transaction, self._task_queue, list(self._programs), now)
        if not self._offered:
            self.offer()
