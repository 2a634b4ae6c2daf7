"""A cancel that comes through Temporal, and the undos that follow it."""

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowExecutionStatus as Status

from tests.support import is_open, note, open_gate, ran, serving, until
from threadline import Ask, Graph, Retry

MAX_EVENTS = 50


class Order(BaseModel):
    ok: bool = False


async def release(state):
    if not is_open("bank"):
        raise ConnectionError("The bank is away")
    note("release")


order = Graph("order", Order)
order.step(name="hold", undo=release, retry=Retry(3, delay=0.01))(lambda state: None)
order.step(name="confirm", after="hold")(lambda state: Ask("Go on?", into="ok"))


async def _is_another_run(handle, run):
    return (await handle.describe()).run_id != run


@pytest.mark.parametrize(("continues", "end"), [(False, Status.CANCELED), (True, Status.COMPLETED)])
async def test_the_workflow_stays_open_until_its_undos_have_run(continues, end, env, sid):
    """Only the run that was cancelled can close as cancelled."""
    async with serving(order, max_history_events=MAX_EVENTS if continues else 2000) as client:
        session, handle = client.session(sid, "order"), client.temporal.get_workflow_handle(sid)
        await session.start()
        await handle.cancel()
        await until(lambda: client.sessions(status="failed"), timeout=20)
        cancelled = await handle.describe()
        assert cancelled.status == Status.RUNNING
        if continues:
            for _ in range(MAX_EVENTS):
                await handle.signal("padding")
            await until(lambda: _is_another_run(handle, cancelled.run_id), timeout=20)
        open_gate("bank")
        assert (await session.resume()).status == "cancelled" and ran() == ["release"]

        async def closed():
            return (await handle.describe()).close_time

        await until(closed, timeout=20)
        assert (await handle.describe()).status == end
