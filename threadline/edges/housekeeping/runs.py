"""Removing a session's runs from Temporal."""

import asyncio
import time
from collections.abc import Iterable

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client

from threadline.edges.temporal import history
from threadline.errors import ServerUnavailable

_PATIENCE = 300.0  # seconds


async def known(temporal: Client, session: str) -> set[str]:
    """The listing can be a moment behind, so the current run's forerunners are traced too."""
    found = set(await history.runs(temporal, session))
    current = await history.describe(temporal, session)
    run = current.run_id if current else None
    while run and run not in found:
        found.add(run)
        run = await history.run_before(temporal, session, run)
    return found


async def drop(temporal: Client, session: str, runs: Iterable[str]) -> None:
    """Ends a run that is open. Temporal removes them in the background: `until_gone` waits for that."""
    for run in runs:
        request = DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=session, run_id=run)
        )
        with history.unless_gone():
            await temporal.workflow_service.delete_workflow_execution(request, retry=True)


async def until_gone(temporal: Client, session: str, runs: Iterable[str]) -> None:
    deadline, pause = time.monotonic() + _PATIENCE, 0.02
    for run in runs:
        while await history.describe(temporal, session, run):
            if time.monotonic() > deadline:
                raise ServerUnavailable(
                    f'Temporal has not removed session "{session}" after {_PATIENCE:g} seconds, so the store still '
                    "has it. Run the command again."
                )
            await asyncio.sleep(pause := min(pause * 1.5, 1))
