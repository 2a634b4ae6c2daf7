"""Hosted steps on a real server, with worker processes that are killed and a store that goes back."""

import asyncio
from pathlib import Path

import pytest

from tests.chaos.stores import SqliteStore
from tests.hosts.tiny import tiny
from tests.support import entries, gate, note, notes, open_gate, ran, serving, until
from threadline import Rules
from threadline.diagnosis.verify import verify
from threadline.edges.temporal.trail import read_trail
from threadline.testing import worker

APP = """
    from tests.hosts.tiny import tiny
    from tests.support import gate, note
    from threadline import Rules

    async def pay(amount):
        note("pay", amount=amount)
        if amount == 2:
            await gate("pay")
        return f"paid {amount}"

    async def paying(scope, values):
        note("node")
        await gate("node")
        return {"receipts": [await scope.call("pay", amount=amount) for amount in (1, 2)]}

    program = tiny(paying, tools=[pay], rules={"pay": Rules(RULES)})
"""
PLAIN = APP.replace("RULES", "")


def amounts():
    return [item["amount"] for item in notes("pay")]


@pytest.fixture
def backups(client):
    return SqliteStore(Path(client.store.db.name))


@pytest.mark.all_stores
async def test_a_payment_that_is_cut_off_asks_a_person_and_the_one_before_is_not_repeated(deploy, client, sid):
    open_gate("node")
    process, session = deploy(PLAIN), client.session(sid, "tiny")
    await session.start({}, wait=False)
    await until(lambda: amounts() == [1, 2])
    process.kill()
    process.start()

    [ask] = (await session.wait()).asks
    assert (ask.kind, ask.arguments) == ("unknown_outcome", {"amount": 2})
    view = await session.answer(value="it went through")
    assert (view.state, amounts()) == ({"receipts": ["paid 1", "it went through"]}, [1, 2])
    assert await verify(client, sid) == []


@pytest.mark.store("sqlite")
async def test_payments_ask_a_person_when_both_the_worker_and_their_record_are_lost(deploy, client, backups, sid):
    process, session = deploy(PLAIN), client.session(sid, "tiny")
    await session.start({}, wait=False)
    await until(lambda: notes("node"))
    backups.back_up()
    open_gate("node")
    await until(lambda: amounts() == [1, 2])
    process.kill()
    backups.restore()
    process.start()

    async def asked():
        return (await session.view()).status == "waiting"

    await until(asked)
    asks = (await session.view()).asks
    assert sorted((ask.kind, ask.arguments["amount"]) for ask in asks) == [("unknown_outcome", n) for n in (1, 2)]
    assert amounts() == [1, 2]


@pytest.mark.store("sqlite")
async def test_a_live_step_tells_a_store_that_has_gone_back_what_it_did(deploy, client, backups, sid):
    deploy(PLAIN)
    session = client.session(sid, "tiny")
    await session.start({}, wait=False)
    await until(lambda: notes("node"))
    backups.back_up()
    open_gate("node")
    await until(lambda: amounts() == [1, 2])
    backups.restore()
    open_gate("pay")

    view = await client.session(sid).wait()
    assert (view.state, amounts()) == ({"receipts": ["paid 1", "paid 2"]}, [1, 2])
    assert [end.value for end in await entries(session, "finished")] == ["paid 1", "paid 2", None]


async def test_a_rejected_call_never_runs_under_a_deploy_that_drops_its_rule(deploy, client, sid):
    open_gate("node")
    open_gate("pay")
    process, session = deploy(APP.replace("RULES", "approval=True")), client.session(sid, "tiny")
    await session.start({})
    process.kill()
    await session.reject(wait=False)
    deploy(PLAIN)

    view = await session.wait()
    assert (view.status, amounts()) == ("done", [2])


@pytest.mark.parametrize("calls", [3, 80])
async def test_history_gets_every_checkpoint_that_a_step_wrote(env, sid, calls):
    async def look(number):
        return number

    async def many(scope, values):
        return {"seen": [await scope.call("look", number=number) for number in range(calls)]}

    async with worker(tiny(many, tools=[look], rules={"look": Rules(idempotent=True)})) as client:
        view = await client.session(sid, "tiny").start({})
        await client.temporal.get_workflow_handle(sid).result()
        trail = await read_trail(client.temporal, sid, None)
    assert [saved.seq for saved in trail.chain] == list(range(1, int(view.checkpoint) + 1))


async def test_a_tool_runs_on_its_own_task_queue(env, client, sid):
    def program(where):
        async def render():
            return where

        async def plain():
            return where

        async def drawing(scope, values):
            return {"places": [await scope.call(name) for name in ("plain", "render", "plain")]}

        return tiny(drawing, tools=[render, plain], rules={"render": Rules(task_queue=f"gpu-{sid}")})

    async with worker(program("here")), worker(program("gpu"), task_queue=f"gpu-{sid}"):
        assert (await client.session(sid, "tiny").start({})).state == {"places": ["here", "gpu", "here"]}


async def test_a_cancel_stops_the_step_and_a_payment_under_way_is_recorded_late(client, sid):
    async def pay():
        note("pay")
        await gate("pay")
        return "paid"

    async def paying(scope, values):
        await scope.call("pay")
        note("went on")
        await asyncio.Event().wait()

    async with serving(tiny(paying, tools=[pay])):
        session = client.session(sid, "tiny")
        await session.start({}, wait=False)
        await until(ran)
        assert (await session.cancel()).status == "cancelled"
        open_gate("pay")
        await until(lambda: entries(session, "late"))
    assert [late.value for late in await entries(session, "late")] == ["paid"] and ran() == ["pay"]
