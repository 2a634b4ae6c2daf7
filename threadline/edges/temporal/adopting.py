"""Finding out how a child workflow ends, for a run that didn't start it."""

import asyncio
from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from threadline.edges.steps import messages as m
from threadline.edges.temporal import history

_LOOK = 2.0  # seconds. The child may take days, and must hold neither a slot nor a worker that is stopping.
_BENIGN = ApplicationErrorCategory.BENIGN  # or the SDK would log a traceback each time


def await_child_activity(temporal: Client) -> Callable[..., Any]:
    @activity.defn(name=m.AWAIT_CHILD)
    async def await_child(id: str) -> Any:
        try:
            with history.unless_gone():
                return await asyncio.wait_for(temporal.get_workflow_handle(id, result_type=RawValue).result(), _LOOK)
        except TimeoutError:
            raise ApplicationError("It is still running.", type="StillRunning", category=_BENIGN) from None
        except WorkflowFailureError as error:
            raise ApplicationError(id, type=m.CHILD_FAILED, non_retryable=True, category=_BENIGN) from error.cause
        gone = f'Temporal has no workflow "{id}". It was never started, was deleted, or is past retention.'
        raise ApplicationError(gone, type=m.CHILD_GONE, non_retryable=True, category=_BENIGN)

    return await_child
