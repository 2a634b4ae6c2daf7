"""A session's workflow when it is idle for long, when it isn't a session at all, and when the store is away."""

import asyncio
import json
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import ActivityInboundInterceptor, Interceptor, UnsandboxedWorkflowRunner, Worker

from tests.storage.helpers import change
from tests.support import entries, gate, note, notes, open_gate, ran, results, until
from threadline import Agent, tool
from threadline.edges.temporal import workflow as session_workflow
from threadline.errors import NotFound
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")


@tool(approval=True)
def pay() -> str:
    note("pay")
    return "paid"


@tool(idempotent=False)
async def ship() -> str:
    note("ship")
    await gate("ship")
    return "shipped"


agent = Agent("agent", model="scripted", tools=[pay, ship])


async def events(handle, type):
    return [event for event in (await handle.fetch_history()).events if event.event_type == type]


# Idle sessions


@pytest.fixture
def short_idle_time(monkeypatch):
    monkeypatch.setattr(session_workflow, "_IDLE_SECONDS", 0.2)


async def closed_run(client, id):
    """Wait until the session's workflow has closed, and return its run's id."""

    async def closed():
        description = await client.temporal.get_workflow_handle(id).describe()
        return description.status != WorkflowExecutionStatus.RUNNING and description

    description = await until(closed)
    assert description.status == WorkflowExecutionStatus.COMPLETED
    return description.run_id


@pytest.mark.usefixtures("short_idle_time")
async def test_an_idle_workflow_closes_and_the_next_message_goes_on_in_a_new_run(model, sid):
    model.script = ["Hello, Ada.", "Ada."]
    async with worker(agent) as client:
        session = client.session(sid, "agent")
        before = await session.send("I am Ada.")
        spans_before = await session.trace()
        first_run = await closed_run(client, sid)
        assert await session.view() == before

        after = await session.send("Who am I?")
        assert await closed_run(client, sid) != first_run
        spans = await session.trace()

    assert (after.status, after.reply) == ("idle", "Ada.")
    assert [message["content"] for message in model.requests[-1].messages] == ["I am Ada.", "Hello, Ada.", "Who am I?"]
    assert spans[: len(spans_before)] == spans_before and {span.trace_id for span in spans} == {before.trace_id}
    assert [span.attributes["threadline.turn"] for span in spans if span.role == "attempt"] == [1, 2]
    assert [span.role for span in spans if span.parent_id not in {other.span_id for other in spans}] == ["session"]


@pytest.mark.usefixtures("short_idle_time")
async def test_a_workflow_that_waits_on_an_ask_stays_open_past_the_idle_time(model, sid):
    model.script = [call("pay"), "Hello.", "Hello again.", "Paid."]
    async with worker(agent) as client:
        session, handle = client.session(sid, "agent"), client.temporal.get_workflow_handle(sid)
        assert (await session.send("Pay")).status == "waiting"
        run = (await handle.describe()).run_id

        # Another session is the clock: it goes idle later, and closes twice.
        for _ in range(2):
            await client.session(f"{sid}-idle", "agent").send("Hi")
            await closed_run(client, f"{sid}-idle")
        assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
        assert await events(handle, EventType.EVENT_TYPE_TIMER_FIRED) == []

        assert (await session.approve()).reply == "Paid." and ran() == ["pay"]
        assert await closed_run(client, sid) == run


# Workflows that aren't sessions


@workflow.defn(name="Invoice")
class Invoice:
    @workflow.run
    async def run(self, order=None):
        return {"invoiced": order}


