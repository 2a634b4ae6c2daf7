"""Deleting, erasing and pruning."""

import asyncio
import random

import pytest
from temporalio.worker import Worker

from tests.storage.helpers import contents, desk, jobs, rows
from tests.support import cli, cli_json, gate, note, notes, open_gate, until
from threadline import Agent, Context, Threadline, tool
from threadline.edges.store import marks, removal
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.scratch import Delta
from threadline.edges.temporal import history
from threadline.edges.temporal.trail import read_trail
from threadline.errors import NotFound, Refused
from threadline.testing import call, worker

all_stores = pytest.mark.all_stores


async def ids(client):
    return {view.id for view in await client.sessions()}


@all_stores
async def test_delete_leaves_no_text_and_no_run_and_frees_the_id(client, model, sid):
    model.script = [call("fetch", word="walrus", times=50_000), *["a walrus indeed"] * 50]
    session = client.session(sid, desk)
    plugin = Threadline(desk, jobs, max_history_events=50)
    async with Worker(client.temporal, task_queue=client.task_queue, plugins=[plugin]):
        await client.session(f"{sid}-other", jobs).start({"text": "a neighbour"})
        old = await session.send("my walrus")
        while len({saved.run for saved in await session.checkpoints()}) < 2:
            await session.send("my walrus")
        client.store.scratch.refuse(sid, "signal", "no walrus")
        client.store.scratch.add_deltas([Delta(sid, "s9.1", 0, "half a walrus")])
        await cli_json("patterns")
        assert b"walrus" in contents(client.store)

        assert (await cli_json("delete", sid))["session"] == sid

        assert b"walrus" not in contents(client.store) and b"a neighbour" in contents(client.store)
        assert not [row for row in rows(client.store) if sid in row]
        assert await history.describe(client.temporal, sid) is None
        assert (await read_trail(client.temporal, sid)).chain == []
        with pytest.raises(NotFound):
            await client.delete(sid)
        new = await client.session(sid, desk).send("Hi")

    assert new.trace_id != old.trace_id
    assert [message["content"] for message in model.requests[-1].messages] == ["Hi"]


@pytest.mark.store("sqlite")
def test_no_copy_stays_in_the_pages_that_sqlite_has_rearranged(offline):
    store, chance = offline.store, random.Random(1)
    with store.db.transaction() as transaction:
        for seq in range(2000):
            text = f"<secret {(session := chance.randrange(20))}>" * chance.randrange(3, 90)
            transaction.execute("INSERT INTO checkpoints VALUES (?, ?, '', ?)", (str(session), seq, text.encode()))
    for session in range(20):
        removal.remove(store, str(session))
        if session >= 12:
            store.db.scrub(thorough=True)
            left = contents(store)
            assert not [gone for gone in range(session + 1) if f"<secret {gone}>".encode() in left]


@all_stores
async def test_forks_keep_their_past_and_nothing_later(env, model, sid):
    model.script = [call("fetch", word="shared", times=50_000), "First.", "Private.", "Onward."]
    async with worker(desk) as client:
        source = client.session(sid, desk)
        first = await source.send("Shared question")
        fork = await source.fork(f"{sid}-fork")
        grandchild = await fork.fork(f"{sid}-grandchild")
        await source.send("narwhal " * 50_000)
        before = [await fork.checkpoints(), await grandchild.checkpoints()]

        assert (await client.delete(sid)).forks == [fork.id]
        assert [await fork.checkpoints(), await grandchild.checkpoints()] == before
        assert b"narwhal" not in contents(client.store)

        await client.delete(fork.id)
        assert await grandchild.checkpoints() == before[1]
        assert await grandchild.state(first.checkpoint) == await grandchild.state()
        assert (await grandchild.send("More")).reply == "Onward."
        assert (await client.rebuild(grandchild.id)).lost == []


@all_stores
async def test_a_step_that_outlives_its_session_writes_nothing(env, model, sid):
    @tool(idempotent=False)
    async def slow(ctx: Context) -> None:
        note("began")
        await gate("go")
        try:
            await ctx.llm("about a walrus", model="m")
            await ctx.memory.put(("late",), "k", "a walrus")
        finally:
            note("ended")
            raise asyncio.CancelledError

    model.script = [call("slow"), "a walrus"]
    agent = Agent("slow", model="m", tools=[slow])
    async with worker(agent) as client:
        await client.session(sid, agent).send("Go", wait=False)
        await until(lambda: notes("began"))
        await client.delete(sid)
        open_gate("go")
        await until(lambda: notes("ended"))

    assert b"walrus" not in contents(client.store)
    assert await ids(client) == set()


