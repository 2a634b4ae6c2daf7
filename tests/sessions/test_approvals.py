import json
from datetime import timedelta
from decimal import Decimal

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from tests.support import entries, gate, note, notes, ran, results, until
from threadline import Agent, Context, Retry, ToolError, tool
from threadline.errors import Refused
from threadline.testing import call, worker

pytestmark = [pytest.mark.usefixtures("env"), pytest.mark.all_stores]


@tool
def look_up(order: str) -> dict:
    note("look_up")
    if order == "missing":
        raise ToolError("no such order")
    return {"order": order, "total": 120}


@tool(approval=lambda args: args["amount"] > 50)
def refund(ctx: Context, amount: Decimal, currency: str = "EUR") -> str:
    note("refund", amount=amount, key=ctx.idempotency_key)
    return f"refunded {amount} {currency}"


support = Agent("support", model="scripted", instructions="Help.", tools=[look_up, refund])


def amounts():
    return [item["amount"] for item in notes("refund")]


async def test_work_before_a_pause_runs_once_and_the_decision_is_recorded(model, sid):
    model.script = [call("look_up", order="A"), call("refund", amount=120), "Refunded."]
    async with worker(support) as client:
        session = client.session(sid, support)
        view = await session.send("Refund A")
        (ask,) = view.asks
        assert (view.status, ask.kind, ask.tool) == ("waiting", "approval", "refund")
        assert ask.arguments == {"amount": 120, "currency": "EUR"}
        assert [(found.session, found.id) for found in await client.approvals()] == [(sid, ask.id)]

        view = await session.approve(ask.id, by="dana")
        assert (view.status, view.reply, view.asks) == ("idle", "Refunded.", [])
        assert ran() == ["look_up", "refund"]
        (decision,) = await entries(session, "decided")
        assert (decision.by, decision.verdict) == ("dana", "approve") and decision.sent_at >= ask.asked_at
        assert await client.approvals() == []


async def test_a_call_below_the_threshold_needs_no_approval(model, sid):
    model.script = [call("refund", amount=20), "Done."]
    async with worker(support) as client:
        assert (await client.session(sid, "support").send("Refund")).status == "idle"
    assert amounts() == ["20"]


async def test_two_calls_of_one_gated_tool_are_two_asks_decided_in_any_order(model, sid):
    model.script = [[call("refund", amount=60), call("refund", amount=70)], "Both done."]
    async with worker(support) as client:
        session = client.session(sid, support)
        first, second = (await session.send("Refund both")).asks
        with pytest.raises(Refused, match=r"2 open asks \(a1, a2\)"):
            await session.approve()
        assert [ask.id for ask in (await session.approve(second.id)).asks] == [first.id]
        assert (await session.approve()).reply == "Both done."
    assert amounts() == ["70", "60"]
    assert len({item["key"] for item in notes("refund")}) == 2
    assert results(model.requests[-1]) == ["refunded 60 EUR", "refunded 70 EUR"]


async def test_a_rejected_call_keeps_its_place_among_the_results_and_gives_the_reason(model, sid):
    model.script = [[call("look_up", order="A"), call("refund", amount=99), call("look_up", order="missing")], "Ok."]
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Go")
        await session.reject(reason="Too much")
    first, second, third = results(model.requests[-1])
    assert json.loads(first)["order"] == "A" and "Too much" in second and third == "Error: no such order"
    assert amounts() == []


async def test_an_approval_covers_one_call_and_no_later_one(model, sid):
    model.script = [call("refund", amount=60), call("refund", amount=600)]
    async with worker(support) as client:
        session = client.session(sid, support)
        first = (await session.send("Go")).asks[0]
        second = (await session.approve(first.id)).asks[0]
        assert second.id != first.id and second.arguments["amount"] == 600
        with pytest.raises(Refused, match="settled already"):
            await session.approve(first.id)
        with pytest.raises(Refused, match="has no ask a9"):
            await session.approve("a9")
    assert amounts() == ["60"]


async def test_changed_arguments_are_checked_then_run_and_the_model_is_told(model, sid):
    model.script = [call("refund", amount=120), "Done."]
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Go")
        with pytest.raises(Refused, match="amount"):
            await session.approve(arguments={"amount": "lots"})
        with pytest.raises(Refused, match="approve or reject"):
            await session.answer(value="yes")
        assert (await session.approve(arguments={"amount": 80})).status == "idle"
    assert amounts() == ["80"]
    assert '"amount":80' in results(model.requests[-1])[0]


