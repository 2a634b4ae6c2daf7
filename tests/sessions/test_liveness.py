"""Busy workers, dead workers and wrong clocks, with real processes."""

import pytest

from tests.support import entries, notes, open_gate, until
from threadline.testing import call

APP = """
    import ctypes, os
    from tests.chaos.afflictions import skew
    from tests.support import gate, note
    from threadline import Agent, Threadline, tool

    if "SKEW" in os.environ:
        skew(float(os.environ["SKEW"]))

    @tool(idempotent=False)
    async def crunch() -> str:
        note("crunch")
        await gate("crunch")
        ctypes.PyDLL(None).sleep(3)
        return "crunched"

    @tool
    async def wait() -> str:
        note("wait")
        await gate("wait")
        return "waited"

    @tool(approval=True, deadline=120, default="approve")
    async def pay() -> str:
        note("pay")
        return "paid"

    plugin = Threadline(Agent("busy", model="m", tools=[crunch, wait, pay]), recover_within=3)
"""


@pytest.mark.all_stores
async def test_a_worker_that_holds_the_gil_keeps_its_step_and_a_killed_one_loses_it_with_no_heartbeat_missed(
    deploy, client, model, sid
):
    model.script = [[call("crunch"), call("wait")], "Done."]
    busy, session = deploy(APP), client.session(sid, "busy")
    await session.send("Go", wait=False)
    await until(lambda: len(notes()) == 2)
    deploy(APP)
    open_gate("crunch")

    async def crunched():
        return any(entry.value == "crunched" for entry in await entries(session, "finished"))

    await until(crunched)
    assert await entries(session, "faulted") == []

    busy.kill()
    open_gate("wait")
    assert (await session.wait()).reply == "Done."
    assert len(notes("crunch")) == 1 and len(notes("wait")) == 2
    events = (await client.temporal.get_workflow_handle(sid).fetch_history()).events
    assert sum(event.HasField("activity_task_failed_event_attributes") for event in events) == 1
    assert not any(event.HasField("activity_task_timed_out_event_attributes") for event in events)
    scheduled = (event.activity_task_scheduled_event_attributes for event in events)
    assert {found.heartbeat_timeout.seconds for found in scheduled if found.activity_id} == {60}


async def test_a_worker_whose_clock_is_slow_sets_a_deadline_by_the_servers(deploy, client, model, sid):
    model.script = [call("pay"), "Rejected."]
    deploy(APP, env={"SKEW": "-180"})
    session = client.session(sid, "busy")
    (ask,) = (await session.send("Pay")).asks
    started = (await client.temporal.get_workflow_handle(sid).describe()).start_time

    assert (ask.deadline - started).total_seconds() >= 120
    assert (await session.reject()).reply == "Rejected." and notes() == []