@all_stores
async def test_erasing_a_customer_takes_every_journal_that_holds_their_memories(env, sid):
    async with worker(jobs) as client:
        writer, reader, other = (client.session(f"{sid}-{name}", jobs) for name in ("writer", "reader", "other"))
        await other.start({"text": "a neighbour", "save": ["customer", "10"]})
        await writer.start({"text": "a walrus", "save": ["customer", "1", "notes"], "ask": True})
        await reader.start({"load": ["customer", "1", "notes"], "ask": True})
        orphan, fork = await writer.fork(f"{sid}-orphan"), await reader.fork(f"{sid}-fork")
        assert (await client.delete(writer.id)).memories_kept == 1
        assert await client.memory.search(("customer",), "walrus")

        planned = await client.erase(("customer", "1"), dry_run=True)
        assert (planned.memories, planned.sessions) == (1, [fork.id, orphan.id, reader.id])
        assert (await cli_json("memory", "erase", "customer/1"))["sessions"] == planned.sessions

        assert b"walrus" not in contents(client.store) and b"customer/1/" not in contents(client.store)
        assert await client.memory.search(("customer",), "walrus") == []
        assert await ids(client) == {other.id}
        assert (await client.delete(other.id, memories=True)).memories_deleted == 1
        assert b"neighbour" not in contents(client.store)


@all_stores
async def test_prune_takes_only_what_is_old_at_rest_and_not_needed(env, sid):
    def named(*names):
        return {f"{sid}-{name}" for name in names}

    inputs = {"waiting": {"ask": True}, "failed": {"fail": True}}
    names = ["old", "young", "waiting", "failed", "source", "ancestor", "woken", "promised", "unsent"]
    async with worker(jobs) as client:
        all = {name: client.session(f"{sid}-{name}", jobs) for name in names}
        await asyncio.gather(*(session.start(inputs.get(name)) for name, session in all.items()))
        await all["source"].fork(f"{sid}-young-fork")
        await all["ancestor"].fork(f"{sid}-old-fork")
    await all["woken"].start(wait=False)
    await all["promised"].fork(f"{sid}-unopened-fork", wait=False)
    await client.memory.put(("n",), "k", "an expired walrus", ttl=0)
    for id, seq, at in client.store.db.find(SESSIONS.where(), "id", "seq", "updated_at"):
        aged = {"updated_at": at if "-young" in id else at - 7200, "exported": 0 if id.endswith("-unsent") else seq}
        client.store.db.write([SESSIONS.where(id=id).update(**aged)])
    marks.leave(client.store.db, marks.EXPORTED, client.task_queue)
    before = await ids(client)

    planned = await cli_json("prune", "--older-than", "1h", "--dry-run")
    assert await ids(client) == before
    done = await client.prune(3600)

    assert set(done.sessions) == set(planned["sessions"]) == before - await ids(client)
    assert set(done.sessions) == named("old", "ancestor", "old-fork")
    assert set(done.kept) == named("source", "woken", "promised", "unsent")
    assert done.expired_memories == planned["expired_memories"] == 1
    assert await history.describe(client.temporal, all["old"].id) is None
    wider = await client.prune(3600, status=["failed", "done"], unexported=True, dry_run=True)
    assert set(wider.sessions) == named("failed", "unsent")
    with pytest.raises(Refused, match="never one that is running or waiting"):
        await client.prune(0, status="waiting")


async def test_a_schedule_prunes_until_it_is_removed(env, sid):
    async with worker(jobs) as client:
        await client.session(sid, jobs).start()
        await client.session(f"{sid}-waiting", jobs).start({"ask": True})
        await client.schedule_pruning(86400, every=86400)
        id = (await cli_json("prune", "--older-than", "0s", "--every", "1w"))["schedule"]
        await client.temporal.get_schedule_handle(id).trigger()
        await until(lambda: client.store.head(sid) is None)
        assert await client.unschedule_pruning()

    assert await ids(client) == {f"{sid}-waiting"}
    assert "30d" in (await cli("prune", "--older-than", "soon")).stderr
