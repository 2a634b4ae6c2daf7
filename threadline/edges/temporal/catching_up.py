"""Having a workflow read the store while one of its batches is still running."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Run
from threadline.edges.store import Store
from threadline.edges.store.outages import when_available
from threadline.errors import StoreUnavailable

_RPC_TIMEOUT = timedelta(seconds=2)
_MAX_PAUSE = 2.0  # seconds


@dataclass(frozen=True)
class CatchingUp:
    temporal: Client
    store: Store
    run: Run

    async def ask(self) -> bool:
        """False if the server didn't answer."""
        try:
            await self._signal()
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return True

    async def until(self, seq: int, digest: str) -> None:
        """Wait until history has a checkpoint. Raises StoreUnavailable if it never will."""
        handle, pause = self.temporal.get_workflow_handle(self.run.session, run_id=self.run.id), 0.05
        while True:
            reached = 0
            with suppress(WorkflowQueryFailedError):  # a worker of release 1.0 was asked
                try:
                    await self._signal()
                    reached = await handle.query(m.LAST_CHECKPOINT, result_type=int, rpc_timeout=_RPC_TIMEOUT)
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND:
                        raise StoreUnavailable("The run that started this attempt has ended.") from None
            if await when_available(self.store.hash_at, self.run.session, seq) != digest:
                raise StoreUnavailable("The store has gone back to before this attempt.")
            if reached >= seq:
                return
            await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE))

    async def _signal(self) -> None:
        handle = self.temporal.get_workflow_handle(self.run.session, run_id=self.run.id)
        await handle.signal(m.CATCH_UP, rpc_timeout=_RPC_TIMEOUT)
