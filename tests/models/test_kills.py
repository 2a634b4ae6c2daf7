"""Streams and MCP tools across a worker's SIGKILL."""

import asyncio
import json
import sys
from pathlib import Path

from tests.models.test_stream import first_text, held, shown
from tests.support import results
from threadline.testing import call


async def test_an_approved_mcp_call_and_a_streamed_reply_outlive_two_kills(deploy, client, model, sid, tmp_path):
    log = tmp_path / "payments"
    command = json.dumps([sys.executable, str(Path(__file__).with_name("mcp_server.py")), str(log)])
    source = f"""
        from threadline import Agent, MCPServer

        teller = Agent("teller", model="gpt-5.4-mini", tools=[MCPServer(*{command}, approval=["pay"])])
    """
    cut_off, go_on = held("I have pa", "id")
    model.script = [[call("balance", account="a"), call("pay", account="a", amount=5)], cut_off, "It is paid."]
    worker = await asyncio.to_thread(deploy, source)
    session = client.session(sid, "teller")

    [ask] = (await session.send("Pay 5")).asks
    assert ask.arguments == {"account": "a", "amount": 5, "currency": "EUR"}
    worker.kill()
    await session.approve(ask.id, wait=False)
    assert not log.exists()

    await asyncio.to_thread(worker.start)
    first = await first_text(stream := session.stream())
    worker.kill()
    go_on.set()
    await asyncio.to_thread(worker.start)
    events = [first, *[event async for event in stream]]

    assert (first.text, shown(events)) == ("I have pa", "It is paid.")
    assert results(model.requests[-1]) == ['{"balance":100}', "Paid 5 EUR"]
    [(*payment, key)] = map(str.split, log.read_text().splitlines())
    assert (payment, key != "None") == (["a", "5", "EUR"], True)
