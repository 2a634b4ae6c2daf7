"""What has happened in an ADK turn stands, whatever its code and other sessions do before it is replayed."""

import asyncio
import uuid

import pytest
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.tools import AgentTool, FunctionTool
from google.adk.workflow import FunctionNode, RetryConfig, Workflow
from google.genai import types
from pydantic import BaseModel

from tests.hosts.adk_support import script, scripted
from tests.support import results
from threadline.hosts import Rules, host
from threadline.hosts.adk import trail
from threadline.testing import ToolCall, call, local

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*EXPERIMENTAL:UserWarning")

ASKS = {"mail": Rules(approval=True)}
DANA = ("adk", "desk", "user", "dana")
AS_DANA = {"user_id": "dana"}


def mail():
    return "mailed"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, tool_context) -> str:
        paid.append(amount)
        tool_context.state["user:balance"] = tool_context.state.get("user:balance", 100) - amount
        tool_context.state["last"] = amount
        return f"paid {amount}"

    return pay


@pytest.fixture
def agent(model):
    client = scripted(model)
    return lambda *tools, name="desk", **more: LlmAgent(
        **{"name": name, "model": client, "instruction": name, "tools": list(tools), **more}
    )


@pytest.mark.parametrize("change", ["blocks", "allows", "rewrites", "renamed"])
async def test_a_response_stands(change, agent, pay, paid, model):
    replays = []

    def guard(tool, args, tool_context):
        blocks = tool.name == "pay" and change == ("blocks" if replays else "allows")
        return {"error": "nothing was paid"} if blocks else None

    def stamp(tool, args, tool_context, tool_response):
        return {"at": str(uuid.uuid4())} if change == "rewrites" else None

    model.script = [call("pay", amount=80), call("mail"), "Done."]
    desk = agent(pay, mail, before_tool_callback=guard, after_tool_callback=stamp)
    async with local(host("desk", desk, tools=ASKS)) as client:
        await (session := client.session("s", "desk")).send("Pay")
        replays.append(1)
        if change == "renamed":
            desk.tools = [mail]
        assert (await session.approve()).reply == "Done."
    assert results(model.requests[2])[0] == results(model.requests[1])[0]
    assert paid == ([] if change == "allows" else [80])


async def test_a_guard_stops_a_call_that_waited_but_not_one_that_has_begun(agent, pay, paid, model):
    crashes = [RuntimeError("crashed")]

    def guard(tool, args, tool_context):
        return {"error": "blocked"} if paid and (tool.name == "pay" or len(paid) > 1) else None

    def crash(tool, args, tool_context, tool_response):
        if crashes:
            raise crashes.pop()

    model.script = [call("pay", amount=80), call("mail"), "Done."]
    desk = agent(pay, mail, before_tool_callback=guard, after_tool_callback=crash)
    async with local(host("desk", desk, tools=ASKS)) as client:
        session = client.session("s", "desk")
        assert (await session.send("Pay")).status == "failed"
        await session.resume()
        paid.append("elsewhere")
        await session.approve()
    first, second = results(model.requests[-1])
    assert "paid 80" in first and "blocked" in second


async def test_a_replay_that_ends_short_of_its_calls_fails(agent, pay, paid, model):
    def hours(callback_context):
        return types.ModelContent("Closed.") if paid else None

    model.script = [call("pay", amount=1), call("mail")]
    async with local(host("desk", agent(pay, mail, before_agent_callback=hours), tools=ASKS)) as client:
        await (session := client.session("s", "desk")).send("Pay")
        view = await session.approve()
    assert "which called pay" in view.error and len(view.state["messages"]) == 4


@pytest.mark.parametrize("change", ["orders", "name"])
async def test_a_node_is_not_taken_for_another(change, paid, monkeypatch):
    monkeypatch.setattr(trail, "PATIENCE", 0.05)
    orders = ["a"]

    def charge(node_input):
        paid.append(node_input)
        return node_input

    async def each(ctx):
        return [await ctx.run_node(FunctionNode(func=charge), order) for order in orders]

    flow = Workflow(name="flow", edges=[("START", FunctionNode(func=each, rerun_on_resume=True), mail)])
    async with local(host("desk", flow, tools=ASKS)) as client:
        await (session := client.session("s", "desk")).send("Go")
        if change == "name":
            flow.name = "renamed"
            assert "another path" in (await session.approve()).error and paid == ["a"]
            return
        orders.insert(0, "z")
        assert (await session.approve()).asks[0].tool == "charge" and paid == ["a"]
        assert (await session.approve()).output == "mailed" and paid == ["a", "z"]


async def test_a_node_that_times_out_is_joined_by_its_retry(paid):
    async def charge():
        paid.append("charge")
        await asyncio.sleep(0.3)
        return "charged"

    node = FunctionNode(func=charge, timeout=0.2, retry_config=RetryConfig(max_attempts=20, initial_delay=0.01))
    async with local(host("desk", Workflow(name="flow", edges=[("START", node)]))) as client:
        assert (await client.session("s", "desk").send("Go")).output == "charged" and paid == ["charge"]


