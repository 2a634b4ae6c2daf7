"""Having a workflow read the store while one of its batches is still running."""

import asyncio
import threading
from collections.abc import Callable
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.query.v1 import WorkflowQuery
from temporalio.api.workflowservice.v1 import QueryWorkflowRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.steps import messages as m
from threadline.edges.steps.recorder import Run
from threadline.edges.store import Store
from threadline.edges.store.outages import when_available
from threadline.edges.temporal import history
from threadline.errors import StoreUnavailable

_RPC_TIMEOUT = timedelta(seconds=2)
_PAUSE, _MAX_PAUSE = 0.01, 1.0  # seconds


class CatchingUp:
    """For one batch. A hosted step may use it from any event loop."""

    def __init__(self, temporal: Client, store: Store, run: Run, is_stopping: Callable[[], bool]) -> None:
        self._temporal, self._store, self._run, self._is_stopping = temporal, store, run, is_stopping
        self._reached = 0  # the last checkpoint that history is known to have
        self._asking = threading.Lock()  # one attempt asks for all

    async def ask(self) -> bool:
        """False if the server didn't answer."""
        try:
            await self._signal()
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return True

    async def until(self, seq: int, digest: str) -> None:
        """Wait until history has a checkpoint. Raises StoreUnavailable if it never will.

        A worker that is stopping takes no workflow tasks, and may be the only one. Its steps go by the store alone.
        """
        pause = _PAUSE
        while self._reached < seq and not self._is_stopping():
            if not self._asking.acquire(blocking=False):
                await asyncio.sleep(_PAUSE)
                continue
            try:
                self._reached = max(await self._last_checkpoint(), self._reached)
                if self._reached < seq:
                    await self._require_in_store(seq, digest)
                    await asyncio.sleep(pause := min(2 * pause, _MAX_PAUSE))
            finally:
                self._asking.release()
        await self._require_in_store(seq, digest)

    async def _require_in_store(self, seq: int, digest: str) -> None:
        if await when_available(self._store.hash_at, self._run.session, seq) != digest:
            raise StoreUnavailable("The store has gone back to before this attempt.")

    async def _last_checkpoint(self) -> int:
        """0 if the workflow didn't say."""
        temporal, run = self._temporal, self._run
        request = QueryWorkflowRequest(
            namespace=temporal.namespace,
            execution=WorkflowExecution(workflow_id=run.session, run_id=run.id),
            query=WorkflowQuery(query_type=m.LAST_CHECKPOINT),
        )
        try:
            await self._signal()
            # The server refuses a query while it holds another, and the SDK's own retry would wait a second.
            answer = await temporal.workflow_service.query_workflow(request, retry=False, timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise StoreUnavailable("The run that started this attempt has ended.") from None
            return 0
        context = history.workflow_context(temporal, run.session)
        return int((await history.decode(temporal, context, answer.query_result.payloads))[0])

    async def _signal(self) -> None:
        handle = self._temporal.get_workflow_handle(self._run.session, run_id=self._run.id)
        await handle.signal(m.CATCH_UP, rpc_timeout=_RPC_TIMEOUT)
