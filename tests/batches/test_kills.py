"""Worker processes that get SIGKILL in the middle of a batch."""

import pytest

from tests.batches.histories import activities, has_every_checkpoint
from tests.support import entries, notes, open_gate, ran, until
from threadline.diagnosis.verify import verify
from threadline.testing import call

APP = """
    from pydantic import BaseModel
    from tests.support import gate, note
    from threadline import Agent, Context, Graph, tool

    @tool
    async def work(ctx: Context, name: str) -> str:
        note(name, key=ctx.idempotency_key)
        if name.startswith("slow"):
            await gate("slow")
        return name

    agent = Agent("agent", model="scripted", tools=[work], batch=True)

    class Work(BaseModel):
        items: list[int]
        results: list[int] = []

    async def item(number: int) -> int:
        note("item", number=number)
        if number >= 150:
            await gate("slow")
        return -number

    graph = Graph("graph", Work, batch=True)
    graph.map(item, over=lambda state: state.items, into="results", concurrency=5)
"""


@pytest.mark.all_stores
async def test_only_what_was_cut_off_runs_again_and_history_catches_up(deploy, client, model, sid):
    model.script = [call("work", name="a"), [call("work", name=name) for name in ("b", "slow1", "slow2")], "Done."]
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("Go", wait=False)

    async def two_are_left():
        return len(notes()) == 4 and len(await entries(session, "finished")) == 4

    await until(two_are_left)
    worker.kill()
    assert not await has_every_checkpoint(client, sid)
    open_gate("slow")
    worker.start()
    assert (await session.wait()).reply == "Done."
    assert sorted(ran()) == ["a", "b", "slow1", "slow1", "slow2", "slow2"] and len(model.requests) == 3
    assert len({found["key"] for found in notes()}) == 4
    assert [span.attributes.get("error.type") for span in await session.trace() if span.error] == ["worker_lost"] * 2
    await until(lambda: has_every_checkpoint(client, sid))
    assert (await activities(client, sid))[0] == ("batch", None) and await verify(client, sid) == []


async def test_a_run_that_is_terminated_under_a_dead_batch_leaves_no_gap_in_history(deploy, client, sid):
    worker, session = deploy(APP), client.session(sid, "graph")
    await session.start({"items": list(range(160))}, wait=False)
    await until(lambda: len(notes()) == 155)
    worker.kill()
    await client.temporal.get_workflow_handle(sid).terminate()
    open_gate("slow")
    worker.start()
    assert (await session.resume()).state["results"] == [-number for number in range(160)]
    assert sorted(found["number"] for found in notes()) == sorted([*range(160), *range(150, 155)])
    await until(lambda: has_every_checkpoint(client, sid))
