"""Processes on a real server and real workers: kills, continue-as-new, and signals from Temporal's own client."""

from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.chaos.stores import SqliteStore
from tests.support import entries, open_gate, ran, serving, until
from threadline import Approval, Ask, Graph, Wait
from threadline.errors import Refused

SHOP = """
import asyncio
from pydantic import BaseModel
from tests.support import note
from threadline import Abort, Graph

class Order(BaseModel):
    receipt: str = ""

graph = Graph("shop", Order)

async def release(state, ctx):
    note(f"release {state.receipt}")
    await asyncio.sleep(3600 if ctx.attempt == 1 else 0)

@graph.step(undo=release)
async def hold(state, ctx):
    await ctx.once("reserve", note, "reserve")
    return {"receipt": await ctx.once("charge", charge)}

async def charge() -> str:
    note("charge")
    await asyncio.sleep(3600)

@graph.step(after=hold)
def refuse(state):
    return Abort("No stock")
"""


async def test_a_recorded_call_and_an_undo_outlive_kills(deploy, client, sid):
    process, session = deploy(SHOP), client.session(sid, "shop")
    await session.start(wait=False)
    await until(lambda: "charge" in ran())
    process.kill()
    process.start()
    (ask,) = (await session.wait()).asks
    assert (ask.kind, ask.tool) == ("unknown_outcome", "charge")
    await session.answer(value="r1", wait=False)
    await until(lambda: "release r1" in ran())
    process.kill()
    process.start()
    assert ((await session.wait()).status, ran()) == ("cancelled", ["reserve", "charge", "release r1", "release r1"])


@pytest.mark.store("sqlite")
@pytest.mark.parametrize("batch", [False, True])
async def test_recorded_calls_ask_a_person_when_both_the_worker_and_their_notes_are_lost(deploy, client, sid, batch):
    backups, session = SqliteStore(Path(client.store.db.name)), client.session(sid, "shop")
    app = SHOP.replace("Order)\n", f"Order, batch={batch})\n")
    gate = '    note("hold")\n    await gate("hold")\n    await ctx.once("reserve"'
    process = deploy(app.replace('    await ctx.once("reserve"', gate).replace("import note", "import gate, note"))
    await session.start(wait=False)
    await until(lambda: "hold" in ran())
    backups.back_up()
    open_gate("hold")
    await until(lambda: "charge" in ran())
    process.kill()
    backups.restore()
    process.start()
    for call in ("reserve", "charge"):
        (ask,) = (await session.wait()).asks
        assert (ask.kind, ask.tool) == ("unknown_outcome", call)
        await session.answer(value="r1", wait=False)
    await until(lambda: "release r1" in ran())
    assert (ran().count("reserve"), ran().count("charge")) == (1, 1)


class Row(BaseModel):
    n: int
    ok: bool = False
    paid: int = 0


class Batch(BaseModel):
    rows: list[Row]
    results: list[Row] = []


row, batch = Graph("row", Row), Graph("batch", Batch)
row.step(name="ask")(
    lambda s: Ask("Pay?", into="ok", approval=Approval(count=2, roles=["finance"])) if not s.n else None
)
row.step(name="bank", after="ask")(lambda s: Wait(f"paid:{s.n}", into="paid"))
batch.map(row, over=lambda s: s.rows, into="results", concurrency=3)


@pytest.mark.all_stores
async def test_items_votes_and_kept_events_outlive_continue_as_new(env, sid):
    async with serving(batch, max_history_events=50) as client:
        session, handle = client.session(sid, "batch"), client.temporal.get_workflow_handle(sid)
        assert (await session.notify("paid:0", 100)).events[0].value == 100
        await session.start({"rows": [{"n": n} for n in range(6)]})
        await session.approve(by="dana", roles=["finance"])
        for refused, problem in (
            (session.approve(by="Dana", roles=["finance"]), "already"),
            (session.approve(roles=["finance"]), "say who decides"),
            (session.approve(by="lee"), "with the role finance"),
            (session.notify("paid:1", "much", message_id="once"), "valid integer"),
        ):
            with pytest.raises(Refused, match=problem):
                await refused
        await handle.signal("approve", {"ask": "a1", "roles": ["finance"]})
        for n in (5, 4, 3, 2, 1, 1):
            await handle.signal("notify", {"event": f"paid:{n}", "value": n, "message_id": "once"})
        view = await session.approve(by="lee", roles=["finance"])
        assert [row["paid"] for row in view.state["results"]] == [100, 1, 2, 3, 4, 5] and view.events == []
        assert ["say who decides" in entry.reason for entry in await entries(session, "ignored")] == [
            False,
            False,
            True,
        ]
        assert len({checkpoint.run for checkpoint in await session.checkpoints()}) > 1


async def test_the_inbox_has_every_ask_of_a_map_though_its_summary_doesnt(env, sid, monkeypatch):
    for module in ("logic.views", "edges.store.catalog"):
        monkeypatch.setattr(f"threadline.{module}.SUMMARY_WAITS", 2)
    async with serving(batch) as client:
        await client.session(sid, "batch").start({"rows": [{"n": 0}] * 3})
        assert sorted(ask.place for ask in await client.approvals()) == ["row[0]", "row[1]", "row[2]"]
