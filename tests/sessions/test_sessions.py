import json
import math
import shutil
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pytest
from temporalio import workflow
from temporalio.client import WorkflowFailureError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.support import entries, notes, ran, results, until
from threadline import Agent, Threadline, connect, run_session, tool
from threadline.edges.devserver.processes import free_port
from threadline.edges.temporal.history import runs
from threadline.errors import NotFound, Refused, ServerUnavailable, StoreError
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")

echo = Agent("echo", model="scripted")


async def test_awkward_values_come_back_equal_or_as_their_stand_ins(model, sid):
    @tool
    def odd() -> dict:
        return {
            "nul": "a\0b",
            "surrogate": "\ud800",
            "nan": math.nan,
            "big": 2**200,
            "bytes": b"\xff",
            "decimal": Decimal("1.10"),
            "date": date(2030, 1, 2),
        }

    @tool
    def thing() -> object:
        return range

    model.script = [[call("odd"), call("thing")], "nul \0 and \udc00"]
    async with worker(Agent("a", model="scripted", tools=[odd, thing])) as client:
        session = client.session(sid, "a")
        assert (await session.send("x\0\ud800")).reply == "nul \0 and \ufffd"
        assert (await session.state())["messages"][0]["content"] == "x\0\ufffd"
    values, shown = results(model.requests[-1])
    assert shown == "<class 'range'>"
    assert json.loads(values) == {
        "nul": "a\0b",
        "surrogate": "\ufffd",
        "nan": "NaN",
        "big": 2**200,
        "bytes": {"$bytes": "/w=="},
        "decimal": "1.10",
        "date": "2030-01-02",
    }


async def test_bad_ids_programs_and_messages_are_refused_and_leave_nothing(sid):
    async with worker(echo) as client:
        for bad in ("", " x", "a\nb", "x" * 201, 7):
            with pytest.raises(Refused, match="can't be a session's id"):
                client.session(bad)
        with pytest.raises(NotFound, match=r'"ecko".*Known programs: echo'):
            await client.session(sid, "ecko").send("Hi")
        with pytest.raises(NotFound, match="needs a program"):
            await client.session(sid).send("Hi")
        with pytest.raises(Refused, match="is an agent"):
            await client.session(sid, "echo").start({})
        with pytest.raises(Refused, match="needs some text"):
            await client.session(sid, "echo").send(" ")
        with pytest.raises(NotFound, match="no session"):
            await client.session(sid).approve()
        assert await client.sessions() == []


async def test_a_message_sent_before_any_worker_is_answered_once_one_starts(client, model, sid):
    model.script = ["Hello."]
    id = f"tickets/{sid} é"
    assert (await client.session(id, "echo").send("Hi", wait=False)).status == "running"
    async with worker(echo):
        assert (await client.session(id).wait()).reply == "Hello."


async def test_reading_needs_no_server_and_acting_says_that_it_is_missing(model, sid, monkeypatch):
    model.script = ["Hello."]
    async with worker(echo) as client:
        await client.session(sid, echo).send("Hi")
    offline = await connect(f"127.0.0.1:{free_port()}")
    session = offline.session(sid)
    assert (await session.view()).reply == "Hello." and len(await session.history()) == 2 and await session.trace()
    with pytest.raises(ServerUnavailable, match="threadline server"):
        await session.send("More")


async def test_a_store_that_cannot_be_read_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("These are not a database. " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt"):
        await (await connect(store=f"sqlite:///{path}")).sessions()
    assert path.read_text() == "These are not a database. " * 100


@workflow.defn
class Caller:
    @workflow.run
    async def run(self, id: str, texts: list[str]) -> list[str]:
        return [(await run_session(id, "echo", text)).reply for text in texts]


async def test_a_plain_workflow_has_several_turns_with_one_session_and_hears_of_a_refusal(model, sid, env):
    model.script = lambda request: f"{len(request.messages)} so far"
    async with worker(echo, workflows=[Caller], workflow_runner=UnsandboxedWorkflowRunner()) as client:

        def ask(*texts):
            return client.temporal.execute_workflow(
                Caller.run, args=[sid, texts], id=f"{sid}-caller", task_queue=client.task_queue
            )

        assert await ask("one", "two") == ["1 so far", "3 so far"]
        with pytest.raises(WorkflowFailureError) as failure:
            await ask("")
        assert "empty" in str(failure.value.cause.cause)
        assert (await client.session(sid).send("three")).reply == "5 so far"


async def test_a_plain_workflow_never_finds_the_conversation_empty_after_the_store_is_lost(model, sid, tmp_path):
    model.script = lambda request: f"{len(request.messages)} so far"
    replies = []
    for _ in range(2):
        shutil.rmtree(tmp_path / "store", ignore_errors=True)
        client = await connect()
        plugin = Threadline(echo, store=f"sqlite:///{tmp_path / 'store' / 'threadline.db'}")
        options = {"workflows": [Caller], "workflow_runner": UnsandboxedWorkflowRunner(), "plugins": [plugin]}
        async with Worker(client.temporal, task_queue=client.task_queue, **options):
            replies += await client.temporal.execute_workflow(
                Caller.run, args=[sid, ["Hi"]], id=f"{sid}-caller", task_queue=client.task_queue
            )
        await until(partial(runs, client.temporal, sid))  # Temporal's listing can be a moment behind
    assert replies == ["1 so far", "3 so far"]


async def test_an_agent_can_be_started_with_temporals_own_tools(model, sid):
    model.script = ["Hello."]
    async with worker(echo) as client:
        await client.temporal.start_workflow(
            "echo", id=sid, task_queue=client.task_queue, start_signal="message", start_signal_args=[{"text": "Hi"}]
        )
        await until(client.sessions)
        assert (await client.session(sid).wait()).reply == "Hello."


PAYER = """
    from datetime import timedelta
    from tests.support import note
    from threadline import Agent, tool
    from threadline.edges import clock

    clock.seconds = lambda seconds=clock.seconds: seconds() + {days} * 24 * 3600

    @tool(fresh_for=timedelta(days=7))
    def balance() -> int:
        note("balance")
        return 100

    @tool(approval=True)
    def pay() -> str:
        note("pay")
        return "paid"

    payer = Agent("payer", model="scripted", tools=[balance, pay])
"""


async def test_a_pause_of_thirty_days_needs_no_process_and_nothing_in_temporal_ends_it(deploy, client, model, sid):
    """The server's clock can't be moved. So the worker's is, and the server is shown to hold no time limit."""
    model.script = [call("balance"), call("pay"), "Paid."]
    today, session = deploy(PAYER.format(days=0)), client.session(sid, "payer")
    await session.send("Pay")
    handle = client.temporal.get_workflow_handle(sid)

    async def parked():
        events = (await handle.fetch_history()).events
        return events if any(event.HasField("timer_started_event_attributes") for event in events) else None

    events = await until(parked)
    today.kill()
    started, described = events[0].workflow_execution_started_event_attributes, await handle.describe()
    assert not started.workflow_execution_timeout.seconds and not started.workflow_run_timeout.seconds
    assert not described.raw_description.pending_activities
    timers = [event.timer_started_event_attributes.start_to_fire_timeout.seconds for event in events]
    assert min(filter(None, timers)) > timedelta(days=30).total_seconds()

    deploy(PAYER.format(days=30))
    view = await session.approve()
    assert view.reply == "Paid." and view.updated_at - view.created_at >= timedelta(days=30)
    assert ran() == ["balance", "balance", "pay"] and len(notes("pay")) == 1
    assert len({span.trace_id for span in await session.trace()}) == 1 and await entries(session, "faulted") == []
