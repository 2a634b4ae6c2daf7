"""Real worker processes and a real server, ended with SIGKILL."""

import asyncio
import sqlite3
from pathlib import Path

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from tests.support import entries, notes, open_gate, ran, results, until
from threadline import connect
from threadline.errors import NoWorker, Refused
from threadline.testing import Server, call

APP = """
    import asyncio, time
    from tests.support import gate, note
    from threadline import Agent, Context, tool

    @tool
    def quick(name: str) -> str:
        note(name)
        return name

    @tool
    async def slow(ctx: Context) -> str:
        note("slow", key=ctx.idempotency_key)
        await gate("slow")
        return "slow"

    @tool(approval=True)
    async def pay(amount: int, hold: bool = False) -> str:
        note("pay", amount=amount)
        if hold:
            await gate("pay")
        note("paid")
        return f"paid {amount}"

    @tool(idempotent=False)
    async def hog() -> str:
        time.sleep(10)  # longer than the server, or the SDK, waits for a heartbeat
        await asyncio.sleep(1)
        return "hogged"

    @tool(idempotent=False)
    async def dawdle() -> str:
        await asyncio.sleep(12)
        return "dawdled"

    slowcoach = Agent("slowcoach", model="scripted", tools=[dawdle])
    agent = Agent("agent", model="scripted", instructions="Version one.", tools=[quick, slow, pay, hog])
"""


async def test_of_three_parallel_tools_only_the_one_that_was_cut_off_runs_again(deploy, client, model, sid):
    model.script = [[call("quick", name="a"), call("slow"), call("quick", name="b")], "Done."]
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("Go", wait=False)

    async def two_finished():
        return notes("slow") and len(await entries(session, "finished")) == 3

    await until(two_finished)
    worker.kill()
    open_gate("slow")
    worker.start()
    assert (await session.wait()).reply == "Done."
    assert sorted(ran()) == ["a", "b", "slow", "slow"] and len({item["key"] for item in notes("slow")}) == 1
    assert results(model.requests[-1]) == ["a", "slow", "b"] and len(model.requests) == 2
    assert [entry.fault.type for entry in await entries(session, "faulted")] == ["worker_lost"]


async def test_approving_twice_with_no_worker_runs_the_tool_once(deploy, client, model, sid):
    model.script = [call("pay", amount=120), "Paid."]
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("Pay")
    worker.kill()
    client.worker_timeout = 0
    with pytest.raises(NoWorker, match="threadline worker"):
        await session.approve("a1", by="dana")
    with pytest.raises(Refused, match="by dana"):
        await client.session(sid).approve("a1", by="eli", wait=False)
    await client.temporal.get_workflow_handle(sid).signal("approve", {"ask": "a1", "by": "eli"})
    client.worker_timeout = 60
    worker.start()
    assert (await client.session(sid).wait()).reply == "Paid."
    assert ran() == ["pay", "paid"]
    assert [entry.by for entry in await entries(session, "decided")] == ["dana"]
    assert len(await entries(session, "ignored")) == 1


async def test_a_payment_that_was_cut_off_is_never_retried_unasked(deploy, client, model, sid):
    model.script = [call("pay", amount=120, hold=True), "Noted."]
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("Pay")
    await session.approve(wait=False)
    await until(lambda: notes("pay"))
    worker.kill()
    worker.start()
    (ask,) = (await session.wait()).asks
    assert (ask.kind, ask.tool, ask.arguments["amount"]) == ("unknown_outcome", "pay", 120)
    assert (await session.answer(ask.id, "paid, says the bank")).reply == "Noted."
    assert ran() == ["pay"] and results(model.requests[-1]) == ["paid, says the bank"]


async def test_messages_during_a_turn_are_each_seen_once_and_in_order_across_a_kill(deploy, client, model, sid):
    model.script = lambda request: call("slow") if len(request.messages) == 1 else "Ok."
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("zero", wait=False)
    await until(lambda: notes("slow"))
    await session.send("one", message_id="m1", wait=False)
    await session.send("two", message_id="m2", wait=False)
    await session.send("one", message_id="m1", wait=False)
    worker.kill()
    await session.send("two", message_id="m2", wait=False)
    await session.send("three", wait=False)
    open_gate("slow")
    worker.start()
    await session.wait()
    await session.send("one", message_id="m1")
    said = [message["content"] for message in model.requests[-1].messages if message["role"] == "user"]
    assert said == ["zero", "one", "two", "three"] and len(model.requests) == 5


