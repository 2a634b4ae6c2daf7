"""Asking Temporal whether a task queue has a worker."""

from datetime import UTC, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from threadline.edges import clock
from threadline.edges.temporal.connection import RPC_TIMEOUT

_LONGEST_POLL = timedelta(seconds=90)


async def is_polled(temporal: Client, queue: str, kind: str) -> bool:
    """kind: "activity" or "workflow"."""
    request = DescribeTaskQueueRequest(
        namespace=temporal.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.Value(f"TASK_QUEUE_TYPE_{kind.upper()}"),
    )
    found = await temporal.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
    return any(clock.now() - poller.last_access_time.ToDatetime(UTC) < _LONGEST_POLL for poller in found.pollers)
