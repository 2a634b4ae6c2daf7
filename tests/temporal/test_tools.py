"""Existing activities and workflows as tools, on workers that have no plugin."""

import json
from contextlib import asynccontextmanager

import pytest
from temporalio.client import Client, WorkflowExecutionStatus as Status
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from tests.support import entries, notes, open_gate, results, serving, until
from tests.temporal.plain import Bank, Kyc, charge, export, file, hold
from tests.temporal.resetting import reset_to
from threadline import Agent, Retry, Threadline, activity_tool, tool, workflow_tool
from threadline.api import stalls
from threadline.diagnosis.replay import replay
from threadline.diagnosis.verify import verify
from threadline.edges.store.cipher import new_key
from threadline.errors import DefinitionError, NoWorker
from threadline.testing import call, worker

ORDER = {"card": "visa", "cents": 5}
QUICKLY = Retry(3, delay=0.01)


@pytest.fixture
def queue(env):
    return f"plain-{env['THREADLINE_TASK_QUEUE']}"


@asynccontextmanager
async def plain_worker(server, queue, temporal=None, **options):
    given = {"activities": [charge, export, file, hold, Bank().wire], "workflows": [Kyc]}
    temporal = temporal or await Client.connect(server.address, **options)
    async with Worker(temporal, task_queue=queue, workflow_runner=UnsandboxedWorkflowRunner(), **given):
        yield


def agent_with(*tools):
    return Agent("agent", model="scripted", tools=tools)


async def replays(client, sid):
    histories = client.temporal.list_workflows(f'WorkflowId = "{sid}"').map_histories()
    await Replayer(workflows=[], plugins=[Threadline()]).replay_workflows(histories)


async def test_an_activity_runs_what_was_approved_and_is_in_the_journal_like_any_tool(server, queue, model, sid):
    asked = call("billing_charge", order={"card": "visa", "cents": "5"})
    model.script = lambda request: "Done." if results(request) else asked
    agent = agent_with(activity_tool(charge, task_queue=queue, approval=True))
    async with worker(agent) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        waiting = await session.send("Charge")
        (spec,) = agent.definition.tools
        assert spec.description.startswith("Charge a card.")
        assert spec.parameters["properties"]["currency"]["description"] == "An ISO code."
        assert waiting.asks[0].arguments["currency"] == "EUR" and not notes()
        fork = await session.fork(f"{sid}-fork")
        await session.approve()
        assert json.loads(results(model.requests[-1])[0]) == {"ref": "r", "cents": 5}
        await fork.approve(arguments={"order": {"card": "amex", "cents": 2}})
        assert [(item["type"], item["order"]) for item in notes()] == [
            ("billing.charge", "Charge(card='visa', cents=5)"),
            ("billing.charge", "Charge(card='amex', cents=2)"),
        ]
        assert "execute_tool billing_charge" in [span.name for span in await session.trace()]
        assert [found.outcome for found in await replay(client, [sid], [agent])] == ["same"] and len(notes()) == 2
        assert await verify(client, sid) == []
        await replays(client, sid)


async def test_heartbeat_details_and_final_errors_hold_and_bad_arguments_run_nothing(server, queue, model, sid):
    names = ("stolen", "flaky", "unknown", "wordy", "x" * 300_000)
    cards = [call("charge", order=ORDER | {"card": card}) for card in names]
    cards += [call("file", scans=["ab"], paid=paid) for paid in (ORDER, ORDER | {"months": 3})]
    model.script = [[call("export", pages=3), call("export", pages="all"), *cards], "Done."]
    tools = [activity_tool(fn, name=fn.__name__, task_queue=queue, retry=QUICKLY) for fn in (charge, export, file)]
    async with worker(agent_with(*tools)) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        await session.send("Go")
        said = [message["content"] for message in (await session.state())["messages"] if message["role"] == "tool"]
        await replays(client, sid)
    exported, invalid, stolen, flaky, unknown, wordy, large, filed, misread = said
    assert json.loads(exported) == [1, 2, 3] and "the arguments are invalid" in invalid
    assert (stolen, unknown) == ("Error: Declined: The card was declined", "Error: Nothing was charged")
    assert flaky == "Error: ConnectionError: The bank hung up (after 3 tries)"
    assert filed == "([b'ab'], Charge(card='visa', cents=5))" and 'could read "paid" as another value' in misread
    assert len(wordy) > 1_500_000 and "did not run" in large
    assert sorted(item["order"].split("'")[1] for item in notes()) == ["flaky"] * 3 + ["stolen", "unknown", "wordy"]


