"""`Model(per_second=...)`. One turn in an hour stands for a wait that only the test ends."""

import asyncio
import time
from contextlib import closing

import pytest
from pydantic import BaseModel

from tests.support import entries, until
from threadline import Agent, Graph, Model, Retry, Window, connect
from threadline.edges.models.turns import Turns
from threadline.edges.steps import runner
from threadline.edges.store import open_store
from threadline.edges.store.layout import RATES
from threadline.edges.store.rates import Rates
from threadline.testing import HttpError, worker

HOURLY = 1 / 3600


def set_turn(store, seconds_from_now):
    store.db.write([RATES.where().update(turn_at=store.db.now() + seconds_from_now)])


@pytest.fixture
def store(store_url):
    with closing(open_store(store_url)) as opened:
        yield opened


@pytest.fixture
def bookings(monkeypatch):
    """Each try for a turn in this process: the model, and whether it got one."""
    seen, book = [], Rates.book

    def watched(self, model, interval, within):
        wait = book(self, model, interval, within)
        seen.append((model, wait <= within))
        return wait

    monkeypatch.setattr(Rates, "book", watched)
    return seen


@pytest.mark.all_stores
async def test_bookings_at_once_get_a_turn_each_and_none_beyond_the_near_future(store):
    waits = await asyncio.gather(*(asyncio.to_thread(store.rates.book, "a", 1000, 4500) for _ in range(8)))
    assert sorted(round(wait, -3) for wait in waits) == [0, 1000, 2000, 3000, 4000, 5000, 5000, 5000]
    assert store.rates.book("b", 1000, 2) == 0

    set_turn(store, 86_400)  # as after the database's clock was set back
    assert store.rates.book("a", 1000, 2) == pytest.approx(1000, abs=0.01)
    assert store.rates.book("a", 1, 2) <= 1  # and a deploy's new rate holds at once


async def test_the_longest_waiting_goes_next_and_one_that_gives_up_holds_nobody_back():
    turns, order = Turns(), []

    async def take(since):
        await turns.take("a", 200, since)
        order.append(since)

    waiting = [asyncio.create_task(take(since)) for since in (5, 4, 1, 3, 2)]
    await asyncio.sleep(0)
    waiting[2].cancel()
    await asyncio.wait(waiting)
    assert order == [5, 2, 3, 4]


async def test_two_rates_for_one_model_do_not_hold_each_other_back():
    turns = Turns()
    await turns.take("a", 1000)
    await turns.take("a", HOURLY, patience=10)
    slow = asyncio.create_task(turns.take("a", HOURLY))
    await asyncio.sleep(0)
    await turns.take("a", 1000, patience=10)
    with pytest.raises(TimeoutError):
        await turns.take("a", HOURLY, patience=0.01)
    assert slow.cancel()


async def test_a_wait_is_no_timeout_uses_no_attempt_and_ends_with_a_cancel(
    env, model, store, sid, bookings, monkeypatch
):
    monkeypatch.setattr(runner, "_TURN_WAIT", 0.4)
    agent = Agent("slow", model=Model("gpt-5.4-mini", per_second=HOURLY), retry=1, timeout=1.0)
    model.script = ["One", "Two"]
    async with worker(agent) as client:
        session = client.session(sid, agent)
        await session.send("First")
        await session.send("Second", wait=False)
        await until(lambda: len(bookings) > 4)  # it has gone back to the task queue for longer than its timeout
        assert len(model.requests) == 1
        set_turn(store, -3600)
        assert (await session.wait()).reply == "Two" and await entries(session, "faulted") == []

        monkeypatch.setattr(runner, "_TURN_WAIT", 3600)
        bookings.clear()
        await session.send("Third", wait=False)
        await until(lambda: bookings)
        await session.cancel()
        set_turn(store, -3600)
        model.script = ["Four"]
        assert (await session.send("Fourth")).reply == "Four"  # so the cancelled call has left the line
    assert len(model.requests) == 3


async def test_retries_fallbacks_summaries_and_calls_inside_steps_each_take_a_turn(env, model, sid, bookings):
    class State(BaseModel):
        said: str = ""

    first, second = (Model(name, per_second=1000) for name in ("first", "second"))
    agent = Agent("helper", model=first, fallback=second, retry=Retry(2, 0), window=Window(100, summarise=True))
    graph = Graph("asker", State)

    @graph.step(start=True)
    async def prompt(state, ctx):
        return {"said": await ctx.llm("One", model=first) + await ctx.llm("Two", model=first)}

    model.script = [HttpError(500), HttpError(500), "word " * 200, "A summary.", "Short.", "a", "b"]
    async with worker(agent, graph) as client:
        await client.session(sid, agent).send("Hello")
        assert (await client.session(sid).send("Again")).reply == "Short."
        await client.session(f"{sid}-graph", graph).start({})
    assert bookings == [(f"openai/{request.model} at 1000", True) for request in model.requests] and len(bookings) == 7


@pytest.mark.store("postgresql")
async def test_worker_processes_share_one_rate_and_a_killed_one_holds_nothing(deploy, client, model, sid):
    source = """
        from threadline import Agent, Model

        helper = Agent("helper", model=Model("gpt-5.4-mini", per_second=5), retry=1)
    """
    queues = [client.task_queue, f"{client.task_queue}-other"]  # so that both are sure to have work
    workers = await asyncio.gather(
        *(asyncio.to_thread(deploy, source, {"THREADLINE_TASK_QUEUE": queue}) for queue in queues)
    )
    arrived = []
    model.script = lambda _: arrived.append(time.monotonic()) or "Hi"
    with closing(await connect(task_queue=queues[1])) as other:
        kept = [client.session(f"{sid}-{n}", "helper") for n in range(8)]
        lost = [other.session(f"{sid}-other-{n}", "helper") for n in range(12)]
        await asyncio.gather(kept[0].send("Load the SDK"), lost[0].send("Load the SDK"))
        arrived.clear()
        began = time.monotonic()
        await asyncio.gather(*(session.send("Hello", wait=False) for session in kept + lost))
        await until(lambda: len(arrived) >= 12)
        workers[1].kill()
        assert [view.reply for view in await asyncio.gather(*(session.wait() for session in kept))] == ["Hi"] * 8

    # A slow machine only makes requests later, so this bound can't fail by chance.
    assert all(at - began >= count / 5 for count, at in enumerate(sorted(arrived)))
    assert [await entries(session, "faulted") for session in kept] == [[]] * 8
