"""A Temporal reset, and the checkpoints that history must still get."""

import asyncio

from pydantic import BaseModel

from tests.support import until
from tests.temporal.resetting import reset_to
from threadline import Graph
from threadline.edges.temporal.step_activity import StepActivity
from threadline.edges.temporal.trail import read_trail
from threadline.testing import worker


class Count(BaseModel):
    n: int = 0


count = Graph("count", Count)
count.step(name="one")(lambda state: {"n": 1})
count.step(name="two", after="one")(lambda state: {"n": 2})


async def test_a_checkpoint_that_was_on_its_way_to_history_at_a_reset_still_gets_there(env, sid, monkeypatch):
    finish, reset = StepActivity._result, asyncio.Event()

    async def slow_finish(*args):
        result = await finish(*args)
        await reset.wait()
        return result

    monkeypatch.setattr(StepActivity, "_result", slow_finish)
    async with worker(count) as client:
        await client.session(sid, "count").start(wait=False)
        await until(lambda: client.store.head(sid).seq == 2)
        handle = client.temporal.get_workflow_handle(sid)
        events = (await handle.fetch_history()).events
        first = next(event for event in events if event.HasField("workflow_task_completed_event_attributes"))
        await reset_to(client, sid, first.event_id)
        reset.set()
        await handle.result()
        chain = (await read_trail(client.temporal, sid)).chain
        assert [checkpoint.seq for checkpoint in chain] == list(range(1, client.store.head(sid).seq + 1))
