"""Finding out whether a step that runs outside its session's workers has any worker to run it."""

import asyncio
from shlex import quote
from typing import TYPE_CHECKING

from threadline.api.connection import Connection
from threadline.api.sending import describe
from threadline.edges.steps import messages as m, plans
from threadline.edges.store.cipher import SETTING
from threadline.edges.temporal.connection import reaching
from threadline.journal.entries import Attempted
from threadline.journal.ids import attempt_id

if TYPE_CHECKING:
    from temporalio.client import WorkflowExecutionDescription


async def unserved(client: Connection, run: "WorkflowExecutionDescription") -> str | None:
    """Why one of a run's steps can't go on, if that is so."""
    raw = run.raw_description
    waiting = [found for found in raw.pending_activities if found.state != _started()]
    ordinary = all(
        found.activity_type.name in m.STEP_ACTIVITIES and found.activity_options.task_queue.name == run.task_queue
        for found in waiting
    )
    adopted = any(found.activity_type.name == m.AWAIT_CHILD for found in raw.pending_activities)
    if run.close_time or (ordinary and not adopted and not raw.pending_children):
        return None  # without reading the journal
    for name, entry, child in await asyncio.to_thread(_elsewhere, client, run.id):
        queue, ending = entry.task_queue or run.task_queue, f"({attempt_id(entry.step, entry.attempt)})"
        if entry.calls is None:
            if not await asyncio.to_thread(client.store.workers.live, queue):
                return (
                    f'"{name}" waits for task queue "{queue}", which has no worker with this store. '
                    f"Start one: THREADLINE_TASK_QUEUE={quote(queue)} threadline worker APP"
                )
        elif entry.calls == "activity" and not any(found.activity_id.endswith(ending) for found in waiting):
            continue
        elif not await _is_polled(client, queue, entry.calls):
            return f'"{name}" waits for task queue "{queue}", which no worker polls. Start the {entry.calls}\'s worker.'
        elif entry.calls == "workflow" and await _fails_its_tasks(client, child):
            return (
                f'"{name}" waits for workflow "{child}", whose tasks keep failing on task queue "{queue}". Its worker '
                f"may lack that workflow, or {SETTING}. The workflow's history has the error."
            )
    return None


def _started() -> int:
    from temporalio.api.enums.v1 import PendingActivityState

    return PendingActivityState.PENDING_ACTIVITY_STATE_STARTED


def _elsewhere(client: Connection, session: str) -> list[tuple[str, Attempted, str]]:
    """Each such attempt, with its step's name and the id that a child of its would have."""
    with client.states.hold(session) as state:
        return [
            (step.name, step.running.entry, plans.child_id(state, step))
            for step in state.unfinished.values()
            if step.running and (step.running.entry.task_queue or step.running.entry.calls)
        ]


async def _is_polled(client: Connection, queue: str, kind: str) -> bool:
    from threadline.edges.temporal.pollers import is_polled

    temporal = await client.reach()
    with reaching(temporal.service_client.config.target_host):
        return await is_polled(temporal, queue, kind)


async def _fails_its_tasks(client: Connection, workflow: str) -> bool:
    found = await describe(client, workflow)
    return found is not None and found.raw_description.pending_workflow_task.attempt > 1
