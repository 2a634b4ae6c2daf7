"""Tools and steps that run on another task queue than their session's."""

import pytest
from pydantic import BaseModel
from temporalio import activity

from tests.support import cli, entries, gate, note, notes, open_gate, ran, results, until
from tests.temporal.plain import hold
from threadline import Agent, Graph, activity_tool, tool
from threadline.diagnosis.verify import verify
from threadline.edges.temporal import facts
from threadline.errors import DefinitionError
from threadline.testing import call, worker


class Job(BaseModel):
    ran_on: list[str] = []


def pipeline(gpu, extra=False):
    graph = Graph("pipeline", Job)

    @graph.step(task_queue=gpu)
    async def render(state):
        return {"ran_on": [activity.info().task_queue]}

    @graph.step(after=render)
    async def publish(state):
        return {"ran_on": [*state.ran_on, activity.info().task_queue]}

    if extra:
        graph.step(after=publish, name="extra")(lambda state: {"ran_on": []})
    return graph


@pytest.fixture
def gpu(env):
    return f"gpu-{env['THREADLINE_TASK_QUEUE']}"


@pytest.mark.parametrize("other_code", [False, True])
async def test_a_step_runs_on_its_queue_and_the_session_keeps_its_own_queue_and_definition(gpu, sid, other_code):
    async with worker(pipeline(gpu)) as client, worker(pipeline(gpu, other_code), task_queue=gpu):
        session = client.session(sid, "pipeline")
        view = await session.start()
        assert (view.status, view.state) == ("done", {"ran_on": [gpu, client.task_queue]})
        assert [entry.task_queue for entry in await entries(session, "attempted")] == [gpu, None]
        assert len(await entries(session, "defined")) == 1 and client.store.head(sid).task_queue == client.task_queue


async def test_a_cancel_reaches_the_other_queue_and_a_late_result_comes_back_to_the_sessions(gpu, model, sid):
    @tool(task_queue=gpu, idempotent=False)
    async def train() -> str:
        note("began")
        try:
            await gate("never")
        except BaseException:
            await gate("finish")
        return "trained anyway"

    model.script, agent = [call("train")], Agent("agent", model="scripted", tools=[train])
    async with worker(agent) as client, worker(agent, task_queue=gpu):
        session = client.session(sid, "agent")
        await session.send("Go", wait=False)
        await until(lambda: notes("began"))
        handle = client.temporal.get_workflow_handle(sid)
        await handle.cancel()
        await until(lambda: entries(session, "cancelled"))
        open_gate("finish")
        (late,) = await until(lambda: entries(session, "late"))
        assert late.value == "trained anyway" and (await handle.describe()).task_queue == client.task_queue


def booking(queue):
    graph = Graph("booking", Job)
    graph.step(name="quote", undo=lambda state: note("unquote"))(lambda state: None)
    options = {"task_queue": queue, "idempotent": False, "undo": lambda state: note("release")}
    graph.step(name="hold", after="quote", **options)(lambda state: note("hold"))
    return graph


async def offered(client, id):
    async def pending():
        raw = (await client.temporal.get_workflow_handle(id).describe()).raw_description
        return [found for found in raw.pending_activities if found.activity_id.startswith("hold")]

    await until(pending)


async def test_a_cancel_or_a_deploy_takes_back_an_attempt_that_no_worker_took(gpu, model, sid, monkeypatch):
    monkeypatch.setattr(facts, "_MIN_OFFER", 1)
    monkeypatch.setattr(facts, "_MAX_OFFER", 1)

    def programs(queue):
        return booking(queue), Agent("agent", model="scripted", tools=[activity_tool(hold, task_queue=queue)])

    model.script = [call("hold"), "Held."]
    async with worker(*programs(gpu)) as client:
        cancelled, moved, agent = (
            client.session(f"{sid}-{n}", name) for n, name in enumerate(["booking"] * 2 + ["agent"])
        )
        await agent.send("Go", wait=False)
        for session in (moved, cancelled):
            await session.start(wait=False)
            await offered(client, session.id)
        assert (await cancelled.cancel()).status == "cancelled" and ran() == ["unquote"]
        assert not await entries(moved, "faulted")  # it was offered again, which the journal needn't know
    open_gate("hold")
    async with worker(*programs(None), activities=[hold]) as client:
        assert (await client.session(moved.id).wait(30)).status == "done"
        assert (await client.session(agent.id).wait(30)).reply == "Held." and ran() == ["unquote", "hold", "hold"]
        assert [entry.fault.began for entry in await entries(client.session(moved.id), "faulted")] == [False]
        assert await verify(client, cancelled.id) == []
        assert await client.session(cancelled.id).trace()


async def test_a_worker_that_comes_after_the_cancel_does_not_run_the_step(gpu, sid, monkeypatch):
    monkeypatch.setattr(facts, "_MIN_OFFER", 600)
    async with worker(booking(gpu)) as client:
        session = client.session(sid, "booking")
        await session.start(wait=False)
        await offered(client, sid)
        await session.cancel(wait=False)
        await until(lambda: entries(session, "aborted"))
        assert "A cancel is pending" in (await cli("show", sid)).stdout
        async with worker(booking(gpu), task_queue=gpu):
            assert (await session.wait(30)).status == "cancelled" and ran() == ["unquote"]


APP = """
    import os
    from tests.support import gate, note
    from threadline import Agent, tool

    @tool(task_queue=os.environ["THREADLINE_TASK_QUEUE"], idempotent=False)
    async def train() -> str:
        note("train")
        await gate("never")

    agent = Agent("agent", model="scripted", tools=[train])
"""


async def test_the_sessions_workers_find_that_the_last_worker_of_the_other_queue_was_killed(gpu, deploy, model, sid):
    model.script = [call("train"), "Noted."]
    train = tool(name="train", task_queue=gpu, idempotent=False)(lambda: note("on the wrong queue"))
    process = deploy(APP, env={"THREADLINE_TASK_QUEUE": gpu})
    async with worker(Agent("agent", model="scripted", tools=[train])) as client:
        session = client.session(sid, "agent")
        await session.send("Go", wait=False)
        await until(lambda: notes("train"))
        process.kill()
        (ask,) = (await session.wait(30)).asks  # sooner than a missed heartbeat would tell
        assert (ask.kind, ask.tool) == ("unknown_outcome", "train")
        await session.answer(value="it finished")
    assert results(model.requests[-1]) == ["it finished"] and len(notes()) == 1


@pytest.mark.parametrize("name", ["", " gpu", "g" * 256, 7, "/_sys/gpu"])
def test_a_bad_queue_name_is_refused_where_it_is_declared(name):
    with pytest.raises(DefinitionError, match="can't name a task queue"):
        tool(name="train", task_queue=name)(lambda: None)
    with pytest.raises(DefinitionError, match="can't name a task queue"):
        pipeline(name)