@pytest.mark.parametrize(
    ("arguments", "store_works"),
    [([], True), ([], False), (["order-7"], True), ([{"order": 7}], True)],
    ids=["no input", "no input and no store", "text", "an object"],
)
@pytest.mark.store("sqlite")
async def test_a_workflow_of_another_type_is_left_for_a_worker_that_has_it(arguments, store_works, env, sid):
    queue = env["THREADLINE_TASK_QUEUE"]
    async with worker(agent) as client:
        if not store_works:
            change(client.store, "ALTER TABLE sessions RENAME TO away")
        # After a second failure the server lets the task time out, and only then offers it again.
        handle = await client.temporal.start_workflow(
            "Invoice", args=arguments, id=sid, task_queue=queue, task_timeout=timedelta(seconds=4)
        )
        failed, *_ = await until(lambda: events(handle, EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED))
        assert "Invoice is not registered" in failed.workflow_task_failed_event_attributes.failure.message
        assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING

    async with Worker(
        client.temporal, task_queue=queue, workflows=[Invoice], workflow_runner=UnsandboxedWorkflowRunner()
    ):
        assert await asyncio.wait_for(handle.result(), 90) == {"invoiced": arguments[0] if arguments else None}
    if not store_works:
        change(client.store, "ALTER TABLE away RENAME TO sessions")
    assert client.store.head(sid) is None
    with pytest.raises(NotFound):
        await client.session(sid).view()


# A store outage that outlasts an activity's patience


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr("threadline.edges.temporal.steps._STORE_PATIENCE", 0.2)


async def tool_activity_results(client, id):
    """What each activity that ran a tool returned to the workflow."""
    handle = client.temporal.get_workflow_handle(id)
    tools = {
        event.event_id
        for event in await events(handle, EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)
        if event.activity_task_scheduled_event_attributes.activity_type.name == "threadline.tool"
    }
    completed = await events(handle, EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED)
    details = [event.activity_task_completed_event_attributes for event in completed]
    return [json.loads(found.result.payloads[0].data) for found in details if found.scheduled_event_id in tools]


async def assert_shipped_once_with_nobody_asked(session, model):
    view = await session.wait()
    assert (view.status, view.reply) == ("idle", "Done.")
    assert ran() == ["ship"] and results(model.requests[-1]) == ["shipped"]
    assert [entry.value for entry in await entries(session, "finished") if not entry.reply] == ["shipped"]
    assert await entries(session, "asked") == [] and await entries(session, "faulted") == []


@pytest.mark.store("postgresql")
@pytest.mark.usefixtures("short_patience")
async def test_a_result_from_a_long_store_outage_reaches_the_journal_through_the_workflow(model, postgres, sid):
    model.script = [call("ship"), "Done."]
    async with worker(agent) as client:
        session = client.session(sid, "agent")
        await session.send("Ship it", wait=False)
        await until(lambda: notes("ship"))
        await asyncio.to_thread(postgres.stop)
        try:
            open_gate("ship")
            (returned,) = await until(lambda: tool_activity_results(client, sid))
        finally:
            await asyncio.to_thread(postgres.start)
        assert "shipped" in returned["fact"]["text"]
        await assert_shipped_once_with_nobody_asked(session, model)


class Door(Interceptor):
    """Holds a tool's activity back until it is opened, so that the store can stop after the attempt is recorded."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    def intercept_activity(self, next):
        door = self

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                if activity.info().activity_type == "threadline.tool":
                    door.reached.set()
                    await until(lambda: activity.heartbeat() or door.opened.is_set())
                return await super().execute_activity(input)

        return Inbound(next)


@pytest.mark.store("postgresql")
@pytest.mark.usefixtures("short_patience")
async def test_a_step_that_could_not_start_in_a_long_store_outage_runs_once_afterwards(model, postgres, sid):
    model.script = [call("ship"), "Done."]
    door = Door()
    open_gate("ship")
    async with worker(agent, interceptors=[door]) as client:
        session = client.session(sid, "agent")
        await session.send("Ship it", wait=False)
        await until(door.reached.is_set)
        await asyncio.to_thread(postgres.stop)
        try:
            door.opened.set()
            returned = await until(lambda: tool_activity_results(client, sid))
            assert returned[0] == {"unstarted": True} and ran() == []
        finally:
            await asyncio.to_thread(postgres.start)
        await assert_shipped_once_with_nobody_asked(session, model)
