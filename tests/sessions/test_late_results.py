"""A payment that returns after its attempt was given up."""

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowFailureError

from tests.support import blocking_gate, entries, note, notes, open_gate, results, until
from threadline import Agent, Graph, tool
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")


def payer(timeout):
    @tool(idempotent=False, timeout=timeout)
    def pay(amount: int) -> str:
        note("pay", amount=amount)
        if amount == 100:
            blocking_gate("bank")
        return f"paid {amount}"

    return Agent("payer", model="m", tools=[pay])


async def late_results(session):
    found = await until(lambda: entries(session, "late"))
    return [(entry.arguments, entry.value, entry.settles) for entry in found]


async def test_a_result_after_the_timeout_settles_the_ask(model, sid):
    model.script = [call("pay", amount=100), "Paid."]
    async with worker(payer(timeout=0.1)) as client:
        session = client.session(sid, "payer")
        assert [ask.kind for ask in (await session.send("Pay")).asks] == ["unknown_outcome"]
        open_gate("bank")

        assert await late_results(session) == [({"amount": 100}, "paid 100", True)]
        assert (await session.wait()).reply == "Paid."
        assert results(model.requests[-1]) == ["paid 100"] and len(notes("pay")) == 1
        assert "late result pay" in [span.name for span in await session.trace()]


async def test_a_result_after_a_cancel_is_recorded_and_starts_nothing(model, sid):
    model.script = [call("pay", amount=100)]
    async with worker(payer(timeout=600)) as client:
        session = client.session(sid, "payer")
        await session.send("Pay", wait=False)
        await until(notes)
        await session.cancel()
        open_gate("bank")

        assert await late_results(session) == [({"amount": 100}, "paid 100", False)]
        assert (await session.wait()).status == "cancelled" and len(model.requests) == 1


async def test_each_of_two_payments_is_recorded_with_its_own_amount(model, sid):
    model.script = [call("pay", amount=100), "Paid."]
    async with worker(payer(timeout=2)) as client:
        session = client.session(sid, "payer")
        await session.send("Pay")
        await session.approve(arguments={"amount": 40})
        open_gate("bank")

        assert await late_results(session) == [({"amount": 100}, "paid 100", False)]
        assert results(model.requests[-1])[0].endswith("paid 40")


async def test_the_model_is_not_told_of_changed_arguments_that_never_ran(model, sid):
    model.script = [call("pay", amount=100), "Paid."]
    async with worker(payer(timeout=0.1)) as client:
        session = client.session(sid, "payer")
        await session.send("Pay")
        handle = client.temporal.get_workflow_handle(sid)
        with pytest.MonkeyPatch.context() as patch:  # the result is in the store, and its signal is still on its way
            patch.setattr("threadline.logic.engine.late.take", lambda *_: note("signal"))
            open_gate("bank")
            await until(lambda: notes("signal"))
            await handle.signal("approve", {"ask": "a1", "arguments": {"amount": 40}})

            assert await late_results(session) == [({"amount": 100}, "paid 100", True)]
        await session.wait()
        assert results(model.requests[-1]) == ["paid 100"] and len(notes("pay")) == 1


class Sum(BaseModel):
    number: int
    square: int = 0


@pytest.mark.parametrize("edit_first", [True, False])
async def test_a_step_runs_again_on_a_state_that_was_edited_after_it_timed_out(edit_first, sid):
    graph = Graph("sum", Sum)

    @graph.step(timeout=1, retry=1)
    def square(state: Sum):
        if state.number == 1000:
            blocking_gate("slow")
        return {"square": state.number**2}

    async with worker(graph) as client:
        session = client.session(sid, graph)
        assert (await session.start({"number": 1000})).status == "failed"
        if edit_first:
            await session.edit({"number": 3})
        open_gate("slow")
        assert await late_results(session) == [(None, {"square": 1_000_000}, False)]
        await session.edit({"number": 3})
        assert (await session.resume()).state == {"number": 3, "square": 9}


async def test_a_result_that_comes_after_the_workflow_has_closed_leaves_none_open(model, sid):
    model.script = [call("pay", amount=100)]
    async with worker(payer(timeout=600)) as client:
        session, handle = client.session(sid, "payer"), client.temporal.get_workflow_handle(sid)
        await session.send("Pay", wait=False)
        await until(notes)
        await handle.cancel()
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        open_gate("bank")

        assert await late_results(session) == [({"amount": 100}, "paid 100", False)]
        assert (await handle.result())["status"] == "cancelled"
