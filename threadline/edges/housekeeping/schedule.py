"""Pruning as a Temporal schedule. Every worker with the plugin can run it."""

import asyncio
import dataclasses
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, client, workflow
from temporalio.common import RetryPolicy, VersioningBehavior
from temporalio.converter import DataConverter

from threadline.edges.housekeeping.pruning import Policy, prune
from threadline.edges.store import Store
from threadline.edges.temporal import schedules
from threadline.errors import Refused

PRUNE = "threadline.prune"


@workflow.defn(name=PRUNE, sandboxed=False)
class PruneWorkflow:
    @workflow.run
    async def run(self, policy: dict[str, Any]) -> Any:
        return await workflow.execute_activity(
            PRUNE,
            policy,
            start_to_close_timeout=timedelta(hours=12),
            heartbeat_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(maximum_attempts=5),
        )


@workflow.defn(name=PRUNE, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedPruneWorkflow(PruneWorkflow):
    @workflow.run
    async def run(self, policy: dict[str, Any]) -> Any:
        return await super().run(policy)


def prune_activity(store: Store, temporal: client.Client) -> Callable[..., Any]:
    @activity.defn(name=PRUNE)
    async def run(policy: dict[str, Any]) -> dict[str, int]:
        pruning = asyncio.create_task(prune(store, temporal, Policy(**policy), dry_run=False))
        try:
            while not (await asyncio.wait([pruning], timeout=10))[0]:
                activity.heartbeat()
        finally:
            pruning.cancel()
        done = pruning.result()
        # Counts alone: ids would outlive their sessions here.
        return {"sessions": len(done.sessions), "kept": len(done.kept), "expired_memories": done.expired_memories}

    return run


def schedule_id(task_queue: str) -> str:
    return f"threadline-prune-{task_queue}"


async def set_schedule(temporal: client.Client, task_queue: str, policy: Policy, every: float) -> str:
    """Replaces the task queue's schedule, if it has one."""
    if every < 1:
        raise Refused("Pruning can run at most once a second.")
    id = schedule_id(task_queue)
    # Already a payload, so that it isn't encrypted and the schedule outlives any key.
    argument = DataConverter.default.payload_converter.to_payload(dataclasses.asdict(policy))
    schedule = client.Schedule(
        action=client.ScheduleActionStartWorkflow(PRUNE, argument, id=id, task_queue=task_queue),
        spec=client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(timedelta(seconds=every))]),
    )
    await schedules.put(temporal, id, schedule)
    return id


async def remove_schedule(temporal: client.Client, task_queue: str) -> bool:
    return await schedules.delete(temporal, schedule_id(task_queue))
