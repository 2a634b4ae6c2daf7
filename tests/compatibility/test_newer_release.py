"""Today's worker and client, beside a release that writes a format which they don't read."""

import asyncio
from contextlib import AsyncExitStack, closing
from functools import partial

import pytest
import requests
from temporalio.api.enums.v1 import EventType
from temporalio.worker import Worker

from tests.compatibility import ledger
from tests.compatibility.next_release import NEXT, NEXT_FORMAT
from tests.storage.helpers import change
from tests.support import cli, cli_json, entries, notes, open_gate, until
from threadline import Client, Threadline
from threadline.diagnosis.patterns import find_patterns
from threadline.edges.devserver.processes import free_port
from threadline.edges.steps.messages import VERSION
from threadline.edges.store.outbox import Outbox, Progress
from threadline.edges.temporal import history
from threadline.errors import NewerFormat, Refused, StoreError
from threadline.journal.formats import FORMATS
from threadline.testing import Collector, call
from threadline.web import serving

pytestmark = pytest.mark.fleet

OLDER = "from tests.compatibility.ledger import form, payer\n"
BECOME = "from tests.compatibility import next_release; next_release.become()\n"
NEWER = BECOME + OLDER
# Its definition needs the next format.
REDEFINED = f"""{BECOME}
from tests.compatibility.ledger import pay
from threadline import Agent, tool

@tool(fresh_for=60)
def balance() -> int: ...

payer = Agent("payer", model="scripted", tools=[pay, balance])
"""
# Its definition is in format 1, and its asks are not.
TIMED = f"""{BECOME}
from dataclasses import replace
from tests.compatibility.ledger import form, pay
from threadline import Agent

timed = Agent("timed", model="scripted", tools=[replace(pay, deadline=3600)])
"""


@pytest.fixture(autouse=True)
def _newer_client(model, monkeypatch):
    """The test's own client is the newer release. Commands, which are other processes, are the older."""
    model.script = ledger.script
    monkeypatch.setitem(FORMATS, NEXT, NEXT_FORMAT)


def stamps(client, session):
    return [encoded.document()["format"] for *_, encoded in client.store.rows(session)]


async def handed_back(client, session):
    async def cause():
        return await (await client.temporal.get_workflow_handle(session).describe()).memo_value("stopped", None)

    return await until(cause)


async def until_seen(client, workers):
    await until(lambda: len(client.store.workers.live(client.task_queue)) == workers)


async def test_an_older_worker_hands_a_newer_session_back_untouched(deploy, client, sid):
    newer, session = deploy(NEWER), client.session(sid, "payer")
    await session.send("Pay twice")
    assert set(stamps(client, sid)) == {1}
    await session.reject("a1", "Too much")
    before = stamps(client, sid)
    assert before.count(NEXT) == 1

    newer.kill()
    older = deploy(OLDER)
    await session.approve("a2", wait=False)
    assert f"has a checkpoint in format {NEXT}" in await handed_back(client, sid)
    with pytest.raises(StoreError, match=rf"is stopped.*format {NEXT}.*Upgrade threadline"):
        await Client(temporal=client.temporal, worker_timeout=0).session(sid, "payer").send("Well?")
    assert stamps(client, sid) == before and notes() == []
    assert older.log.count("handed back") == 1 and "Traceback" not in older.log
    assert (await client.session(f"{sid}-plain", "payer").send("Pay twice")).status == "waiting"

    newer = deploy(NEWER)  # the older worker stays up
    await until(lambda: notes("pay"))
    assert (await session.wait()).reply == "Done."
    assert [(item["amount"], item["pid"]) for item in notes()] == [(200, newer.pid)]
    assert await entries(session, "faulted") == [] and await entries(session, "ignored") == []


async def test_a_message_that_was_handed_back_keeps_its_session_from_being_pruned(deploy, client, model, sid):
    model.script = [call("pay", amount=5), "Not paid."]
    newer, session = deploy(NEWER), client.session(sid, "payer")
    await session.send("Pay")
    await session.reject("a1", "Too much")
    newer.kill()
    older = deploy(OLDER)
    await session.send("Are you there?", wait=False)
    assert f"Worker {older.pid}@" in await handed_back(client, sid)
    assert (await client.prune(0)).kept == {sid: "something was sent to it"}
    with pytest.raises(StoreError, match="is stopped"):
        await Client(temporal=client.temporal, worker_timeout=0).session(sid).wait()


