"""`local`'s client: what works as on a server, and what is refused."""

import asyncio
import threading
from datetime import datetime

import httpx2
import pytest
from temporalio import activity

from tests.local.test_time import DAY, one_step
from tests.support import entries, until
from threadline import Agent, Wait, activity_tool, tool
from threadline.diagnosis.verify import verify
from threadline.edges.steps.recorder import Recorder
from threadline.errors import DefinitionError, NotFound, Refused, StoreError, ThreadlineError
from threadline.testing import call, local
from threadline.web import create_app

waits = one_step(lambda state: Wait("paid", into="got"))


async def test_the_users_settings_are_ignored(monkeypatch, tmp_path):
    for name in ("STORE", "ENCRYPTION_KEY", "TRACE_PER", "TASK_QUEUE"):
        monkeypatch.setenv(f"THREADLINE_{name}", "nonsense")
    for name in ("TEMPORAL_ADDRESS", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        monkeypatch.setenv(name, "not valid")
    monkeypatch.setenv("THREADLINE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    async with local(waits) as client:
        session = client.session("s", "one")
        await session.start()
        assert (await session.notify("paid", 7)).state["got"] == 7
        assert await session.trace() and await verify(client, "s") == []
    assert list(tmp_path.iterdir()) == []


async def test_a_reply_streams(threadline_model):
    threadline_model.script = ["Hello there."]
    async with local(agent := Agent("helper", model="gpt-5.4-mini")) as client:
        await client.advance(DAY)
        session = client.session("s", agent)
        await session.send("Hi", wait=False)
        assert "".join([event.text async for event in session.stream() if event.type == "text"]) == "Hello there."


async def test_the_api_and_the_page_work_over_it_and_know_that_a_worker_is_up():
    async with local(waits) as client:
        transport = httpx2.ASGITransport(create_app(client=client, token="t" * 32))
        headers = {"authorization": f"Bearer {'t' * 32}"}
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as http:
            assert (await http.post("/api/v1/sessions/s/start", json={"program": "one"})).is_success
            await client.advance(30 * DAY)
            page = await http.get("/session?id=s")
            assert page.status_code == 200 and "paid" in page.text and "No worker" not in page.text
            assert (await http.post("/api/v1/sessions/s/notify", json={"event": "paid", "value": 7})).is_success
            await client.advance(0)
            assert (await http.get("/api/v1/sessions/s")).json()["state"]["got"] == 7
        assert client.store.programs.served(client.task_queue) == {"one": True}


async def test_a_message_interrupts_a_reply(threadline_model):
    asked, ended = threading.Event(), threading.Event()

    def script(request):
        if request.messages[-1]["content"] == "Slow":
            asked.set()
            ended.wait()
        return f"Re: {request.messages[-1]['content']}"

    threadline_model.script = script
    async with local(agent := Agent("helper", model="gpt-5.4-mini")) as client:
        await client.session("s", agent).send("Slow", wait=False)
        await asyncio.to_thread(asked.wait)
        assert (await client.session("s").send("Quick", if_busy="interrupt")).reply == "Re: Quick"
        await client.advance(0)  # which would wait for a call that had not been interrupted
    ended.set()


async def test_it_can_be_used_from_another_threads_loop():
    async with local(waits) as client:
        view = await asyncio.to_thread(asyncio.run, client.session("s", waits).start())
        assert view.status == "waiting"


def test_one_whose_loop_is_not_running_says_so():
    opening = local(waits)
    with asyncio.Runner() as fixtures:
        client = fixtures.run(opening.__aenter__())
        with pytest.raises(Refused, match=r"another event loop.*loop_scope"):
            asyncio.run(client.session("s", waits).start())
        fixtures.run(opening.__aexit__(None, None, None))


async def test_the_application_may_close_the_client():
    async with local(waits) as client:
        await client.session("s", waits).start()
        client.close()
        assert (await client.session("s").notify("paid", 7)).state["got"] == 7


async def test_a_call_that_blocks_its_loop_is_refused(monkeypatch):
    monkeypatch.setattr("threadline.testing.serverless.server._BLOCKED", 0.05)
    errors = []

    def send():
        with pytest.raises(Refused, match="is blocked") as caught:
            asyncio.run(client.session("s", waits).start())
        errors.append(caught.value)

    async with local(waits) as client:
        (thread := threading.Thread(target=send)).start()
        thread.join()
        assert errors and await client.sessions() == []


async def test_a_cancel_interrupts_a_step_and_a_late_result_is_recorded(threadline_model):
    began, release, interrupted = threading.Barrier(3), threading.Event(), asyncio.Event()

    @tool
    async def look() -> str:
        try:
            await asyncio.to_thread(began.wait)
            return await asyncio.Future()
        finally:
            interrupted.set()

    @tool(idempotent=False)
    def pay() -> str:
        began.wait()
        release.wait()
        return "paid"

    threadline_model.script = [[call("look"), call("pay")]]
    async with local(agent := Agent("payer", model="gpt-5.4-mini", tools=[look, pay])) as client:
        session = client.session("s", agent)
        await session.send("Go", wait=False)
        await asyncio.to_thread(began.wait)
        assert (await session.cancel()).status == "cancelled"
        await interrupted.wait()
        release.set()
        assert [late.name for late in await until(lambda: entries(session, "late"))] == ["pay"]


async def test_a_step_for_another_task_queue_runs_here():
    async with local(graph := one_step(lambda state: {"count": 1}, task_queue="gpu")) as client:
        assert (await client.session("s", graph).start()).state["count"] == 1


async def test_an_activity_tool_fails_its_session_by_name(threadline_model):
    @activity.defn
    async def charge() -> str:
        return "charged"

    threadline_model.script = [call("charge")]
    async with local(agent := Agent("payer", model="gpt-5.4-mini", tools=[activity_tool(charge)])) as client:
        view = await client.session("s", agent).send("Go")
        assert view.status == "failed" and '"charge" is a Temporal activity' in view.error


async def test_what_needs_temporal_is_refused_by_name():
    async with local(waits) as client:
        for name, use in {
            "schedule": lambda: client.schedule("nightly", waits, cron="0 2 * * *"),
            "schedules": client.schedules,
            "delete": lambda: client.delete("s"),
            "prune": lambda: client.prune(DAY),
            "rebuild": client.rebuild,
            "rebind": client.rebind,
            "temporal": lambda: client.temporal,
        }.items():
            with pytest.raises(Refused, match=f"client.{name} needs a Temporal server"):
                await use()


async def test_wrong_use_is_named():
    with pytest.raises(DefinitionError, match="needs the agents and graphs"):
        await local().__aenter__()
    with pytest.raises(Refused, match="time zone"):
        await local(waits, now=datetime(2030, 1, 1)).__aenter__()
    async with local(waits) as client:
        with pytest.raises(NotFound, match="Known programs: one"):
            await client.session("s", "other").start()
        with pytest.raises(Refused, match="count"):
            await client.session("s", waits).start({"count": "many"})
        stranger = await client.session("t", one_step(lambda state: None, "stranger")).start()
        assert stranger.status == "failed" and "stranger" in stranger.error
        assert (await client.session("s", waits).start()).status == "waiting"
    with pytest.raises(StoreError, match="inside its `async with`"):
        await client.session("s").view()
    with pytest.raises(Refused, match="has ended"):
        await client.advance(1)


async def test_a_fault_in_the_engine_ends_the_wait(monkeypatch):
    monkeypatch.setattr(Recorder, "finish", lambda *_: 1 / 0)
    async with local(waits) as client:
        with pytest.raises(ThreadlineError, match=r'"s" can\'t go on. ZeroDivisionError'):
            await client.session("s", waits).start()
