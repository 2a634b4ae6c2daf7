"""A store that is restored from a backup, or loses its last commits, while sessions go on."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.chaos.stores import SqliteStore
from tests.support import blocking_gate, cli_json, entries, gate, note, notes, open_gate, ran, results, serving, until
from threadline import Agent, Ask, Graph, tool
from threadline.diagnosis.verify import verify
from threadline.edges.temporal.history import runs
from threadline.edges.temporal.trail import Trail
from threadline.errors import Refused
from threadline.testing import call, worker

pytestmark = [pytest.mark.usefixtures("env"), pytest.mark.store("sqlite")]


class Payment(BaseModel):
    paid: bool = False


payment = Graph("payment", Payment)
payment.step(name="ask")(lambda state: Ask("Pay?"))
payment.step(name="pay", after="ask", idempotent=False)(lambda state: note("pay") or {"paid": True})


@pytest.fixture
def backups(client):
    return SqliteStore(Path(client.store.db.name))


async def approve_on_both_sides_of_a_restore(client, backups, sid):
    async with worker(payment):
        await client.session(sid, payment).start()
        backups.back_up()
        await client.session(sid).approve()
        await client.temporal.get_workflow_handle(sid).result()
    backups.restore()
    async with worker(payment) as fresh:
        assert (await fresh.session(sid).view()).status == "waiting"
        with suppress(Refused):
            await fresh.session(sid).approve()
        return await fresh.session(sid).wait()


async def test_an_approval_that_is_given_again_after_a_restore_pays_nothing(client, backups, sid):
    view = await approve_on_both_sides_of_a_restore(client, backups, sid)

    assert (view.status, view.state, ran()) == ("done", {"paid": True}, ["pay"])
    assert await verify(client, sid) == []


async def test_verify_reports_a_journal_that_was_split(client, backups, sid, monkeypatch):
    async def no_history(*_):
        return Trail([], None, None)

    async def both_runs_are_listed():
        return len(await runs(client.temporal, sid)) == 2

    monkeypatch.setattr("threadline.edges.temporal.restore.read_trail", no_history)  # as release 1.0 didn't look
    await approve_on_both_sides_of_a_restore(client, backups, sid)
    await until(both_runs_are_listed)

    assert ran() == ["pay", "pay"]
    assert ["is split" in finding.summary for finding in await verify(client, sid)] == [True]


async def test_a_result_that_is_written_over_a_lost_commit_is_mended_from_history(client, backups, model, sid):
    @tool(idempotent=False)
    async def work(name: str) -> str:
        note(name)
        await gate(name)
        return name

    async def history_has_the_first():
        events = (await client.temporal.get_workflow_handle(sid).fetch_history()).events
        return sum(event.HasField("activity_task_completed_event_attributes") for event in events) == 2

    async def read_stream():
        async for event in client.session(sid).stream("1.0.0.0"):
            streamed.append(event)

    model.script = [[call("work", name="first"), call("work", name="second")], "Done."]
    async with serving(Agent("desk", model="m", tools=[work])):
        session, streamed = client.session(sid, "desk"), []
        await session.send("Go", wait=False)
        await until(lambda: len(notes()) == 2)
        reading = asyncio.create_task(read_stream())
        backups.back_up()
        open_gate("first")
        await until(history_has_the_first)
        backups.restore()
        open_gate("second")

        assert (await session.wait()).reply == "Done."
        await reading
    assert results(model.requests[-1]) == ["first", "second"] and len(notes()) == 2
    assert "".join(event.text for event in streamed) == "Done."
    assert await entries(session, "faulted") == [] and await verify(client, sid) == []


async def test_no_step_runs_on_a_large_value_that_the_backup_lacks(client, backups, model, sid):
    @tool(approval=True)
    def publish(text: str) -> str:
        note("publish")
        return "published"

    model.script = [call("publish", text="word " * 40_000)]
    desk = Agent("desk", model="m", tools=[publish])
    async with worker(desk):
        backups.back_up()
        await client.session(sid, desk).send("Publish")
    await client.session(sid).approve(wait=False)
    backups.restore()
    assert (await client.rebuild(sid)).lost

    async with worker(desk) as fresh:
        await until(lambda: entries(fresh.session(sid), "failed"))
        assert "Nothing runs on a lost value" in (await fresh.session(sid).view()).error and ran() == []
        assert (await fresh.session(sid).cancel()).status == "cancelled"


async def finished_in_temporal(client, id):
    await client.temporal.get_workflow_handle(id).result()
    await until(lambda: runs(client.temporal, id))  # its listing can be a moment behind


async def test_a_session_whose_id_was_only_reserved_at_the_backup_does_not_start_again(client, backups, sid):
    session = client.session(sid, payment)
    await session.start(message_id="order", wait=False)
    backups.back_up()
    async with worker(payment):
        await session.wait()
        await session.approve()
        await finished_in_temporal(client, sid)
        backups.restore()

        assert (await session.start(message_id="order")).status == "done" and ran() == ["pay"]


async def test_a_late_result_finds_its_session_in_a_store_that_has_gone_back(client, backups, model, sid):
    @tool(idempotent=False, timeout=0.1)
    def pay() -> str:
        note("pay")
        blocking_gate("bank")
        return "paid"

    model.script = [call("pay"), "Paid."]
    async with worker(desk := Agent("desk", model="m", tools=[pay])):
        backups.back_up()
        await client.session(sid, desk).send("Pay")
        await until(lambda: has_timer(client, sid))
        backups.restore()
        open_gate("bank")
        await until(lambda: len(model.requests) == 2)
    assert results(model.requests[-1]) == ["paid"] and ran() == ["pay"]


async def has_timer(client, id):
    events = client.temporal.get_workflow_handle(id).fetch_history_events()
    return any([event.HasField("timer_started_event_attributes") async for event in events])


@pytest.mark.filterwarnings("ignore::threadline.errors.ForkWarning")
async def test_prune_keeps_what_only_history_knows_to_be_in_use(client, backups, sid):
    async with worker(payment):
        source, again = (client.session(f"{sid}-{name}", payment) for name in ("source", "again"))
        for session in (source, again):
            await session.start()
            await session.approve()
        backups.back_up()
        fork = await source.fork(f"{sid}-fork", at=1)
        await again.start()
        await again.approve()
        await finished_in_temporal(client, again.id)
        await until(lambda: runs(client.temporal, fork.id))
    backups.restore()

    pruned = await client.prune(0, dry_run=True)
    assert pruned.sessions == [] and fork.id in pruned.kept[source.id] and "rebuild" in pruned.kept[again.id]


async def test_a_deleted_session_in_a_backup_gives_way_to_its_ids_new_one_only_when_told(client, backups, sid):
    async with worker(payment):
        await client.session(sid, payment).start()
        backups.back_up()
        await client.delete(sid)
        new = await client.session(sid, payment).start()
        await until(lambda: has_timer(client, sid))
    backups.restore()

    assert "--replace" in (await client.rebuild(sid)).lost[0].what
    assert (await cli_json("rebuild", sid, "--replace"))["lost"] == []
    assert (await client.session(sid).view()).trace_id == new.trace_id
