"""Pruning and pattern search as Temporal schedules. Every worker with the plugin can run them."""

import asyncio
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import Any

from temporalio import activity, client, workflow
from temporalio.common import RetryPolicy, VersioningBehavior
from temporalio.converter import DataConverter

from threadline.edges.housekeeping.pruning import Policy, prune
from threadline.edges.store import Store
from threadline.edges.temporal import schedules
from threadline.errors import Refused

PRUNE, PATTERNS = "threadline.prune", "threadline.patterns"  # each names a workflow and its one activity

_TITLES = {PRUNE: "Pruning", PATTERNS: "Pattern search"}


async def _execute(job: str, options: dict[str, Any]) -> Any:
    return await workflow.execute_activity(
        job,
        options,
        start_to_close_timeout=timedelta(hours=12),
        heartbeat_timeout=timedelta(minutes=1),
        retry_policy=RetryPolicy(maximum_attempts=5),
    )


@workflow.defn(name=PRUNE, sandboxed=False)
class PruneWorkflow:
    @workflow.run
    async def run(self, policy: dict[str, Any]) -> Any:
        return await _execute(PRUNE, policy)


@workflow.defn(name=PRUNE, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedPruneWorkflow:
    @workflow.run
    async def run(self, policy: dict[str, Any]) -> Any:
        return await _execute(PRUNE, policy)


@workflow.defn(name=PATTERNS, sandboxed=False)
class PatternsWorkflow:
    @workflow.run
    async def run(self, options: dict[str, Any]) -> Any:
        return await _execute(PATTERNS, options)


@workflow.defn(name=PATTERNS, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedPatternsWorkflow:
    @workflow.run
    async def run(self, options: dict[str, Any]) -> Any:
        return await _execute(PATTERNS, options)


def workflows(versioned: bool) -> list[type]:
    return [VersionedPruneWorkflow, VersionedPatternsWorkflow] if versioned else [PruneWorkflow, PatternsWorkflow]


def job_activity(job: str, work: Callable[[dict[str, Any]], Coroutine[Any, Any, dict[str, int]]]) -> Callable[..., Any]:
    @activity.defn(name=job)
    async def run(options: dict[str, Any]) -> dict[str, int]:
        working = asyncio.create_task(work(options))
        try:
            while not (await asyncio.wait([working], timeout=10))[0]:
                activity.heartbeat()
        finally:
            working.cancel()
        return working.result()

    return run


def prune_activity(store: Store, temporal: client.Client) -> Callable[..., Any]:
    async def work(policy: dict[str, Any]) -> dict[str, int]:
        done = await prune(store, temporal, Policy(**policy), dry_run=False)
        # Counts alone: ids would outlive their sessions here.
        return {"sessions": len(done.sessions), "kept": len(done.kept), "expired_memories": done.expired_memories}

    return job_activity(PRUNE, work)


def schedule_id(task_queue: str, job: str = PRUNE) -> str:
    return f"{job.replace('.', '-')}-{task_queue}"


async def set_schedule(
    temporal: client.Client, task_queue: str, job: str, options: dict[str, Any], every: float
) -> str:
    """Replaces the task queue's schedule for the job, if it has one."""
    if every < 1:
        raise Refused(f"{_TITLES[job]} can run at most once a second.")
    id = schedule_id(task_queue, job)
    # Already a payload, so that it isn't encrypted and the schedule outlives any key.
    argument = DataConverter.default.payload_converter.to_payload(options)
    schedule = client.Schedule(
        action=client.ScheduleActionStartWorkflow(job, argument, id=id, task_queue=task_queue),
        spec=client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(timedelta(seconds=every))]),
    )
    await schedules.put(temporal, id, schedule)
    return id


async def remove_schedule(temporal: client.Client, task_queue: str, job: str) -> bool:
    return await schedules.delete(temporal, schedule_id(task_queue, job))
