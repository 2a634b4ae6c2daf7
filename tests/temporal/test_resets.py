"""A Temporal reset, and the checkpoints that history must still get."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest
from pydantic import BaseModel

from tests.logic.rig import Rig
from tests.support import until
from tests.temporal.resetting import reset_to
from threadline import Graph
from threadline.edges.steps import intake
from threadline.edges.store import open_store
from threadline.edges.temporal.checked_calls import CheckedCalls
from threadline.edges.temporal.step_activity import StepActivity
from threadline.edges.temporal.trail import read_trail
from threadline.journal.entries import Finished
from threadline.logic.engine.facts import Outcome
from threadline.testing import worker


class Count(BaseModel):
    n: int = 0


count = Graph("count", Count)
count.step(name="one")(lambda state: {"n": 1})
count.step(name="two", after="one")(lambda state: {"n": 2})


def test_an_earlier_attempts_late_result_does_not_keep_a_new_run_from_ending_the_attempt_it_inherits(store_url):
    with closing(open_store(store_url)) as store:
        rig = Rig(store, count, "s")
        rig.signal("start")
        rig.advance([{"type": "lost", "attempt": "s1.1", "message": "killed", "at": 0}])
        at = rig.state.updated_at
        late = intake.outcome_fact(Outcome(Finished(step="s1", attempt=1, started_at=at, ended_at=at, value={"n": 1})))
        rig.advance([late])
        rig.run = replace(rig.run, id="after a reset")
        rig.advance([late])
        assert [attempt["id"] for attempt in rig.plan["attempts"]] == ["s1.3"]


@pytest.mark.parametrize("resets", [1, 2])
async def test_checkpoints_that_were_on_their_way_to_history_at_a_reset_still_get_there(resets, env, sid, monkeypatch):
    """The first reset cuts off a step's result, and the second the `advance` in which the next run goes on."""
    finish, advance, done = StepActivity._result, CheckedCalls.advance, asyncio.Event()

    async def slow_finish(*args):
        result = await finish(*args)
        await done.wait()
        return result

    async def slow_advance(*args):
        plan = await advance(*args)
        if resets == 2 and plan["seq"] == 3 and not plan.get("again"):
            await done.wait()
        return plan

    monkeypatch.setattr(StepActivity, "_result", slow_finish)
    monkeypatch.setattr(CheckedCalls, "advance", slow_advance)
    async with worker(count) as client:
        await client.session(sid, "count").start(wait=False)
        handle = client.temporal.get_workflow_handle(sid)
        for seq in range(2, 2 + resets):
            await until(lambda seq=seq: client.store.head(sid).seq == seq)
            events = (await handle.fetch_history()).events
            tasks = ("workflow_task_completed_event_attributes", "workflow_task_failed_event_attributes")
            await reset_to(client, sid, next(event.event_id for event in events if any(map(event.HasField, tasks))))
        done.set()
        await handle.result()
        chain = (await read_trail(client.temporal, sid)).chain
        assert [checkpoint.seq for checkpoint in chain] == list(range(1, client.store.head(sid).seq + 1))
