"""Restoring the store from Temporal's history."""

import asyncio
import json

import pytest

from tests.storage.helpers import desk, histories, jobs, lose
from tests.support import cli, cli_json, ran, until
from threadline.edges.housekeeping import runs
from threadline.edges.store.layout import CHECKPOINTS, SESSIONS
from threadline.errors import DamagedJournal, NotFound
from threadline.testing import call, worker

pytestmark = pytest.mark.all_stores


async def listed(client, *sessions):
    for session in sessions:
        await until(lambda: histories(client, session.id))  # noqa: B023


async def test_an_approval_goes_through_after_the_store_is_lost_with_no_worker_up(env, model, sid):
    model.script = [call("refund", amount=120), "Refunded."]
    async with worker(desk, jobs) as client:
        session, writer, reader = client.session(sid, desk), *(client.session(f"{sid}-{n}", jobs) for n in "wr")
        view = await session.send("Refund me")
        fork = await session.fork(f"a-{sid}")
        await client.memory.put(("read",), "fact", "from a client")
        await client.memory.put(("unread",), "fact", "from a client")
        await writer.start({"text": "from a session", "save": ["written"], "load": ["read"]})
        await reader.start({"text": "old", "save": ["rewritten"], "steps": 3})
    spans, forked, uses = await session.trace(), await fork.view(), await client.memory.uses(("written",), "fact")
    await listed(client, session, fork, writer, reader)
    lose(client.store)
    assert await client.sessions() == []
    await client.memory.put(("rewritten",), "fact", "since the loss")

    report = await cli_json("rebuild")

    assert (report["sessions"], report["lost"]) == (sorted([sid, fork.id, writer.id, reader.id]), [])
    assert (await session.view(), await session.trace(), await fork.view()) == (view, spans, forked)
    assert {item.namespace[0]: item.value for item in await client.memory.search(())} == {
        "read": "from a client",
        "written": "from a session",
        "rewritten": "since the loss",
    }
    assert await client.memory.uses(("written",), "fact") == uses
    assert (await client.rebuild()).restored == 0
    async with worker(desk):
        assert (await session.approve("a1")).reply == "Refunded."
    assert ran() == ["refund"]
    assert {span.span_id for span in spans} < {span.span_id for span in await session.trace()}


@pytest.mark.parametrize("rebuilt", [True, False])
async def test_an_approval_goes_through_after_the_store_is_lost_under_a_worker(env, model, sid, rebuilt):
    model.script = [call("refund", amount=120), "Refunded."]
    async with worker(desk) as client:
        session = client.session(sid, desk)
        await session.send("Refund me")
        journal = await session.checkpoints()
        lose(client.store)
        if rebuilt:
            await client.rebuild(sid)
        assert (await session.approve("a1")).reply == "Refunded."

    assert (await session.checkpoints())[: len(journal)] == journal
    assert ran() == ["refund"]


async def test_altered_and_missing_checkpoints_are_repaired(env, sid):
    async with worker(jobs) as client:
        session = client.session(sid, jobs)
        view = await session.start({"text": "pay 120", "steps": 4})
    journal, store = await session.checkpoints(), client.store
    [(body,)] = store.db.find(CHECKPOINTS.where(seq=2), "body")
    damage = [
        CHECKPOINTS.where(seq=2).update(body=body.replace(b"pay 120", b"pay 999")),
        CHECKPOINTS.where(seq=3).update(body=b"\xff not JSON"),
        CHECKPOINTS.where(seq=len(journal)).delete(),
        SESSIONS.where().update(status="failed", hash="wrong"),
    ]
    store.db.write(damage)
    with pytest.raises(DamagedJournal):
        await session.checkpoints()

    report = await client.rebuild(sid)

    assert (report.repaired, report.restored, report.lost) == (2, 1, [])
    assert await session.checkpoints() == journal and await session.view() == view
    assert [found.id for found in await client.sessions(status="done")] == [sid]
    with pytest.raises(NotFound):
        await client.rebuild(f"{sid}-absent")


async def test_rebuild_names_large_values_and_expired_runs_as_lost(env, model, sid):
    model.script = [call("fetch", word="page", times=50_000), "Read it."]
    async with worker(desk, jobs) as client:
        large, aged = client.session(f"{sid}-large", desk), client.session(f"{sid}-aged", jobs)
        first, _ = await asyncio.gather(aged.start(), large.send("Fetch"))
        expired = await runs.known(client.temporal, aged.id)
        await runs.drop(client.temporal, aged.id, expired)  # as retention does
        await runs.until_gone(client.temporal, aged.id, expired)
        await aged.start()
    await listed(client, large, aged)
    lose(client.store)

    done = await cli("rebuild", "--json")

    lost = {loss["session"]: loss["what"] for loss in json.loads(done.stdout)["lost"]}
    assert done.returncode == 1 and "2 sessions could not be restored" in done.stderr
    assert f"lacks checkpoints 1 to {first.checkpoint}" in lost[aged.id]
    assert "A value of 250002 bytes in checkpoint" in lost[large.id]
    assert (await large.view()).reply == "Read it."