async def test_malformed_and_stray_signals_are_recorded_and_the_session_goes_on(model, sid):
    model.script = [call("refund", amount=120), "Done."]
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Go")
        handle = client.temporal.get_workflow_handle(sid)
        strays = [
            ("approve", ["a1"]),
            ("approve", []),
            ("approve", [{"ask": "a7"}]),
            ("approve", [{"ask": "a1", "args": {"amount": 1}}]),
            ("approve", [{"ask": "a1", "at": "yesterday"}, "extra"]),
            ("approve", [RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{\xff not json"))]),
            ("message", [{"text": {"deep": [1]}}]),
            ("message", [{"text": "x", "$large": 7}]),
            ("edit", [{"set": {"nothing": 1}}]),
            ("fork", [{"source": "x", "checkpoint": 1}]),
            ("aprove", [{"ask": "a1"}]),
        ]
        for name, arguments in strays:
            await handle.signal(name, args=arguments)

        async def all_recorded():
            return len(await entries(session, "ignored")) == len(strays)

        await until(all_recorded)
        assert (await session.view()).status == "waiting" and amounts() == []

        await handle.signal("approve", {"ask": "a1"})
        await until(amounts)
        assert (await session.wait()).reply == "Done."
        assert (await entries(session, "decided"))[0].by == client.temporal.identity


async def test_cancel_gives_open_calls_results_refuses_a_late_approval_and_the_next_request_is_valid(model, sid):
    @tool
    async def slow() -> str:
        note("slow")
        try:
            await gate("never")
        finally:
            note("stopped")

    model.script = [[call("slow"), call("refund", amount=99)], "Hello again."]
    async with worker(Agent("support", model="scripted", tools=[slow, refund])) as client:
        session = client.session(sid, "support")
        await session.send("Go", wait=False)
        await until(lambda: notes("slow"))
        assert (await session.cancel(by="dana")).status == "cancelled"
        await until(lambda: notes("stopped"))
        with pytest.raises(Refused, match="settled"):
            await session.approve("a1")
        await client.temporal.get_workflow_handle(sid).signal("approve", {"ask": "a1"})
        assert (await session.send("Hi")).reply == "Hello again."
        assert len(await entries(session, "ignored")) == 1
    assert [("cancelled" in text, "did not run" in text) for text in results(model.requests[-1])] == [
        (True, False),
        (True, True),
    ]
    assert amounts() == []


async def test_temporals_own_cancellation_cancels_the_session_and_a_message_starts_a_new_run(model, sid):
    model.script = [call("refund", amount=99), "Back."]
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Go")
        handle = client.temporal.get_workflow_handle(sid)
        await handle.cancel()

        async def closed():
            return (await handle.describe()).status.name == "CANCELED"

        await until(closed)
        assert (await session.view()).status == "cancelled"
        assert (await session.send("Hello?")).reply == "Back."
    assert len(model.requests[-1].messages) == 4


async def test_an_error_in_a_tool_with_effects_asks_what_happened_and_each_answer_is_followed(model, sid):
    @tool(idempotent=False)
    def pay(ctx: Context, to: str) -> str:
        note("pay", to=to)
        if ctx.attempt == 1:
            raise ConnectionError("reset by peer")
        return "paid"

    model.script = [[call("pay", to="a"), call("pay", to="b"), call("pay", to="c")], "Done."]
    async with worker(Agent("payer", model="scripted", tools=[pay])) as client:
        session = client.session(sid, "payer")
        asks = {ask.arguments["to"]: ask for ask in (await session.send("Pay")).asks}
        assert {ask.kind for ask in asks.values()} == {"unknown_outcome"} and "reset by peer" in asks["a"].question
        await session.approve(asks["a"].id)
        await session.reject(asks["b"].id, "The bank says no")
        await session.answer(asks["c"].id, {"receipt": 7})
    assert sorted(item["to"] for item in notes("pay")) == ["a", "a", "b", "c"]
    again, rejected, answered = results(model.requests[-1])
    assert again == "paid" and "The bank says no" in rejected and answered == '{"receipt":7}'


async def test_an_idempotent_tool_is_retried_with_one_key_and_then_the_model_gets_the_error(model, sid):
    @tool(retry=Retry(attempts=3, delay=0.01))
    def flaky(ctx: Context) -> str:
        note("flaky", key=ctx.idempotency_key)
        raise OSError("down")

    @tool(retry=1, timeout=0.05)
    async def stuck() -> str:
        await gate("never")

    model.script = [[call("flaky"), call("stuck"), call("look_up", order=[]), call("nothing")], "Sorry."]
    async with worker(Agent("a", model="scripted", tools=[flaky, stuck, look_up])) as client:
        session = client.session(sid, "a")
        assert (await session.send("Go")).reply == "Sorry."
        assert len(await entries(session, "faulted")) == 4
    assert len(notes("flaky")) == 3 and len({item["key"] for item in notes("flaky")}) == 1
    down, late, invalid, unknown = results(model.requests[-1])
    assert "down" in down and "longer than" in late and "order" in invalid and 'no tool "nothing"' in unknown


async def test_a_broken_approval_rule_fails_the_session_and_resume_goes_on_after_the_fix(model, sid):
    limits = {}

    @tool(approval=lambda args: args["amount"] > limits["refund"])
    def pay(amount: int) -> str:
        note("pay")
        return "paid"

    model.script = [call("pay", amount=5), "Done."]
    async with worker(Agent("a", model="scripted", tools=[pay])) as client:
        session = client.session(sid, "a")
        view = await session.send("Go")
        assert view.status == "failed" and 'approval rule of "pay"' in view.error and "KeyError" in view.error
        limits["refund"] = 10
        assert (await session.resume()).reply == "Done."
        with pytest.raises(Refused, match="nothing to resume"):
            await session.resume()
    assert ran() == ["pay"] and len(model.requests) == 2


async def test_a_deadline_decides_by_default_and_the_hook_is_told_of_the_ask_and_its_nearing_end(model, sid):
    @tool(approval=True, deadline=timedelta(seconds=4))
    def pay() -> str:
        note("pay")

    def hook(notice):
        note(notice.event, session=notice.session_id, tool=notice.ask.tool)

    model.script = [call("pay"), "Nobody approved."]
    async with worker(Agent("a", model="scripted", tools=[pay], on_ask=hook, remind_before=3.9)) as client:
        session = client.session(sid, "a")
        await session.send("Go", wait=False)
        await until(lambda: len(model.requests) == 2 and len(ran()) == 2)
        assert (await session.wait()).reply == "Nobody approved."
        (decision,) = await entries(session, "decided")
        assert (decision.verdict, decision.expired) == ("reject", True)
    assert sorted(ran()) == ["deadline_near", "opened"] and notes("opened")[0]["session"] == sid


async def test_a_late_approval_reads_again_and_asks_again_only_if_the_fact_changed(model, sid):
    order = {"refunded": 0}

    @tool(fresh_for=0)
    def read() -> dict:
        note("read")
        return dict(order)

    model.script = [call("read"), call("refund", amount=60), call("refund", amount=70), "Left it."]
    async with worker(Agent("a", model="scripted", tools=[read, refund])) as client:
        session = client.session(sid, "a")
        await session.send("Go")
        await session.approve()
        assert ran() == ["read", "read", "refund"]

        order["refunded"] = 120
        (ask,) = (await session.approve()).asks
        (difference,) = ask.differences
        assert (ask.kind, ask.cause, ask.arguments["amount"]) == ("approval", "stale_read", 70)
        assert (difference.before, difference.after) == ({"refunded": 0}, {"refunded": 120})
        assert [entry.changed for entry in await entries(session, "rechecked")] == [False, True]
        await session.reject(reason="Paid already")
    assert amounts() == ["60"] and '"refunded":120' in results(model.requests[-1])[-1]


async def test_approving_after_seeing_the_change_runs_the_call(model, sid):
    @tool(fresh_for=0)
    def read() -> bool:
        return bool(notes("changed"))

    model.script = [call("read"), call("refund", amount=60), "Done."]
    async with worker(Agent("a", model="scripted", tools=[read, refund])) as client:
        session = client.session(sid, "a")
        await session.send("Go")
        note("changed")
        assert (await session.approve()).status == "waiting"
        assert (await session.approve()).reply == "Done."
    assert amounts() == ["60"]
