"""The topology of docker-compose.yml, as plain processes."""

import asyncio
from signal import SIGQUIT

import pytest

from tests.support import until
from threadline import connect
from threadline.edges.store.cipher import SETTING, new_key
from threadline.errors import StoreUnavailable
from threadline.testing import Collector

pytestmark = pytest.mark.fleet

SESSIONS = 200

APP = """
import operator
from typing import Annotated
from pydantic import BaseModel
from threadline import Context, Graph, Retry

class Order(BaseModel):
    number: int
    trail: Annotated[list[str], operator.add] = []

orders = Graph("orders", Order)
patient = Retry(attempts=10, delay=0.1, max_delay=1)

@orders.step(retry=patient)
async def book(state: Order, ctx: Context):
    await ctx.memory.put(("orders",), str(state.number), state.number * 2)
    return {"trail": ["booked"]}

@orders.step(after=book, retry=patient)
async def ship(state: Order, ctx: Context):
    return {"trail": [f"shipped {(await ctx.memory.get(('orders',), str(state.number))).value}"]}
"""


@pytest.mark.store("postgresql")
async def test_three_workers_finish_every_session_and_span_through_kills_and_a_database_crash(
    env, deploy, postgres, sid, monkeypatch
):
    monkeypatch.setenv(SETTING, new_key())
    client = await connect()
    sessions = [client.session(f"{sid}-{number}", "orders") for number in range(SESSIONS)]

    async def finished(count):
        def enough():
            try:
                return client.store.db.query("SELECT COUNT(*) FROM sessions WHERE status = 'done'")[0][0] >= count
            except StoreUnavailable:
                return False

        await until(lambda: asyncio.to_thread(enough), timeout=180)

    def crash():
        postgres.stop(SIGQUIT)
        postgres.start()

    with Collector() as collector:
        workers = await asyncio.gather(*(asyncio.to_thread(deploy, APP, collector.env) for _ in range(3)))
        # Each blow falls while a new wave of sessions is under way.
        blows = [workers[0].kill, crash, workers[1].kill, workers[2].kill]
        wave = SESSIONS // len(blows)
        for first, blow in zip(range(0, SESSIONS, wave), blows, strict=True):
            await asyncio.gather(*(sessions[n].start({"number": n}, wait=False) for n in range(first, first + wave)))
            await asyncio.to_thread(blow)
            assert await client.sessions(status="running", limit=1), "the blow fell on an idle system"
            await asyncio.gather(*(asyncio.to_thread(process.start) for process in workers))
            await finished(first + wave // 2)
        await finished(SESSIONS)

        spans = [span.span_id for session in sessions for span in await session.trace()]
        await asyncio.to_thread(collector.wait_for, spans, 120)

    for number, session in enumerate(sessions):
        assert await session.state() == {"number": number, "trail": ["booked", f"shipped {number * 2}"]}
    assert [item.version for item in await client.memory.search(("orders",), limit=999)] == [1] * SESSIONS
    assert len(set(spans)) >= 5 * SESSIONS
    client.close()
