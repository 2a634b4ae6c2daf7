"""Programs that run at set times. Each is a Temporal schedule that starts the program as a workflow."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import client
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.housekeeping import cron
from threadline.edges.housekeeping.reports import Schedule
from threadline.edges.steps import messages as m
from threadline.edges.temporal import history, schedules
from threadline.edges.temporal.connection import payload
from threadline.errors import Refused, explain
from threadline.journal.values import brief, dumps

_CRON = "threadline_cron"  # in the action's memo, since the server keeps only the calendar that it makes of the line
_READ_AS = "threadline_times"  # beside it, that calendar, so that an edit in Temporal shows
_CATCH_UP = timedelta(hours=1)  # the firings that a server was down for all start at once, if they are no older
_LISTED_WITHIN = 5.0  # seconds
_OVERLAP = {"allow": client.ScheduleOverlapPolicy.ALLOW_ALL, "skip": client.ScheduleOverlapPolicy.SKIP}


async def put(temporal: client.Client, task_queue: str, wanted: Schedule) -> Schedule:
    name, before = wanted.name, await _own(temporal, task_queue, wanted.name)
    if cause := cron.misreading(wanted.cron):
        raise _bad_times(wanted, cause)
    try:
        await schedules.put(temporal, name, _as_temporal(wanted, task_queue))
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        raise _bad_times(wanted, error.message) from None
    found = await schedules.describe(temporal, name)
    if found is None or not found.info.next_action_times:  # only the server knows how it reads the line
        await (schedules.put(temporal, name, before.schedule) if before else schedules.delete(temporal, name))
        raise _bad_times(wanted, "that time never comes")
    await schedules.put(temporal, name, _as_temporal(wanted, task_queue, cron.line_of(found.schedule.spec)))
    with suppress(TimeoutError):
        async with asyncio.timeout(_LISTED_WITHIN):  # the listing is a moment behind
            while not before and name not in await _names(temporal):
                await asyncio.sleep(0.2)
    return (await _view(temporal, found)).model_copy(update={"cron": wanted.cron})


async def listed(temporal: client.Client, task_queue: str) -> list[Schedule]:
    described = [await schedules.describe(temporal, name) for name in sorted(await _names(temporal))]
    return [await _view(temporal, found) for found in described if found and _queue_of(found) == task_queue]


async def remove(temporal: client.Client, task_queue: str, name: str) -> bool:
    return bool(await _own(temporal, task_queue, name)) and await schedules.delete(temporal, name)


async def _names(temporal: client.Client) -> list[str]:
    return [found.id async for found in await temporal.list_schedules()]


async def _own(temporal: client.Client, task_queue: str, name: str) -> client.ScheduleDescription | None:
    """Names are shared by the whole namespace, and somebody else's schedule must not be replaced."""
    found = await schedules.describe(temporal, name)
    if found and (queue := _queue_of(found)) != task_queue:
        whose = f'belongs to task queue "{queue}"' if queue else "was not made by threadline"
        raise Refused(f'Temporal has a schedule "{name}" that {whose}, so it was left alone. Choose another name.')
    return found


def _queue_of(found: client.ScheduleDescription) -> str | None:
    action = found.raw_description.schedule.action.start_workflow
    return action.task_queue.name if _CRON in action.memo.fields else None


def _bad_times(wanted: Schedule, cause: str) -> Refused:
    return Refused(
        f'Schedule "{wanted.name}" can\'t run at "{brief(wanted.cron, 100)}" in {brief(wanted.time_zone, 100)}: '
        f'{brief(cause, 300).rstrip(".")}. A cron line is minute, hour, day, month and weekday, as in "0 2 * * *", '
        'and a time zone is like "Europe/Paris".'
    )


def _as_temporal(wanted: Schedule, task_queue: str, read_as: str = "") -> client.Schedule:
    memo = {_CRON: wanted.cron, _READ_AS: read_as}
    return client.Schedule(
        action=client.ScheduleActionStartWorkflow(
            wanted.program,
            payload(dumps(wanted.input if wanted.text is None else wanted.text)),
            id=wanted.name,  # the server adds the time
            task_queue=task_queue,
            task_timeout=timedelta(seconds=m.WORKFLOW_TASK_SECONDS),
            memo={key: DataConverter.default.payload_converter.to_payload(text) for key, text in memo.items()},
        ),
        spec=client.ScheduleSpec(cron_expressions=[wanted.cron], time_zone_name=wanted.time_zone),
        policy=client.SchedulePolicy(overlap=_OVERLAP[wanted.overlap], catchup_window=_CATCH_UP),
    )


async def _view(temporal: client.Client, found: client.ScheduleDescription) -> Schedule:
    action, info = found.raw_description.schedule.action.start_workflow, found.raw_description.info
    arguments: list[Payload] = list(action.input.payloads)
    given: Any = None
    error = None
    try:
        given = next(
            iter(await history.decode(temporal, history.workflow_context(temporal, found.id), arguments)), None
        )
    except Exception as cause:  # of any codec's. The other schedules must still be listed.
        error = f"Its input can't be read, so its firings can't run: {explain(cause).rstrip('.')}. Set it again."
    line, policy = cron.line_of(found.schedule.spec), found.raw_description.schedule.policies.overlap_policy
    memo = {key: json.loads(action.memo.fields[key].data) for key in (_CRON, _READ_AS) if key in action.memo.fields}
    overlap = client.ScheduleOverlapPolicy(policy or _OVERLAP["skip"])
    return Schedule(
        name=found.id,
        program=action.workflow_type.name,
        cron=memo[_CRON] if memo.get(_READ_AS) == line else line,
        time_zone=found.schedule.spec.time_zone_name or "UTC",
        overlap="allow" if overlap == _OVERLAP["allow"] else overlap.name.lower(),
        text=given if isinstance(given, str) else None,
        input=given if isinstance(given, dict) else None,
        paused=found.schedule.state.paused,
        next=list(found.info.next_action_times),
        sessions=[fired.start_workflow_result.workflow_id for fired in info.recent_actions],
        skipped=info.overlap_skipped,
        missed=info.missed_catchup_window,
        error=error,
    )