@pytest.mark.parametrize("newer_worker", ["has no slot for it", "is gone"])
async def test_a_step_that_is_handed_back_until_history_is_full_runs_once_and_asks_nobody(
    newer_worker, deploy, client, model, sid
):
    model.script = [call("pay", amount=5), "Done."]
    short = "from threadline import Threadline; plugin = Threadline(payer, max_history_events=50)\n"
    newer, session = deploy(REDEFINED + short), client.session(sid, "payer")
    await session.send("Pay")
    newer.kill()
    handle = client.temporal.get_workflow_handle(sid)

    async def attempt_run():
        journal = await session.checkpoints()
        runs = [checkpoint.run for checkpoint in journal for entry in checkpoint.entries if entry.type == "attempted"]
        return len(runs) > 1 and runs[1]

    # This process is a newer worker that serves workflows, and takes no step.
    exec(REDEFINED.removeprefix(BECOME), redefined := {})
    plugins = [Threadline(redefined["payer"], max_history_events=50)]
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(
            Worker(client.temporal, task_queue=client.task_queue, plugins=plugins, no_remote_activities=True)
        )
        await session.approve(wait=False)
        run = await until(attempt_run)
        if newer_worker == "is gone":
            await stack.aclose()
        deploy(OLDER + short)  # it stays up: a step that reaches a worker just as it stops counts as cut off

        async def continued():
            return (await handle.describe()).run_id != run

        await until(continued)
    deploy(REDEFINED + short)
    assert (await session.wait()).reply == "Done."
    assert [item["amount"] for item in notes()] == [5] and len(await entries(session, "asked")) == 1
    assert {entry.fault.message for entry in await entries(session, "faulted")} == {"No worker could begin it."}


async def test_an_older_client_names_the_format_and_still_lists_the_rest(deploy, client, sid):
    deploy(TIMED)
    await client.session(sid, "timed").send("Pay twice")
    await client.session(f"{sid}-plain", "form").start()
    for command in ("show", "history", "approve", "verify"):
        done = await cli(command, sid)
        assert done.returncode == 1 and f"format {NEXT}" in done.stderr and "Upgrade threadline" in done.stderr
    listed = {view["id"]: view for view in await cli_json("list")}
    assert listed[sid]["status"] == "waiting" and f"format {NEXT}" in listed[sid]["error"]
    assert [ask["session"] for ask in await cli_json("approvals")] == [f"{sid}-plain"]
    assert len(await client.approvals()) == 2


async def test_one_newer_session_stops_no_work_on_the_whole_store(deploy, client, sid, tmp_path, monkeypatch):
    newer, ids = deploy(NEWER), [f"{sid}-a", f"{sid}-b"]
    for id in ids:
        await client.session(id, "payer").send("Pay twice")
    await client.session(ids[0]).reject("a1", "Too much")
    await client.session(ids[0]).edit({"context": {"last": "in format 1"}})
    newer.kill()

    monkeypatch.delitem(FORMATS, NEXT)
    with closing(Client(temporal=client.temporal)) as older:
        assert [ask.session for ask in await older.approvals()] == ids[1:]
        assert [found.session for found in await find_patterns(older, stuck_after=0)] == ids[1:]
        assert len(await find_patterns(older, ids[1], stuck_after=0)) == 1
        with pytest.raises(NewerFormat):
            await find_patterns(older, ids[0])
        async with serving(port=free_port(), client=older) as url:
            page = await asyncio.to_thread(requests.get, f"{url.rstrip('/')}/approvals", timeout=60)
        assert page.status_code == 200 and ids[1] in page.text and ids[0] not in page.text

    for id in ids:  # Temporal's listing can be a moment behind
        await until(partial(history.runs, client.temporal, id))
    with closing(Client(store=f"sqlite:///{tmp_path}/empty.db", temporal=client.temporal)) as empty:
        (loss,) = (await empty.rebuild()).lost
        assert loss.session == ids[0] and f"format {NEXT}" in loss.what
        assert [view.id for view in await empty.sessions()] == ids[1:]


async def test_a_newer_signal_is_refused_while_an_older_worker_lives_and_otherwise_waits(deploy, client, sid):
    older, session = deploy(OLDER), client.session(sid, "payer")
    await session.send("Pay twice")
    with pytest.raises(Refused, match=rf"Nothing was sent: signal reject.reason needs format {NEXT}.*\({older.pid}@"):
        await session.reject("a1", "Too much")

    older.kill()
    await until_seen(client, 0)
    await session.reject("a1", "Too much", wait=False)
    older.start()
    assert f"has been sent a signal in format {NEXT}" in await handed_back(client, sid)
    deploy(NEWER)
    assert [ask.id for ask in (await session.wait()).asks] == ["a2"]
    assert [entry.reason for entry in await entries(session, "decided")] == ["Too much"]
    assert await entries(session, "ignored") == []


