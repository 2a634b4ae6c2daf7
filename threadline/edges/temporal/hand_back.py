"""Letting go of a session that only a newer worker can take further.

Temporal gives a workflow's next task to the worker that ran its last, and `advance` runs there. So a worker that
can't advance a session has Temporal forget that, and the next try goes to whichever worker polls first.
"""

import asyncio
import logging
from contextlib import suppress
from functools import lru_cache

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from threadline.edges.steps.recorder import Run
from threadline.edges.temporal import history

log = logging.getLogger("threadline")

_PATIENCE = 10.0  # seconds. If letting go fails, the workflow comes back here and it is tried again.


class HandBack:
    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._tasks: set[asyncio.Task[None]] = set()
        self._warn_once = lru_cache(1024)(log.warning)

    def start(self, run: Run, cause: str) -> None:
        self._warn_once('Session "%s" is handed back to the task queue. %s', run.session, cause)
        self._tasks.add(task := asyncio.create_task(self._let_go(run)))
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _let_go(self, run: Run) -> None:
        execution = WorkflowExecution(workflow_id=run.session, run_id=run.id)
        request = ResetStickyTaskQueueRequest(namespace=self._temporal.namespace, execution=execution)
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while await self._in_task(run):  # the end of a task ties the workflow to its worker again
                    await asyncio.sleep(0.05)
                await self._temporal.workflow_service.reset_sticky_task_queue(request)

    async def _in_task(self, run: Run) -> bool:
        found = await history.describe(self._temporal, run.session, run.id)
        return found is not None and found.raw_description.HasField("pending_workflow_task")
