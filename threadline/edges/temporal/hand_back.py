"""Letting go of a session that only another worker can take further: a newer one, or one with its store.

Temporal gives a workflow's next task to the worker that ran its last, and `advance` runs there. So a worker that
can't advance a session has Temporal forget that, and the next try goes to whichever worker polls first.
"""

import asyncio
import logging
from contextlib import suppress
from functools import lru_cache
from itertools import count

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from threadline.edges.steps import messages as m
from threadline.edges.steps.newer_workers import NewerDefinition, NewerWorkers
from threadline.edges.steps.recorder import Run
from threadline.edges.store.presence import process_name
from threadline.edges.temporal import history
from threadline.errors import NewerFormat, StoreError

log = logging.getLogger("threadline")

_REMEMBERED = 1024  # sessions and attempts
_MAX_STEP_PAUSE = 5.0  # seconds
_PATIENCE = 10.0  # seconds. If letting go fails, the workflow comes back here and it is tried again.


class HandBack:
    def __init__(self, temporal: Client, newer: NewerWorkers) -> None:
        self._temporal, self._newer = temporal, newer
        self._tasks: set[asyncio.Task[None]] = set()
        self._log_once = lru_cache(_REMEMBERED)(log.log)
        self._returns = lru_cache(_REMEMBERED)(lambda run, attempt: count())

    async def session(self, run: Run, cause: StoreError, *details: str) -> ApplicationError:
        """Let go of a session, and return the error for its `advance` to raise."""
        self._log(run, cause)
        taken_soon = isinstance(cause, NewerDefinition) and cause.is_up
        if type(cause) is NewerFormat:
            with suppress(StoreError):
                taken_soon = await asyncio.to_thread(self._newer.any_live, run.task_queue)
        self._tasks.add(task := asyncio.create_task(self._let_go(run)))
        task.add_done_callback(self._tasks.discard)
        return ApplicationError(
            f"Worker {process_name()} can't take it. {cause}",
            *details,
            type=m.HANDED_BACK if taken_soon else type(cause).__name__,
            non_retryable=not taken_soon,
            category=ApplicationErrorCategory.BENIGN,  # or the SDK would log a traceback each time
        )

    async def step(self, run: Run, attempt: str, cause: StoreError) -> None:
        """Wait before a step goes back, and longer each time that it comes again, as the workflow offers it at once."""
        self._log(run, cause)
        await asyncio.sleep(min(0.02 * 2 ** min(next(self._returns(run, attempt)), 10), _MAX_STEP_PAUSE))

    def _log(self, run: Run, cause: StoreError) -> None:
        routine = isinstance(cause, NewerDefinition) and cause.is_up  # as in every rolling deploy
        level = logging.INFO if routine else logging.WARNING
        self._log_once(level, 'Session "%s" is handed back to the task queue. %s', run.session, str(cause))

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
