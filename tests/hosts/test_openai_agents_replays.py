"""A turn that runs again finds what it did before, though its inputs, its tools or its conversation have changed."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count

import agents
import pytest
from agents import (
    Agent,
    RunContextWrapper,
    RunHooks,
    Runner,
    SQLiteSession,
    ToolGuardrailFunctionOutput as Judgement,
    function_tool,
    handoff,
)

from tests.hosts.test_openai_agents import Fare, _scripted, fare, pay, ran  # noqa: F401
from tests.support import results
from threadline import Rules, host
from threadline.errors import DefinitionError, Refused
from threadline.hosts.openai_agents.runs import Runs
from threadline.testing import call, local


@asynccontextmanager
async def session_of(agent, **options):
    async with local(host("app", agent, **options)) as client:
        yield client.session("s", "app")


@dataclass
class Account:
    balance: int = 100


@function_tool
def debit(context: RunContextWrapper[Account]) -> str:
    ran.append("debit")
    context.context.balance -= 5
    return "Debited."


async def test_an_inner_run_is_found_again_though_its_input_has_changed(model):
    clerk, clock = Agent("clerk", model="m", tools=[debit, pay]), count()

    @function_tool
    async def delegate(context: RunContextWrapper[Account]) -> str:
        context.context.balance -= 1
        prompt = f"At {next(clock)} there is {context.context.balance}."
        return (await Runner.run(clerk, prompt, context=context.context)).final_output

    model.script = [call("delegate"), call("debit"), call("pay", amount=1), call("pay", amount=2), "Paid.", "Done."]
    async with session_of(Agent("a", model="m", tools=[delegate]), context=Account) as session:
        await session.send("Go")
        await session.approve()
        view = await session.reject()
    assert (view.reply, ran, view.state["state"]["balance"]) == ("Done.", ["debit", "pay 1"], 94)


async def matched(before, now, together=True):
    """Each run is an agent's letter and an input. The result has each one's place among the earlier, or None."""
    first, runs, found = Runs(), Runs(), []
    earlier = [await first.find(first.begin(run[0], run), []) for run in before.split()]
    begun = (runs.begin(run[0], run) for run in now.split())
    for run in list(begun) if together else begun:
        found.append(await runs.find(run, first.form()))
        if not together:
            runs.end(run)
    return [earlier.index(run) if run in earlier else None for run in found]


async def test_runs_are_matched_by_input_and_then_by_order_or_fail_by_name(monkeypatch):
    monkeypatch.setattr("threadline.hosts.openai_agents.runs._SIBLINGS", 0)
    assert await matched("a1 a2", "a2 a1 a3") == [1, 0, None]
    assert await matched("a1 b1 a2", "a3 b3 a4", together=False) == [0, 1, 2]
    assert await matched("a1 a2", "a2 a3", together=False) == [1, None]
    for before, now, together in [("a1", "b1", True), ("a1 a2", "a2 a3", True), ("a1", "a2 a1", False)]:
        with pytest.raises(DefinitionError, match='earlier run of "a"'):
            await matched(before, now, together)


async def test_a_judge_that_a_replay_leaves_out_lends_its_verdict_to_no_other(model):
    judge = Agent("judge", model="m")

    @agents.tool_input_guardrail
    async def judged(data):
        verdict = (await Runner.run(judge, data.context.tool_arguments)).final_output
        return Judgement.allow() if verdict == "fine" else Judgement.reject_content(verdict)

    wire = function_tool(lambda: "Sent.", name_override="wire", tool_input_guardrails=[judged])
    wipe = function_tool(lambda: "Gone.", name_override="wipe", tool_input_guardrails=[judged], needs_approval=True)
    model.script = [[call("wire"), call("wipe")], "fine", "bad", "Done."]
    async with session_of(Agent("a", model="m", tools=[wire, wipe])) as session:
        await session.send("Go")
        await session.approve()
    assert results(model.requests[-1]) == ["Sent.", "bad"]


class Trimming(SQLiteSession):
    async def get_items(self, limit=None):
        return (await super().get_items())[-2:]


@pytest.mark.parametrize("kind", ["kept", "lost", "as_tool", "trimming"])
async def test_an_inner_run_adds_to_its_own_session_once(model, kind):
    clerk, clock = Agent("clerk", model="m", tools=[fare, pay]), count()
    memories = [(Trimming if kind == "trimming" else SQLiteSession)("m")]

    @function_tool(name_override="clerk")
    async def delegate(input: str) -> str:
        memories.extend([SQLiteSession("m")] if kind == "lost" else [])
        return (await Runner.run(clerk, f"{input} at {next(clock)}", session=memories[-1])).final_output

    tool = clerk.as_tool("clerk", "Buys.", session=memories[0]) if kind == "as_tool" else delegate
    model.script = [call("clerk", input="Buy"), call("fare", city="Oslo"), call("pay", amount=1), "Paid.", "Done."]
    async with session_of(Agent("a", model="m", tools=[tool])) as session:
        await session.send("Go")
        view = await session.approve()
    held = await memories[-1].get_items()
    for memory in memories:
        memory.close()
    if kind == "trimming":
        assert "a Trimming as its `session`" in (view.error or view.asks[0].question)
        return
    assert [message["role"] for message in model.requests[3].messages] == ["user", *["assistant", "tool"] * 2]
    assert view.reply == "Done." and len(held) == 6 and ran == ["fare Oslo", "pay 1"]


async def test_hooks_and_the_output_get_a_typed_result_whatever_a_person_did(model):
    class Reading(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ran.append(result.price)

    @function_tool
    def quote(price: int) -> Fare:
        return Fare(price=100 // price, day="2027-03-01")

    agent = Agent("a", model="m", tools=[quote], output_type=Fare, tool_use_behavior="stop_on_first_tool")
    model.script = [call("quote", price=1), call("quote", price=0)]
    async with session_of(agent, hooks=Reading(), tools={"quote": Rules(approval=True)}) as session:
        await session.send("Go")
        view = await session.approve(arguments={"price": 2})
        assert view.output == json.loads(view.reply) == {"price": 50, "day": "2027-03-01"}
        await session.send("Again")
        (ask,) = (await session.approve()).asks
        view = await session.answer(ask.id, {"price": 7, "day": "2027-03-02"})
    assert view.output == {"price": 7, "day": "2027-03-02"} and ran == [50, 7]
    assert model.requests[-1].messages[2]["content"].startswith("The approver changed")


async def test_a_replayed_reply_has_the_tools_and_handoffs_that_were_offered(model):
    def before(context, agent):
        return not ran

    once = function_tool(lambda: ran.append("once") or "Ran.", name_override="once", is_enabled=before)
    after = function_tool(lambda: ran.append("after"), name_override="after", is_enabled=lambda *_: bool(ran))
    late = function_tool(lambda: ran.append("late"), name_override="late", is_enabled=before, needs_approval=True)
    clerk = Agent("clerk", model="m", tools=[once, after, late, pay])
    agent = Agent("a", model="m", handoffs=[handoff(clerk, is_enabled=before)])
    model.script = [
        call("transfer_to_clerk"),
        [call("once"), call("after"), call("late")],
        call("pay", amount=1),
        "Ok.",
    ]
    async with session_of(agent, run_config={"tool_not_found_behavior": "return_error_to_model"}) as session:
        await session.send("Go")
        await session.approve()
        assert (await session.approve()).reply == "Ok."
    assert ran == ["once", "pay 1"]
    assert {"Ran.", "Tool 'after' not found.", "Tool late is currently disabled."} < set(results(model.requests[-1]))


async def test_a_dropped_tool_does_not_show_what_its_guardrail_hid(model):
    hide = agents.tool_output_guardrail(lambda data: Judgement.reject_content("Hidden."))
    look = function_tool(lambda: "Secret.", name_override="look", tool_output_guardrails=[hide])
    model.script, agent = [call("look"), call("pay", amount=1)], Agent("a", model="m", tools=[pay, look])
    async with session_of(agent) as session:
        await session.send("Go")
        agent.tools.pop()
        assert "look" in (await session.approve()).error


async def test_an_edit_beside_a_waiting_call_holds_or_is_refused(model):
    others = [Agent("able", model="m", tools=[fare, pay]), Agent("unable", model="m", tools=[fare])]
    model.script = [[call("fare", city="Oslo"), call("pay", amount=1)], call("pay", amount=2), "Paid."]
    async with session_of(Agent("a", model="m", tools=[fare, pay], handoffs=others)) as session:
        messages = (await session.send("Buy")).state["messages"]
        with pytest.raises(Refused, match="can't be changed or removed"):
            await session.edit({"messages": messages[:1]})
        with pytest.raises(Refused, match='pay, which "unable" lacks'):
            await session.edit({"state": {"last_agent": "unable"}})
        messages[-1]["content"] = "Sold out."
        await session.edit({"messages": messages, "state": {"last_agent": "able"}})
        await session.approve()
        view = await session.approve()
    assert (
        view.agent == "able" and results(model.requests[-1])[0] == view.state["messages"][2]["content"] == "Sold out."
    )


@pytest.mark.parametrize(("approval", "trips"), [(False, False), (True, False), (False, True)])
async def test_arguments_that_are_changed_after_a_failure_are_judged(model, approval, trips):
    @agents.tool_input_guardrail
    def cap(data):
        if json.loads(data.context.tool_arguments)["amount"] <= 10:
            return Judgement.allow()
        return Judgement.raise_exception() if trips else Judgement.reject_content("Too much.")

    @function_tool(tool_input_guardrails=[cap], needs_approval=approval)
    def wire(amount: int) -> str:
        ran.append(amount)
        raise ConnectionError

    model.script = [call("wire", amount=1), "Sorry."]
    async with session_of(Agent("a", model="m", tools=[wire]), tools={"wire": Rules()}) as session:
        await session.send("Go")
        if approval:
            await session.approve()
        view = await session.approve(arguments={"amount": 99})
    assert ran == [1] and view.status == "idle"
    assert view.blocked if trips else results(model.requests[-1])[0].endswith("Too much.")


@pytest.mark.filterwarnings("ignore:.*The fork may run that again")
async def test_no_fork_makes_a_change_to_the_context_twice_or_loses_it(model):
    model.script = lambda request: "Ok." if results(request) else [call("debit"), call("fare", city="Oslo")]
    async with session_of(Agent("a", model="m", tools=[debit, fare]), context=Account) as session:
        await session.send("Go")

        async def balance(at):
            fork = await session.fork(f"at-{at}", at=at)
            view = await fork.wait()
            while view.asks:
                view = await fork.approve(view.asks[0].id)
            return view.state["state"]["balance"]

        checkpoints = (await session.checkpoints())[1:]
        assert set(await asyncio.gather(*(balance(checkpoint.seq) for checkpoint in checkpoints))) == {95}
