"""Which ask a decision is for, and when it was made."""

import json
from datetime import UTC, datetime

import pytest

from tests.support import entries, note, notes, results, until
from threadline import Agent, tool
from threadline.errors import Refused
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")


async def test_an_old_approval_does_nothing_in_a_session_that_took_over_its_id(model, sid):
    @tool(approval=True)
    def wire(amount: int) -> str:
        note("wire", amount=amount)
        return "sent"

    model.script = [call("wire", amount=5), "Sent.", call("wire", amount=5000)]
    async with worker(Agent("bank", model="m", tools=[wire])) as client:
        (old,) = (await client.session(sid, "bank").send("Pay")).asks
        await client.session(sid).approve()
        handle = client.temporal.get_workflow_handle(sid)
        signals = [
            event.workflow_execution_signaled_event_attributes for event in (await handle.fetch_history()).events
        ]
        (approval,) = [json.loads(found.input.payloads[0].data) for found in signals if found.signal_name == "approve"]
        await client.delete(sid)

        session = client.session(sid, "bank")
        assert (await session.send("Pay")).asks[0].id == old.id
        await handle.signal("approve", approval)
        assert "another ask" in (await until(lambda: entries(session, "ignored")))[0].reason
        with pytest.raises(Refused, match="another ask"):
            await session.approve(old.id, seal=old.seal)
        assert [item["amount"] for item in notes("wire")] == [5]


async def test_an_argument_named_at_is_not_taken_for_the_time_of_a_decision(client, model, sid):
    @tool(approval=True, deadline=8)
    def book(at: str) -> str:
        return at

    model.script = [call("book", at="noon"), "Booked."]
    booker, session = Agent("booker", model="m", tools=[book]), client.session(sid, "booker")
    async with worker(booker):
        (ask,) = (await session.send("Book")).asks
    await client.temporal.get_workflow_handle(sid).signal("approve", {"ask": "a1", "arguments": {"at": "one"}})
    await until(lambda: datetime.now(UTC) > ask.deadline)
    async with worker(booker):
        await until(lambda: entries(session, "decided"))
        await session.wait()
    assert results(model.requests[-1])[0].endswith("one")
