"""Conversations through a real server, a worker and the model's HTTP API."""

import itertools
import threading
import time

import pytest

from tests.support import cli, cli_json, entries, notes, open_gate, serving, until
from threadline import Agent, Blocked
from threadline.testing import Answer, call

APP = """
from tests.support import gate, note
from threadline import Agent, Blocked

async def screen(text, ctx):
    note("screen", text=text)
    await gate("screen")
    if "evil" in text:
        raise Blocked("No.")

billing = Agent("billing", model="m")
triage = Agent("triage", model="m", handoffs=[billing], check_input=screen)
"""


@pytest.mark.all_stores
async def test_an_interrupted_reply_keeps_exactly_what_its_reader_was_given(env, model, sid):
    done = threading.Event()

    def endless():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            yield f"{number} "
            time.sleep(0.002)  # the pace of a model

    model.script = [Answer(endless()), "Stopped."]
    async with serving(Agent("shop", model="m")) as client:
        first, second, events = client.session(sid, "shop"), client.session(sid), []
        await first.send("Count", wait=False)
        try:
            async for event in first.stream():
                events.append(event)
                if event.type == "text" and second.last_sent is None:
                    await second.send("Stop", if_busy="interrupt", wait=False)
        finally:
            done.set()
        seen = "".join(event.text for event in events if event.type == "text")
        assert "reset" not in [event.type for event in events] and seen.startswith("0 ")
        assert ((await first.wait()).reply, (await second.wait()).reply) == (seen, "Stopped.")
    assert [message["content"] for message in model.requests[-1].messages] == ["Count", seen, "Stop"]


async def test_text_that_a_check_will_judge_never_goes_to_the_stream(env, model, sid, monkeypatch):
    async def judge(text, ctx):
        if await ctx.llm(f"Is this safe? {text}", model="judge") == "no":
            raise Blocked("Let me get a colleague.")

    def slowly():
        for word in ("The ", "secret ", "is ", "42."):
            yield word
            time.sleep(0.06)  # the pace of a model

    written = []
    monkeypatch.setattr("threadline.edges.store.scratch.Scratch.add_deltas", lambda *given: written.append(given))
    model.script = [Answer(slowly()), "no"]
    async with serving(Agent("shop", model="m", check_output=judge)) as client:
        session = client.session(sid, "shop")
        await session.send("Tell me", wait=False)
        texts = [event.text async for event in session.stream() if event.type == "text"]
        assert (texts, written) == (["Let me get a colleague."], [])
        assert (await session.wait()).blocked


async def test_a_kill_during_a_check_lets_nothing_through_and_the_handoff_outlives_a_worker(deploy, client, model, sid):
    model.script = [call("transfer_to_billing"), "Billing here.", "Still here."]
    worker, session = deploy(APP), client.session(sid, "triage")
    await session.send("evil", wait=False)
    await until(lambda: notes("screen"))
    worker.kill()
    open_gate("screen")
    deploy(APP)
    assert (await session.wait()).reply == "No."
    assert [entry.fault.type for entry in await entries(session, "faulted")] == ["worker_lost"]

    history = '[{"role": "user", "content": "Earlier"}]'
    view = await cli_json("send", sid, "My bill", "--history", history, "--if-busy", "steer")
    assert (view["reply"], view["agent"]) == ("Billing here.", "billing")
    assert [message["content"] for message in model.requests[0].messages] == ["Earlier", "My bill"]
    again = await cli("send", sid, "More", "--history", history)
    assert again.returncode and "has a conversation already" in " ".join(again.stderr.split())
