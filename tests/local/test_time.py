"""`local`'s clock: what falls due, in which order, and who else sees it move."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from pydantic import BaseModel

from tests.support import entries
from threadline import Agent, Approval, Ask, Goto, Graph, Retry, Sleep, Wait, tool
from threadline.edges import clock
from threadline.errors import Refused
from threadline.testing import call, local

DAY, SECOND = timedelta(days=1), timedelta(seconds=1)


class Values(BaseModel):
    days: float = 0
    count: int = 0
    got: Any = None


def one_step(function, name="one", **options):
    graph = Graph(name, Values)
    graph.step(name="only", **options)(function)
    return graph


def sleeper(woken):
    graph = Graph("sleeper", Values)
    graph.step(name="nap")(lambda state: Sleep(state.days * DAY))
    graph.step(name="wake", after="nap")(lambda state, ctx: woken.append((ctx.session_id, clock.now())))
    return graph


def flaky(failures, **options):
    def step(state, ctx):
        if ctx.attempt <= failures:
            raise OSError("down")
        return {"count": ctx.attempt}

    return one_step(step, "flaky", **options)


async def test_a_deadline_passes_at_its_time_and_not_a_second_before():
    graph = one_step(lambda state: Wait("paid", into="got", deadline=3 * DAY, default="never"))
    async with local(graph) as client:
        session = client.session("s", graph)
        await session.start()
        await client.advance(3 * DAY - SECOND)
        assert (await session.view()).status == "waiting"
        await client.advance(1)
        view = await session.view()
        assert (view.status, view.state["got"]) == ("done", "never")


async def test_sessions_wake_in_order_each_at_its_own_time():
    woken, start = [], datetime(2031, 1, 1, tzinfo=UTC)
    async with local(graph := sleeper(woken), now=start) as client:
        for days in (3, 1, 9, 2):
            await client.session(f"d{days}", graph).start({"days": days}, wait=False)
        await client.advance(5 * DAY)
        assert [(id, round((at - start) / SECOND)) for id, at in woken] == [(f"d{n}", n * 86400) for n in (1, 2, 3)]
        assert abs(client.now - start - 5 * DAY) < SECOND
        await client.session("new", graph).start({"days": 1})
        assert [view.id for view in await client.sessions(status="waiting")] == ["new", "d9"]


async def test_three_sleeps_of_a_day_fit_in_three_days():
    graph = Graph("daily", Values)
    graph.step(name="nap")(lambda state: Sleep(DAY))
    graph.step(name="count", after="nap")(lambda state: Goto("nap", update={"count": state.count + 1}))
    async with local(graph) as client:
        await client.session("s", graph).start()
        await client.advance(3 * DAY)
        assert (await client.session("s").state())["count"] == 3


async def test_a_reminder_an_escalation_and_a_deadline_come_in_order(threadline_model):
    told = []

    @tool(approval=Approval(roles=["finance"], escalate_after=DAY, escalate_to=["cfo"]), deadline=10 * DAY)
    def pay() -> str:
        return "paid"

    agent = Agent("payer", model="gpt-5.4-mini", tools=[pay], on_ask=lambda notice: told.append(notice.event))
    threadline_model.script = [call("pay"), "Nobody approved."]
    async with local(agent) as client:
        await client.session("s", agent).send("Pay")
        await client.advance(2 * DAY)
        assert told == ["opened", "escalated"] and (await client.approvals())[0].escalated
        await client.advance(8 * DAY)
        assert told[2] == "deadline_near" and (await client.session("s").view()).reply == "Nobody approved."


@pytest.mark.parametrize(("wait", "reads"), [(59, 1), (61, 2)])
async def test_a_read_goes_stale_by_the_moved_clock(threadline_model, wait, reads):
    read = []
    balance = tool(name="balance", fresh_for=60)(lambda: read.append(1) or 100)
    agent = Agent("payer", model="gpt-5.4-mini", tools=[balance, tool(name="pay", approval=True)(lambda: "paid")])
    threadline_model.script = [call("balance"), call("pay"), "Paid."]
    async with local(agent) as client:
        session = client.session("s", agent)
        await session.send("Pay")
        await client.advance(wait)
        assert ((await session.approve()).reply, len(read)) == ("Paid.", reads)


async def test_memories_expire_for_the_client_and_for_a_steps_own_thread():
    def look(state, ctx):
        with ThreadPoolExecutor(1) as pool:
            return {"got": pool.submit(ctx.wait, ctx.memory.get(["user"], "code")).result() is not None}

    async with local(graph := one_step(look)) as client:
        await client.advance(30 * DAY)
        await client.memory.put(["user"], "code", "red fox", ttl=DAY)
        for found in (True, False):
            assert (await client.session("s", graph).start()).state["got"] is found
            assert bool(await client.memory.get(["user"], "code")) is found
            assert bool(await client.memory.search(["user"], "fox")) is found
            await client.advance(DAY + SECOND)


async def test_a_backoff_moves_the_clock_past_what_is_due_on_the_way_and_no_further():
    woken, retried = [], flaky(2, retry=Retry(attempts=3, delay=DAY, max_delay=9 * DAY))
    async with local(retried, graph := sleeper(woken)) as client:
        start = client.now
        for days in (2, 5):
            await client.session(f"d{days}", graph).start({"days": days})
        assert (await client.session("s", retried).start()).state["count"] == 3
        assert 3 * DAY <= client.now - start < 4 * DAY  # a backoff has jitter
        assert [(id, round((at - start) / SECOND)) for id, at in woken] == [("d2", 2 * 86400)]


async def test_a_step_that_hangs_holds_up_neither_a_retry_nor_the_test():
    gate, retried = asyncio.Event(), flaky(1, retry=Retry(delay=60))

    async def hang(state):
        await gate.wait()

    graph = one_step(hang)
    graph.step(name="ask", start=True)(lambda state: Ask("Well?", into="got", deadline=DAY, default="no"))
    async with local(graph, retried) as client:
        start = client.now
        await client.session("held", graph).start(wait=False)
        assert (await client.session("s", retried).start()).status == "done"
        with pytest.raises(TimeoutError, match=r'only in session "held"'):
            await client.advance(DAY, timeout=0.05)
        assert 60 * SECOND <= client.now - start < 90 * SECOND
        gate.set()
        await client.advance(DAY)
        assert (await client.session("held").state())["got"] == "no"


async def test_a_sleep_until_a_past_time_needs_no_advance():
    async with local(graph := one_step(lambda state: Sleep(datetime(2020, 1, 1, tzinfo=UTC)))) as client:
        await client.session("s", graph).start()
        await client.advance(0)
        assert (await client.session("s").view()).status == "done"


async def test_two_share_neither_clock_nor_store_and_the_process_keeps_its_own():
    graph = sleeper([])
    async with local(graph) as first, local(graph) as second:
        for client in (first, second):
            await client.session("s", graph).start({"days": 1})
        await first.memory.put(["a"], "key", 1)
        await first.advance(2 * DAY)
        assert [(await client.session("s").view()).status for client in (first, second)] == ["done", "waiting"]
        assert await second.memory.get(["a"], "key") is None
        assert abs(clock.now() - datetime.now(UTC)) < timedelta(hours=1)
        assert await entries(second.session("s"), "decided") == []


@pytest.mark.parametrize("by", [-1, -DAY, "3 days", None, float("nan"), datetime(2030, 1, 1)])
async def test_the_clock_moves_only_forward_by_a_length(by):
    async with local(sleeper([])) as client:
        with pytest.raises(Refused, match="timedelta or a number of seconds"):
            await client.advance(by)
