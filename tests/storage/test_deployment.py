"""The topology of docker-compose.yml, as plain processes."""

import asyncio
import re
import subprocess
from signal import SIGQUIT

import httpx2
import pytest
import yaml

from tests.support import ROOT, until
from threadline import connect
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port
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


@pytest.mark.store("postgresql")
async def test_the_web_service_is_healthy_and_serves_the_page_and_the_api_to_its_token(
    env, deploy, sid, tmp_path, monkeypatch
):
    service, port = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["web"], str(free_port())
    token = re.fullmatch(r"\$\{\w+:-(.+)\}", service["environment"]["THREADLINE_WEB_TOKEN"])[1]
    monkeypatch.setenv("THREADLINE_WEB_TOKEN", token)
    monkeypatch.setenv("THREADLINE_WEB_PORT", port)
    await asyncio.to_thread(deploy, APP)
    web = Child([word.replace("0.0.0.0", LOOPBACK) for word in service["command"]], tmp_path / "web.log")
    try:
        assert web.wait_until(lambda: "The web page is at" in web.output, 60), web.output
        subprocess.run([word.replace("8420", port) for word in service["healthcheck"]["test"][1:]], check=True)
        async with httpx2.AsyncClient(base_url=f"http://localhost:{port}", timeout=60) as http:
            assert (await http.get("/api/v1/sessions")).status_code == 401
            http.headers["Authorization"] = f"Bearer {token}"
            started = await http.post(
                f"/api/v1/sessions/{sid}/start", json={"program": "orders", "input": {"number": 2}}
            )
            assert started.is_success, started.text
            assert sid in (await http.get("/")).text
    finally:
        web.stop()
