"""What Temporal still knows of the activities that a reset or a termination cut off.

Their workflow never heard of it, and a store that has gone back since has no record of the calls that they began.
"""

from collections.abc import Container, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext

from threadline.edges import clock
from threadline.edges.steps import intake, messages as m
from threadline.edges.temporal import history


async def facts_left(temporal: Client, session: str, run: str, attempts: Container[str]) -> list[m.Fact]:
    """The facts that the run would have had about the activities of these attempts."""
    if (found := await history.describe(temporal, session, run)) is None:
        return []
    facts: list[m.Fact] = []
    contexts: dict[str, ActivitySerializationContext] = {}  # by attempt
    scheduled: dict[int, str] = {}  # attempts, by event

    async def add_begun(attempt: str | None, details: Sequence[Payload]) -> None:
        if attempt in contexts and (left := await history.decode(temporal, contexts[attempt], details)):
            at = clock.seconds()
            facts.append(m.LostFact(type="lost", attempt=attempt, message=intake.RUN_ENDED, at=at, begun=left[0]))

    async for event in history.events(temporal, session, run):
        activity = event.activity_task_scheduled_event_attributes
        if activity.activity_type.name in m.STEP_ACTIVITIES and (id := _attempt(activity.activity_id)) in attempts:
            scheduled[event.event_id] = id
            contexts[id] = ActivitySerializationContext(
                namespace=temporal.namespace,
                workflow_id=session,
                workflow_type=found.workflow_type,
                activity_task_queue=activity.task_queue.name,
                activity_type=activity.activity_type.name,
                activity_id=activity.activity_id,
                is_local=False,
            )
        completed = event.activity_task_completed_event_attributes
        if attempt := scheduled.get(completed.scheduled_event_id):
            for result in await history.decode(temporal, contexts[attempt], completed.result.payloads):
                facts += [*result.get("facts", []), *([result["fact"]] if "fact" in result else [])]
        failed, silent = event.activity_task_failed_event_attributes, event.activity_task_timed_out_event_attributes
        await add_begun(
            scheduled.get(failed.scheduled_event_id), failed.failure.application_failure_info.details.payloads
        )
        await add_begun(
            scheduled.get(silent.scheduled_event_id),
            silent.failure.timeout_failure_info.last_heartbeat_details.payloads,
        )
    for pending in found.raw_description.pending_activities:
        await add_begun(_attempt(pending.activity_id), pending.heartbeat_details.payloads)
    return facts


def _attempt(activity_id: str) -> str:
    """From an id such as "pay (s3.1)"."""
    return activity_id.rpartition("(")[2].removesuffix(")")
