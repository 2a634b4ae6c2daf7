"""`session.stream()`, read through a client of its own while a worker writes."""

import threading

import pytest
from pydantic import BaseModel

from threadline import tool
from threadline.errors import Refused
from threadline.testing import Answer, call


@tool(approval=True)
def pay(amount: int) -> str:
    return "Paid"


def held(first, rest, **fields):
    """An answer that stops after its first piece until the event is set."""
    go_on = threading.Event()

    def pieces():
        yield first
        go_on.wait(60)
        yield rest

    return Answer(pieces(), **fields), go_on


async def first_text(stream):
    return await anext(event async for event in stream if event.type == "text")


def shown(events):
    text = ""
    for event in events:
        text = "" if event.type == "reset" else text + event.text * (event.type == "text")
    return text


async def test_a_reader_goes_on_from_any_cursor_and_deltas_stay_out_of_history(agent, running, model, client):
    answer, go_on = held("One ", "moment", calls=[call("pay", amount=5)])
    model.script = [answer]
    async with running(agent(tools=[pay])) as session:
        await session.send("Pay", wait=False)
        first = await first_text(client.session(session.id).stream())
        assert first.text == "One "
        go_on.set()
        rest = [event async for event in client.session(session.id).stream(first.cursor)]
        history = await client.temporal.get_workflow_handle(session.id).fetch_history()
    assert shown(rest) == "moment"
    assert [(event.type, event.phase) for event in rest[-3:]] == [("step", "finished"), ("ask", None), ("rest", None)]
    assert (rest[-2].ask.tool, rest[-1].status) == ("pay", "waiting")
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert stored.count(b"One ") == stored.count(b"One moment") == 1

    replayed = [event async for event in session.stream()]
    for position, event in enumerate(replayed[:-1], 1):
        assert [later async for later in session.stream(event.cursor)] == replayed[position:]
    for cursor in ("nonsense", "99" + first.cursor):
        with pytest.raises(Refused, match="not a cursor"):
            await anext(session.stream(cursor))


async def test_a_retry_tells_readers_to_drop_the_text_even_if_they_were_away(agent, running, model, client):
    answer, go_on = held("Wrong", " start", finish="dies")
    model.script = [answer, "A right answer"]
    async with running(agent()) as session:
        await session.send("Hello", wait=False)
        stream = client.session(session.id).stream()
        first = await first_text(stream)
        go_on.set()
        stayed = [event async for event in stream]
    came_back = [event async for event in session.stream(first.cursor)]
    assert shown([first, *stayed]) == shown([first, *came_back]) == "A right answer"
    assert [event.phase for event in came_back if event.type == "step"] == ["failed", "started", "finished"]


@pytest.mark.parametrize("api", ["chat"])
async def test_a_cancel_drops_the_partial_text(agent, running, model, client):
    answer, go_on = held("Half", " of it")
    model.script = [answer]
    async with running(agent()) as session:
        await session.send("Hello", wait=False)
        first = await first_text(stream := client.session(session.id).stream())
        await session.cancel()
        go_on.set()
        rest = [event async for event in stream]
    assert (shown([first, *rest]), rest[-1].status) == ("", "cancelled")


@pytest.mark.parametrize("api", ["chat"])
async def test_an_answer_that_goes_back_for_repair_is_dropped(agent, running, model):
    class Count(BaseModel):
        n: int

    model.script = ["Three", '{"n": 3}']
    async with running(agent(output=Count)) as session:
        await session.send("Count", wait=False)
        assert shown([event async for event in session.stream()]) == '{"n": 3}'


@pytest.mark.parametrize("api", ["responses"])
async def test_the_recorded_reply_wins_over_deltas_that_differ_from_it(agent, running, model):
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hello, as recorded"}]}
    answer, go_on = held("\n\nHello", "", fields=item)
    model.script = [answer]
    async with running(agent()) as session:
        await session.send("Hello", wait=False)
        first = await first_text(stream := session.stream())
        go_on.set()
        assert shown([first, *[event async for event in stream]]) == "Hello, as recorded"