async def test_a_raw_signal_that_only_a_live_newer_worker_knows_is_left_to_it(deploy, client, sid):
    deploy(OLDER)
    session = client.session(sid, "payer")
    await session.send("Pay twice")
    handle = client.temporal.get_workflow_handle(sid)
    await handle.signal("vouch", {"ask": "a1"})
    await until(lambda: entries(session, "ignored"))  # with no newer worker it is a mistake, and holds nothing up

    deploy(NEWER)
    await handle.signal("vouch", {"ask": "a1"})
    await until(lambda: notes("pay"))
    assert len(await entries(session, "ignored")) == 1


async def test_an_older_worker_leaves_a_program_to_a_live_worker_with_a_newer_definition(deploy, client, sid):
    newer = deploy(REDEFINED)
    older = deploy(OLDER)
    sessions = []
    while "handed back" not in older.log:
        sessions.append(client.session(f"{sid}-{len(sessions)}", "payer"))
        await sessions[-1].send("Pay twice")
    for session in sessions:
        assert stamps(client, session.id)[0] == NEXT and len(await entries(session, "defined")) == 1

    newer.kill()
    assert (await client.session(sid, "payer").send("Pay twice")).status == "waiting"
    assert set(stamps(client, sid)) == {1}


@pytest.mark.parametrize("size", [10, 300_000])
async def test_a_result_that_an_older_worker_cannot_record_is_kept_for_a_newer_one(size, deploy, client, model, sid):
    model.script = [[call("fetch", size=size), call("pay", amount=5)], "Done."]
    older, session = deploy(OLDER), client.session(sid, "payer")
    await session.send("Go", wait=False)
    await until(lambda: notes("fetch"))

    deploy(NEWER)
    await client.temporal.get_workflow_handle(sid).signal("reject", {"ask": "a1", "reason": "No", "$format": NEXT})
    await until(lambda: NEXT in stamps(client, sid))
    open_gate("fetch")
    assert (await session.wait()).reply == "Done."
    assert [item["pid"] for item in notes()] == [older.pid]
    assert [entry.value for entry in await entries(session, "finished") if not entry.reply] == ["x" * size]
    assert await entries(session, "faulted") == []


async def test_an_older_exporter_leaves_a_newer_session_to_a_newer_one(deploy, client, sid):
    newer, session = deploy(NEWER), client.session(sid, "payer")
    await session.send("Pay twice")
    await session.reject("a1", "Too much")
    await client.session(f"{sid}-plain", "form").start()
    newer.kill()
    with Collector() as collector:
        older = deploy(OLDER, env=collector.env)
        await until(lambda: collector.session(f"{sid}-plain"))
        deploy(NEWER, env=collector.env)
        wanted = {span.span_id for span in await session.trace()}
        await until(lambda: {span.span_id for span in collector.session(sid)} == wanted)
    assert "can't be made" not in older.log


def test_an_outbox_claims_past_any_number_of_sessions_that_it_has_left_to_others(client):
    for number in range(7):
        client.store.reserve(f"s{number}", "p", "q")
    change(client.store, "UPDATE sessions SET seq = 1")
    older = Outbox(client.store.db)
    for claim in older.claim("", 6):
        older.leave_to_others(claim)
        older.record([Progress(claim, 0, rest=0.0)])
    assert [claim.session for claim in older.claim("", 2)] == ["s6"]
    assert len(Outbox(client.store.db).claim("", 10)) == 6


async def test_a_run_with_newer_messages_fails_its_task_and_not_the_workflow(deploy, client, sid):
    deploy(OLDER)
    newer = {"threadline": VERSION + 1}
    handle = await client.temporal.start_workflow("payer", newer, id=sid, task_queue=client.task_queue)

    async def failures():
        events = (await handle.fetch_history()).events
        return [event for event in events if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED]

    failed = (await until(failures))[0].workflow_task_failed_event_attributes
    assert "needs a newer threadline" in failed.failure.message
    assert (await handle.describe()).close_time is None and client.store.head(sid) is None
    await handle.terminate()
