"""Each sender is told of its own turn, whatever others send."""

import asyncio

import pytest
from pydantic import BaseModel

from threadline import Agent, Graph, tool
from threadline.errors import Refused
from threadline.testing import call, worker


@tool(approval=True)
def pay() -> str:
    return "paid"


class Echo(BaseModel):
    text: str


class Count(BaseModel):
    n: int = 0


desk = Agent("desk", model="scripted", tools=[pay])
typed = Agent("typed", model="scripted", output=Echo)
doubling = Graph("doubling", Count)
doubling.step(name="double")(lambda state: {"n": state.n * 2})


@pytest.fixture
async def handle(env, model, sid):
    """Each call gives a handle of its own on one session. The model echoes, and pays when it is told to."""
    model.script = lambda request: call("pay") if (said := request.messages[-1]["content"]) == "pay" else said
    async with worker(desk, typed, doubling) as client:
        yield lambda program=desk: client.session(sid, program)


async def test_messages_that_are_sent_at_once_each_get_their_own_reply_and_output(handle):
    texts = [f'{{"text": "{number}"}}' for number in range(4)]
    shared = handle(typed)
    views = await asyncio.gather(
        *map(lambda sender, text: sender.send(text), [handle(typed), handle(typed), shared, shared], texts)
    )
    assert [(view.reply, view.output) for view in views] == [(text, {"text": text[-3]}) for text in texts]


async def test_a_sender_that_looks_late_or_repeats_itself_gets_its_own_turn(handle):
    late = handle()
    await late.send("one", message_id="m1", wait=False)
    await handle().send("two")
    assert (await handle().send("pay")).status == "waiting"

    events = [event async for event in late.stream()]
    assert "".join(event.text for event in events) == "one" and events[-1].status == "idle"
    assert "ask" not in [event.type for event in events]
    repeats = [await handle().send("one", message_id="m1", wait=wait) for wait in (True, False)]
    for view in (await late.wait(), *repeats):
        assert (view.status, view.reply, view.asks) == ("idle", "one", [])
    for view in (await late.wait(), await handle().wait()):  # with no turn outstanding
        assert (view.status, view.reply, len(view.asks)) == ("waiting", None, 1)


async def test_a_queued_message_has_no_reply_until_its_own_turn(handle):
    first, second = handle(), handle()
    assert (await first.send("one", pause_after=["model"])).reply == "one"
    view = await second.send("two")
    assert (view.status, view.reply, view.queued) == ("waiting", None, 1)
    await handle().send("three")
    for _ in range(3):
        await handle().resume()
    assert "".join([event.text async for event in second.stream()]) == "two"
    assert [(await sender.wait()).reply for sender in (first, second, handle())] == ["one", "two", "three"]


async def test_a_turn_or_a_queued_message_that_was_cancelled_gets_no_later_reply(handle):
    paying, queued = handle(), handle()
    await paying.send("pay")
    await queued.send("queued")
    await handle().cancel()
    assert (await handle().send("later")).reply == "later"
    for view in (await paying.wait(), await queued.wait()):
        assert (view.status, view.reply) == ("cancelled", None)


async def test_a_start_gets_the_state_that_its_own_run_left(handle):
    assert (await handle(doubling).start({"n": 1}, message_id="m1")).state == {"n": 2}
    assert (await handle(doubling).start({"n": 10})).state == {"n": 20}
    view = await handle(doubling).start({"n": 1}, message_id="m1")
    assert (view.status, view.state) == ("done", {"n": 2}) and await handle(doubling).state() == {"n": 20}


async def test_a_sender_keeps_its_turn_through_a_refused_call_and_its_own_approval(handle):
    mine, theirs = handle(), handle()
    await mine.send("pay")
    await theirs.send("hello")
    with pytest.raises(Refused):
        await mine.answer(value="yes")
    assert (await mine.approve()).reply == "paid"
    assert (await theirs.wait()).reply == "hello"