async def test_an_activity_with_effects_is_never_tried_again_unasked(server, queue, model, sid):
    model.script = [call("hold"), "Done."]
    held = activity_tool(hold, task_queue=queue, idempotent=False, timeout=0.2, retry=QUICKLY)
    async with worker(agent_with(held)) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        (ask,) = (await session.send("Go")).asks
        assert ask.kind == "unknown_outcome" and "timeout" in ask.question and len(notes()) == 1
        open_gate("hold")
        assert (await session.approve()).reply == "Done." and len(notes()) == 2


async def test_an_activity_that_ends_after_a_cancel_is_recorded_as_late(server, queue, model, sid):
    model.script = [call("hold")]
    async with worker(agent_with(activity_tool(hold, task_queue=queue))) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        await session.send("Go", wait=False)
        await until(notes)
        assert (await session.cancel()).status == "cancelled"
        open_gate("hold")
        assert [entry.name for entry in await until(lambda: entries(session, "late"), timeout=20)] == ["hold"]


async def test_a_reset_to_before_an_activity_was_scheduled_does_not_repeat_it(server, queue, model, sid):
    model.script = [call("billing_charge", order=ORDER), "Done.", "Still here."]
    async with worker(agent_with(activity_tool(charge, task_queue=queue))) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        await session.send("Go")
        events = (await client.temporal.get_workflow_handle(sid).fetch_history()).events
        scheduled = [event.activity_task_scheduled_event_attributes for event in events]
        (found,) = [item for item in scheduled if item.activity_type.name == "billing.charge"]
        await reset_to(client, sid, found.workflow_task_completed_event_id)
        assert (await session.send("And now?")).reply == "Still here." and len(notes()) == 1


async def test_aliases_secrets_and_validators_give_the_activity_the_same_value(server, queue, model, sid):
    model.script = [call("wire", transfer={"toAccount": "a", "cents": "1.5", "on": "2027-01-02", "pin": "77"}), "Ok."]
    wire = activity_tool(Bank.wire, task_queue=queue, approval=True)
    async with worker(agent_with(wire)) as client, plain_worker(server, queue, data_converter=pydantic_data_converter):
        session = client.session(sid, "agent")
        await session.send("Go")
        await session.approve()
    assert notes() == [{"name": "wire", "to_account": "a", "cents": "150.0", "on": "2027-01-02", "pin": "77"}]


async def test_with_encryption_the_plain_worker_needs_the_key_and_is_told_so(server, queue, model, sid, monkeypatch):
    monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", new_key())
    model.script = [call("billing_charge", order=ORDER), "Done."]
    async with worker(agent_with(activity_tool(charge, task_queue=queue, retry=1))) as client:
        session = client.session(sid, "agent")
        async with plain_worker(server, queue):
            assert "can't decrypt the arguments" in (await session.send("Go")).error
        async with plain_worker(server, queue, client.temporal):
            assert (await session.resume()).reply == "Done." and len(notes()) == 1
        history = await client.temporal.get_workflow_handle(sid).fetch_history()
        assert not any(b"visa" in event.SerializeToString() for event in history.events)


@pytest.mark.parametrize("kind", ["tool", "activity", "workflow"])
async def test_a_queue_with_no_worker_is_named(kind, queue, model, sid, monkeypatch):
    monkeypatch.setattr(stalls, "CHECK_EVERY", 0)
    make, target = {"tool": (tool, charge), "activity": (activity_tool, charge), "workflow": (workflow_tool, Kyc)}[kind]
    model.script = [call("far", **{"customer" if kind == "workflow" else "order": ORDER})]
    async with worker(agent_with(make(target, name="far", task_queue=queue))) as client:
        session, client.worker_timeout = client.session(sid, "agent"), 0
        with pytest.raises(NoWorker, match=f'"far" waits for task queue "{queue}"'):
            await session.send("Go")
        assert queue in (await stalls.explained(client, session.view())).error
        client.worker_timeout = 60  # the call is held up until the worker has taken the cancel in
        assert (await session.cancel()).status == "cancelled"


