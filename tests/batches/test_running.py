"""Batches on a real server."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel
from temporalio import activity

from tests.batches.histories import activities, copies, has_every_checkpoint
from tests.chaos.stores import SqliteStore
from tests.support import entries, gate, note, notes, open_gate, ran, serving, until
from threadline import Abort, Agent, Ask, Context, Goto, Graph, Limits, Retry, tool
from threadline.diagnosis.verify import verify
from threadline.edges.steps import batch as bounds
from threadline.testing import call, local

pytestmark = pytest.mark.usefixtures("env")


@pytest.fixture(autouse=True)
def _with_no_bound_in_time(monkeypatch):
    monkeypatch.setattr(bounds, "MAX_SECONDS", 1e6)


@tool
async def look(name: str) -> str:
    note(name)
    return name


@tool
async def linger(name: str) -> str:
    note(name)
    await gate(name)
    return name


@tool(approval=True, idempotent=True)
def refund() -> str:
    return "refunded"


@tool(idempotent=False)
def mail() -> str:
    note("mail")
    return "mailed"


desk = Agent("desk", model="m", tools=[look, linger, refund, mail], batch=True)
MODEL = "m"


class Count(BaseModel):
    until: int
    size: int = 0
    n: int = 0
    log: Annotated[list[str], operator.add] = []


counter = Graph("counter", Count, limits=Limits(steps=10**9), batch=True)


@counter.step(goes_to="count")
async def count(state: Count) -> Goto:
    update = {"n": state.n + 1, "log": [str(state.n).ljust(state.size, "x")] if state.size else []}
    return Goto("count" if state.n + 1 < state.until else None, update=update)


class Work(BaseModel):
    items: list[int] = []
    results: list = []


def mapping(function, **options):
    graph = Graph("mapping", Work, batch=True)
    graph.map(function, over=lambda state: state.items, into="results", name="each", **options)
    return graph


async def settled(client, sid):
    await until(lambda: has_every_checkpoint(client, sid))
    assert await verify(client, sid) == []


@pytest.mark.all_stores
async def test_a_turn_shares_one_activity_and_each_step_keeps_its_checkpoint_and_its_span(model, sid):
    model.script = [call("look", name="a"), [call("look", name="b"), call("look", name="c")], "Done."]
    async with serving(desk) as client:
        session = client.session(sid, desk)
        assert (await session.send("Go")).reply == "Done."
        await settled(client, sid)
        assert await activities(client, sid) == [("batch", [MODEL, "look", MODEL, "look", "look", MODEL])]
        assert set((await copies(client, sid)).values()) == {1}
        spans = [span for span in await session.trace() if span.role == "attempt"]
        assert [span.attributes["threadline.batch"] for span in spans] == ["s1.1"] * 6


async def test_a_step_with_effects_or_an_approval_has_an_activity_to_itself(model, sid):
    model.script = [call("mail"), call("refund"), call("look", name="a"), "Done."]
    async with serving(desk) as client:
        session = client.session(sid, desk)
        await session.send("Go")
        assert (await session.approve()).reply == "Done."
        await settled(client, sid)
        assert await activities(client, sid) == [
            *(("batch", [MODEL]), ("tool", []), ("batch", [MODEL])),
            *(("tool", []), ("batch", [MODEL, "look", MODEL])),
        ]


async def test_a_step_beside_a_slow_one_of_the_batch_does_not_wait_for_it(model, sid):
    model.script = [[call("linger", name="slow"), call("mail")], "Done."]
    async with serving(desk) as client:
        session = client.session(sid, desk)
        await session.send("Go", wait=False)
        await until(lambda: notes("mail"))
        open_gate("slow")
        assert (await session.wait()).reply == "Done."
        assert sorted(ran()) == ["mail", "slow"] and not await entries(session, "faulted")
        await settled(client, sid)


async def test_a_slow_item_holds_up_neither_the_others_nor_a_retry(sid, monkeypatch):
    async def item(number: int, ctx: Context) -> int:
        note("item", number=number)
        await (gate("slow") if number == 1 else asyncio.sleep(0))
        if number == 2 and ctx.attempt == 1:
            raise ConnectionError("again")
        return -number

    monkeypatch.setattr(bounds, "MAX_ATTEMPTS", 12)
    graph = mapping(item, concurrency=4, retry=Retry(delay=0.3))
    async with serving(graph) as client:
        session = client.session(sid, graph)
        await session.start({"items": list(range(60))}, wait=False)
        await until(lambda: len(notes()) == 61)
        open_gate("slow")
        assert (await session.wait()).state["results"] == [-number for number in range(60)]
        assert sorted(found["number"] for found in notes()) == sorted([*range(60), 2])
        await settled(client, sid)


async def test_a_map_shares_its_checkpoints_too_and_keeps_to_its_concurrency(sid):
    at_work, most = set(), []

    async def item(number: int) -> int:
        at_work.add(number)
        most.append(len(at_work))
        await asyncio.sleep(0)
        at_work.remove(number)
        return number

    graph = mapping(item, concurrency=10)
    async with serving(graph) as client:
        view = await client.session(sid, graph).start({"items": list(range(300))})
        assert view.state["results"] == list(range(300)) and (len(most), max(most)) == (300, 10)
        await settled(client, sid)
        assert len(await activities(client, sid)) == 1 and int(view.checkpoint) < 100


async def test_large_results_that_end_together_all_reach_history(sid):
    async def item(number: int) -> str:
        return str(number).ljust(100_000, "é" if number % 2 else "x")[: 60_000 if number % 2 else None]

    graph = mapping(item, concurrency=40)
    async with serving(graph) as client:
        view = await client.session(sid, graph).start({"items": list(range(40))})
        assert [text[:2].rstrip("xé") for text in view.state["results"]] == list(map(str, range(40)))
        await settled(client, sid)
        assert not any(
            "$large" in saved.document() for *_, saved in client.store.rows(sid, until=int(view.checkpoint) - 1)
        )


async def test_a_long_session_is_cut_into_batches_and_continues_as_new(sid, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_CHECKPOINTS", 10)
    async with serving(counter, max_history_events=50) as client:
        session = client.session(sid, counter)
        view = await session.start({"until": 150, "size": 5})
        assert [int(text.rstrip("x")) for text in view.state["log"]] == list(range(150))
        assert len({item.run for item in await session.checkpoints()}) > 1 and not await entries(session, "faulted")
        await settled(client, sid)


async def test_a_raw_cancel_lands_on_a_batch_that_has_no_other_reason_to_end(sid, monkeypatch):
    for bound in ("MAX_ATTEMPTS", "MAX_CHECKPOINTS", "MAX_BYTES"):
        monkeypatch.setattr(bounds, bound, 10**9)
    async with serving(counter) as client:
        session = client.session(sid, counter)
        await session.start({"until": 10**9}, wait=False)
        await until(lambda: client.store.head(sid).seq > 20)
        await client.temporal.get_workflow_handle(sid).signal("cancel", {})
        assert (await session.wait(90)).status == "cancelled"
        await settled(client, sid)


async def test_a_cancel_interrupts_a_step_that_joined_a_batch(model, sid):
    @tool
    async def hang() -> str:
        try:
            note("began")
            await asyncio.Event().wait()
        finally:
            note("ended")

    model.script = [call("hang"), "Hello."]
    agent = Agent("desk", model="m", tools=[hang], batch=True)
    async with serving(agent) as client:
        session = client.session(sid, agent)
        await session.send("Go", wait=False)
        await until(notes)
        assert (await session.cancel()).status == "cancelled"
        await until(lambda: notes("ended"))
        assert (await session.send("Hi")).reply == "Hello."
        await settled(client, sid)


async def test_an_abort_interrupts_the_rest_of_its_own_batch(sid):
    async def hang(state: Work) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            note("ended")

    graph = Graph("aborting", Work, batch=True)
    graph.step()(hang)
    graph.step(name="stop")(lambda state: Abort("No."))
    async with serving(graph) as client:
        assert (await client.session(sid, graph).start()).status == "cancelled"
        await until(notes)
        await settled(client, sid)


async def test_history_has_a_step_before_it_makes_a_call_with_effects(client, sid):
    async def charge() -> bool:
        return await has_every_checkpoint(client, sid)

    graph = Graph("charging", Work, batch=True)
    graph.step(name="first")(lambda state: None)

    @graph.step(after="first")
    async def second(state: Work, ctx: Context) -> dict:
        return {"results": [await ctx.once("charge", charge, idempotent=False)]}

    async with serving(graph):
        assert (await client.session(sid, graph).start()).state["results"] == [True]
        await settled(client, sid)
        assert await activities(client, sid) == [("batch", ["first", "second"])]


async def test_calls_with_effects_that_come_together_wait_for_history_together(sid):
    async def item(number: int, ctx: Context) -> int:
        return await ctx.once("charge", asyncio.sleep, 0, number, idempotent=False)

    graph = mapping(item, concurrency=20)
    async with serving(graph) as client:
        assert (await client.session(sid, graph).start({"items": list(range(40))})).state["results"] == list(range(40))
        events = (await client.temporal.get_workflow_handle(sid).fetch_history()).events
        assert 1 < sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) < 10


async def test_a_worker_that_is_stopping_does_not_wait_for_a_workflow_task_that_it_will_not_take(client, sid):
    graph = Graph("charging", Work, batch=True)
    graph.step(name="first")(lambda state: None)

    @graph.step(after="first")
    async def second(state: Work, ctx: Context) -> None:
        note("began")
        await activity.wait_for_worker_shutdown()
        await ctx.once("charge", note, "charged", idempotent=False)

    async with serving(graph):
        await client.session(sid, graph).start(wait=False)
        await until(notes)
    assert (await client.session(sid).view()).status == "done" and ran() == ["began", "charged"]


async def test_an_item_that_gets_no_thread_goes_to_another_activity(sid, monkeypatch):
    def item(number: int) -> int:
        asyncio.run(gate("item"))
        return number

    monkeypatch.setattr("threadline.edges.steps.runner._THREAD_WAIT", 0.05)
    graph = mapping(item)
    async with serving(graph, max_threads=1) as client:
        session = client.session(sid, graph)
        await session.start({"items": [1, 2]}, wait=False)
        await until(lambda: entries(session, "faulted"))
        open_gate("item")
        assert (await session.wait()).state["results"] == [1, 2]
        assert not any(entry.fault.began for entry in await entries(session, "faulted"))


async def test_a_worker_that_stops_ends_its_batch_and_loses_no_step(client, sid, monkeypatch):
    for bound in ("MAX_ATTEMPTS", "MAX_CHECKPOINTS", "MAX_BYTES"):
        monkeypatch.setattr(bounds, bound, 10**9)
    session = client.session(sid, counter)
    async with serving(counter):
        await session.start({"until": 10**9}, wait=False)
        await until(lambda: client.store.head(sid).seq > 5)
    assert (await activities(client, sid))[0][1] is not None and not await entries(session, "faulted")


@pytest.mark.store("sqlite")
class TestAStoreThatGoesBackUnderABatch:
    @pytest.fixture
    async def cut(self, client, model, sid):
        """The store has lost a result, a reply and the attempt that is running."""
        replies = [call("linger", name="first"), call("linger", name="second")]
        model.script = lambda request: [*replies, "Done."][min(sum(m["role"] == "tool" for m in request.messages), 2)]
        backups = SqliteStore(Path(client.store.db.name))
        async with serving(desk):
            session = client.session(sid, desk)
            await session.send("Go", wait=False)
            await until(lambda: notes("first"))
            backups.back_up()
            open_gate("first")
            await until(lambda: notes("second"))
            backups.restore()
            yield session

    async def test_it_gets_the_batchs_checkpoints_back_and_nothing_runs_again(self, cut, client, model, sid):
        open_gate("second")
        assert (await cut.wait()).reply == "Done."
        assert ran() == ["first", "second"] and len(model.requests) == 3 and not await entries(cut, "faulted")
        await settled(client, sid)

    async def test_what_is_written_meanwhile_stands_and_only_later_steps_run_again(self, cut, client, sid):
        await cut.send("And then?", wait=False)
        await until(lambda: len(client.store.read(sid)) == 3)
        open_gate("second")
        assert (await cut.wait()).reply == "Done."
        assert ran() == ["first", "second", "second"]
        await settled(client, sid)


async def test_with_no_server_a_batched_program_runs_as_any_other():
    graph = mapping(lambda item: Ask("Which?") if item else 0)
    async with local(graph) as client:
        session = client.session("s", graph)
        await session.start({"items": [0, 1, 0]})
        assert (await session.answer(value=7)).state["results"] == [0, 7, 0]
