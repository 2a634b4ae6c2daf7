"""Temporal's reset of a session's workflow."""

from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest


async def reset_to(client, sid, event_id):
    request = ResetWorkflowExecutionRequest(
        namespace=client.temporal.namespace,
        workflow_execution={"workflow_id": sid},
        workflow_task_finish_event_id=event_id,
        request_id=sid,
    )
    await client.temporal.workflow_service.reset_workflow_execution(request)