async def children(client, queue):
    return [found async for found in client.temporal.list_workflows(f'TaskQueue = "{queue}"')]


async def only_child(client, queue):
    (child,) = await until(lambda: children(client, queue))
    return client.temporal.get_workflow_handle(child.id)


async def continue_as_new(client, session):
    handle = client.temporal.get_workflow_handle(session.id)
    first = (await handle.describe()).run_id
    while (await handle.describe()).run_id == first:
        await handle.signal("filler")


async def has_status(handle, status):
    return (await handle.describe()).status == status


@pytest.mark.parametrize("how", ["cancel", "Temporal's cancel", "in a later run", "after a termination"])
async def test_a_child_is_cancelled_with_the_turn(how, server, queue, model, sid):
    model.script = [call("Kyc", customer=ORDER)]
    agent = agent_with(workflow_tool(Kyc.run, task_queue=queue))
    async with serving(agent, max_history_events=50) as client, plain_worker(server, queue):
        session, handle = client.session(sid, "agent"), client.temporal.get_workflow_handle(sid)
        await session.send("Go", wait=False)
        child = await only_child(client, queue)
        if how == "in a later run":
            await continue_as_new(client, session)
        elif how == "after a termination":
            await handle.terminate()
        await (handle.cancel() if how == "Temporal's cancel" else session.cancel())
        await until(lambda: has_status(child, Status.CANCELED), timeout=20)
        await replays(client, sid)


@pytest.mark.parametrize("adopted", [False, True])
async def test_a_child_that_fails_is_an_error_for_the_model(adopted, server, queue, model, sid):
    model.script = [call("Kyc", customer=ORDER), "Done."]
    agent = agent_with(workflow_tool(Kyc.run, task_queue=queue))
    async with serving(agent, max_history_events=50) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        await session.send("Go", wait=False)
        child = await only_child(client, queue)
        if adopted:
            await continue_as_new(client, session)
        await child.signal("decide", "fraud")
        await session.wait()
    assert results(model.requests[-1]) == ["Error: Fraud: It is a fraud"]
    assert agent.definition.tools[0].description == "Check a customer."


@pytest.mark.parametrize(("verdict", "asks"), [("unknown", []), ("fee", ["unknown_outcome"])])
async def test_only_a_childs_own_tool_error_says_that_it_had_no_effect(verdict, asks, server, queue, model, sid):
    model.script = [call("Kyc", customer=ORDER), "Done."]
    agent = agent_with(workflow_tool(Kyc.run, task_queue=queue, idempotent=False))
    async with worker(agent) as client, plain_worker(server, queue):
        session = client.session(sid, "agent")
        await session.send("Go", wait=False)
        await (await only_child(client, queue)).signal("decide", verdict)
        assert [ask.kind for ask in (await session.wait()).asks] == asks


APP = """
    import os
    from tests.temporal import plain
    from threadline import Agent, Threadline, workflow_tool

    kyc = workflow_tool(plain.Kyc.run, task_queue=os.environ["PLAIN"], idempotent=False)
    plugin = Threadline(Agent("agent", model="scripted", tools=[kyc]), max_history_events=50)
"""


async def test_a_child_is_started_once_across_a_new_run_a_kill_and_a_termination(
    server, queue, deploy, client, model, sid
):
    model.script = [call("Kyc", customer=ORDER), "Done."]
    process, session = deploy(APP, env={"PLAIN": queue}), client.session(sid, "agent")
    async with plain_worker(server, queue):
        await session.send("Go", wait=False)
        child = await only_child(client, queue)
        await continue_as_new(client, session)
        process.kill()
        await client.temporal.get_workflow_handle(sid).terminate()
        await child.signal("decide", "clear")
        await child.result()
        process.start()
        assert (await session.resume()).reply == "Done."
    assert json.loads(results(model.requests[-1])[0]) == {"ref": "clear", "cents": 5}
    assert len(await children(client, queue)) == 1 and not await entries(session, "faulted")
    await replays(client, sid)


def test_what_is_not_an_activity_or_a_workflow_is_refused():
    with pytest.raises(DefinitionError, match=r"@activity\.defn"):
        activity_tool(Kyc.run)
    with pytest.raises(DefinitionError, match=r"@workflow\.defn"):
        workflow_tool(charge)