async def test_a_deploy_during_a_pause_changes_nothing_that_was_decided(deploy, client, model, sid, tmp_path):
    model.script = [[call("pay", amount=120), call("pay", amount=999)], "Done.", "Still here."]
    old, session = deploy(APP), client.session(sid, "agent")
    approved, rejected = (await session.send("Pay both")).asks
    old.kill()
    await session.approve(approved.id, wait=False)
    await session.reject(rejected.id, wait=False)

    without = deploy(APP.replace("[quick, slow, pay, hog]", "[quick]"))
    view = await session.wait()
    assert view.status == "failed" and 'no longer has the tool "pay"' in view.error
    without.kill()

    changed = APP.replace("approval=True", "approval=False").replace("hold: bool = False", "hold: bool = True")
    (tmp_path / "elsewhere").mkdir()
    deploy(changed.replace("Version one.", "Version two."), cwd=tmp_path / "elsewhere")
    assert (await session.resume()).reply == "Done."
    assert [item["amount"] for item in notes("pay")] == [120]

    assert (await session.send("And now?")).reply == "Still here."
    last = model.requests[-1]
    assert last.instructions == "Version two."
    assert [message["role"] for message in last.messages] == ["user", "assistant", "tool", "tool", "assistant", "user"]


async def test_a_step_that_is_slow_or_blocks_the_event_loop_is_not_taken_for_dead(deploy, client, model, sid):
    model.script = lambda request: call(request.tools[-1]) if len(request.messages) == 1 else "Done."
    deploy(APP)
    deploy(APP, env={"THREADLINE_TASK_QUEUE": sid})
    sessions = [client.session(sid, "agent"), (await connect(task_queue=sid)).session(f"{sid}-2", "slowcoach")]
    views = await asyncio.gather(*(session.send("Go") for session in sessions))
    assert [view.reply for view in views] == ["Done.", "Done."]
    assert [await entries(session, "faulted") for session in sessions] == [[], []]


async def test_a_worker_that_is_told_to_stop_finishes_its_step_first(deploy, client, model, sid):
    model.script = lambda request: call("pay", amount=1, hold=True) if len(request.messages) == 1 else "Done."
    worker, session = deploy(APP), client.session(sid, "agent")
    await session.send("Pay")
    await session.approve(wait=False)
    await until(lambda: notes("pay"))
    stopping = asyncio.create_task(asyncio.to_thread(worker.stop))
    await asyncio.to_thread(deploy, APP)
    open_gate("pay")
    await stopping
    assert (await session.wait()).reply == "Done." and ran() == ["pay", "paid"]


async def test_the_server_is_killed_during_a_step_and_during_a_pause(deploy, model, sid, monkeypatch):
    model.script = [call("pay", amount=1, hold=True), call("pay", amount=2), "Done."]
    with Server() as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        deploy(APP)
        session = (await connect()).session(sid, "agent")
        await session.send("Pay")
        await session.approve(wait=False)
        await until(lambda: notes("pay"))
        server.kill()
        open_gate("pay")
        await until(lambda: notes("paid"))
        server.start()
        assert (await session.wait()).asks[0].arguments["amount"] == 2

        server.kill()
        assert (await session.view()).status == "waiting"
        server.start()
        assert (await session.approve()).reply == "Done."
    assert [item["amount"] for item in notes("pay")] == [1, 2]


async def test_a_reset_repeats_nothing_and_a_terminated_session_resumes(deploy, client, model, sid):
    model.script = [call("quick", name="a"), call("pay", amount=5), "Paid.", call("slow"), "Again."]
    deploy(APP)
    session = client.session(sid, "agent")
    await session.send("Pay")
    await session.approve()
    handle = client.temporal.get_workflow_handle(sid)
    events = (await handle.fetch_history()).events
    tasks = [event.event_id for event in events if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
    for point in (tasks[2], tasks[0]):
        await client.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution=WorkflowExecution(
                    workflow_id=sid,
                    run_id=events[0].workflow_execution_started_event_attributes.original_execution_run_id,
                ),
                workflow_task_finish_event_id=point,
                request_id=f"{sid}-{point}",
            )
        )
        assert (await client.session(sid).wait()).reply == "Paid."
    await session.send("More", wait=False)
    await until(lambda: notes("slow"))
    await handle.terminate()
    await session.resume(wait=False)
    await until(lambda: len(notes("slow")) == 2)
    open_gate("slow")
    assert (await session.wait()).reply == "Again."
    assert ran() == ["a", "pay", "paid", "slow", "slow"] and len(model.requests) == 5


@pytest.mark.store("sqlite")
async def test_a_session_waits_for_a_locked_store_and_goes_on(deploy, client, model, sid, env):
    model.script = [call("slow"), "Done."]
    deploy(APP)
    session = client.session(sid, "agent")
    await session.send("Go", wait=False)
    await until(lambda: notes("slow"))
    lock = sqlite3.connect(Path(env["THREADLINE_HOME"]) / "threadline.db", timeout=30)
    lock.execute("BEGIN IMMEDIATE")
    open_gate("slow")
    handle = client.temporal.get_workflow_handle(sid)
    await handle.signal("approve", {"ask": "a9"})

    async def says_so():
        return "store" in await (await handle.describe()).memo_value("waiting_for", "")

    await until(says_so)
    lock.close()
    assert (await session.wait()).reply == "Done." and ran() == ["slow"]