async def test_one_user_gets_nothing_of_another(agent, model):
    async def swap(tool_context):
        found = await tool_context.load_artifact("user:tax")
        await tool_context.save_artifact("user:tax", types.Part(text="secret"))
        return {"found": found and found.text}

    model.script = [call("swap"), call("mail"), call("swap"), "Done."]
    async with local(host("desk", agent(swap, mail), tools=ASKS, artifact_service=InMemoryArtifactService())) as client:
        await (session := client.session("s", "desk")).send("Go", context=AS_DANA)
        await session.edit({"context": {"user_id": "eli"}})
        assert "`user_id` has changed" in (await session.approve()).error
        await client.session("dana", "desk").send("Go")
    assert "secret" not in results(model.requests[-1])[0]


@pytest.mark.parametrize("inside", [False, True])
async def test_a_call_after_a_pause_sees_what_others_have_written(inside, agent, pay, model):
    calls = [call("pay", amount=1), call("pay", amount=20), call("pay", amount=30), "Done."]
    model.script = script({"desk": [call("clerk", request="Go"), "Done."], "clerk": calls})
    root = agent(AgentTool(agent(pay, name="clerk"))) if inside else agent(pay, name="clerk")
    async with local(host("desk", root, tools={"pay": Rules(approval=lambda call: call["amount"] > 1)})) as client:
        await (session := client.session("s", "desk")).send("Pay", context=AS_DANA)
        await client.memory.put(DANA, "balance", 60)
        await session.approve()
        assert (await session.approve()).reply == "Done."
        assert ((balance := await client.memory.get(DANA, "balance")).value, balance.version) == (10, 4)


async def test_a_stale_read_of_user_state_is_noticed(agent, model):
    def balance(tool_context):
        return tool_context.state.get("user:balance", 0)

    model.script = [call("balance"), call("mail")]
    async with local(host("desk", agent(balance, mail), tools=ASKS | {"balance": Rules(fresh_for=60)})) as client:
        await (session := client.session("s", "desk")).send("Go", context=AS_DANA)
        await client.memory.put(DANA, "balance", 60)
        await client.advance(120)
        assert (await session.approve()).asks[0].cause == "stale_read"


@pytest.mark.parametrize("where", ["beside", "inside", "late"])
async def test_a_cancel_keeps_what_a_tool_has_written(where, agent, pay, model):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def wire(tool_context):
        began.set()
        await may_end.wait()
        return pay(80, tool_context)

    first = {"beside": [call("wire"), call("mail")], "inside": call("clerk", request="Go"), "late": call("wire")}
    model.script = script({"desk": [first[where], "Right."], "clerk": [call("wire"), call("mail")]})
    desk = agent(wire, mail, AgentTool(agent(wire, mail, name="clerk")))
    async with local(host("desk", desk, tools=ASKS)) as client:
        await (session := client.session("s", "desk")).send("Pay", context=AS_DANA, wait=False)
        await began.wait()
        if where == "late":
            await session.cancel()
        may_end.set()
        async with asyncio.timeout(20):
            while where == "late" and not await client.memory.search(("adk", "desk", "late")):
                await asyncio.sleep(0.01)
        if (await session.wait()).asks:
            await session.cancel()
        assert (await session.send("Well?")).state["state"] == {"last": 80}
        assert (await client.memory.get(DANA, "balance")).value == 20


async def test_parallel_agents_with_one_call_id_keep_their_own_asks(agent, pay, paid, model):
    amounts = {"left": 5, "right": 500}
    model.script = script({who: [ToolCall("pay", f'{{"amount": {n}}}', id="c"), "Done."] for who, n in amounts.items()})
    branches = [agent(FunctionTool(pay, require_confirmation=True), name=name) for name in amounts]
    async with local(host("desk", ParallelAgent(name="both", sub_agents=branches))) as client:
        session = client.session("s", "desk")
        asks = {ask.arguments["amount"]: ask.id for ask in (await session.send("Pay")).asks}
        await session.approve(asks[500], arguments={"amount": 7})
        assert (await session.approve(asks[5])).status == "idle" and sorted(paid) == [5, 7]


class Total(BaseModel):
    cents: int


@pytest.mark.parametrize("inside", [False, True])
async def test_resume_asks_again_for_a_reply_that_broke_its_schema(inside, agent, model):
    typed = agent(name="adder", output_schema=Total, output_key="total")
    replies = ["Five.", '{"cents": 5}']
    model.script = [call("adder", request="Add"), *replies, "Done."] if inside else replies
    async with local(host("desk", agent(AgentTool(typed)) if inside else typed)) as client:
        session = client.session("s", "desk")
        assert "output_schema Total" in (await session.send("Add")).error
        assert (await session.resume()).state["state"] == {"total": {"cents": 5}}


async def test_an_object_in_temp_state_lasts_until_a_pause(agent, model):
    def connect(tool_context):
        tool_context.state["temp:link"] = object()

    def use(tool_context):
        return type(tool_context.state["temp:link"]).__name__

    model.script = [call("connect"), call("use"), call("mail"), call("use")]
    async with local(host("desk", agent(connect, use, mail), tools=ASKS | {"use": Rules(idempotent=True)})) as client:
        await (session := client.session("s", "desk")).send("Go")
        assert "object" in results(model.requests[-1])[1]
        assert 'state["temp:link"] held an object' in (await session.approve()).error
