"""Setting, reading and removing a Temporal schedule."""

import dataclasses

from temporalio.client import (
    Client,
    Schedule,
    ScheduleAlreadyRunningError,
    ScheduleDescription,
    ScheduleUpdate,
    ScheduleUpdateInput,
)

from threadline.edges.temporal import history


async def put(temporal: Client, id: str, schedule: Schedule) -> None:
    """Create it, or replace the one of that id. One that was paused stays so, since every deploy may call this."""

    def replaced(current: ScheduleUpdateInput) -> ScheduleUpdate:
        return ScheduleUpdate(dataclasses.replace(schedule, state=current.description.schedule.state))

    try:
        await temporal.create_schedule(id, schedule)
    except ScheduleAlreadyRunningError:
        await temporal.get_schedule_handle(id).update(replaced)


async def describe(temporal: Client, id: str) -> ScheduleDescription | None:
    with history.unless_gone():
        return await temporal.get_schedule_handle(id).describe()
    return None


async def delete(temporal: Client, id: str) -> bool:
    with history.unless_gone():
        await temporal.get_schedule_handle(id).delete()
        return True
    return False
