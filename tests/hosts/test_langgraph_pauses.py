"""Interrupts, breakpoints, the approval middleware and `Rules`, in a hosted graph."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send, interrupt

from tests.hosts import langgraph_support as programs
from tests.hosts.langgraph_support import RAN, line, llm, pay, script, taken, use
from tests.support import results
from threadline import Rules, host
from threadline.errors import Refused
from threadline.testing import ToolCall, local

ASKS = {"pay": Rules(approval=True)}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


@pytest.fixture(autouse=True)
def model(threadline_model):
    threadline_model.script = script
    RAN.clear()
    return threadline_model


@pytest.fixture
def start(threadline_local):
    async def start(graph, **options):
        return (await threadline_local(host("app", graph, **options))).session("s", "app")

    return start


def ask_about(view, words):
    [ask] = [ask for ask in view.asks if words in f"{ask.question} {ask.arguments}"]
    return ask.id


async def test_a_node_gets_each_answer_in_turn_and_its_calls_are_made_once(start, model):
    def interview(state):
        RAN.append("node")
        before = [llm().invoke("Hello").text, pay.invoke({"amount": 1})]
        return {"log": [*before, interrupt("Name?"), interrupt({"question": "Age?", "unit": "years"})]}

    session = await start(line(Log, interview).compile())
    [ask] = (await session.start()).asks
    assert (ask.kind, ask.question) == ("question", "Name?")
    [ask] = (await session.answer(value=None)).asks
    assert "Age?" in ask.question and ask.arguments["value"]["unit"] == "years"
    assert (await session.answer(value=41)).state["log"] == ["Done: Hello", "paid 1 to Ann", None, 41]
    assert (RAN, len(model.requests)) == (["node", "pay 1", "node", "node"], 1)


async def test_interrupts_in_parallel_subgraphs_are_answered_one_by_one(start):
    def before(state):
        RAN.append(f"before {state['log'][0]}")

    def confirm(state):
        RAN.append(f"confirm {state['log'][0]}")
        return {"log": [interrupt(f"Sure of {state['log'][0]}?")]}

    graph = StateGraph(Log).add_node("inner", line(Log, before, confirm).compile())
    session = await start(
        graph.add_conditional_edges(START, lambda _: [Send("inner", {"log": [n]}) for n in "ab"]).compile()
    )
    view = await session.answer(ask_about(await session.start(), "of b"), "B")
    assert [ask.question for ask in view.asks] == ["Sure of a?"]
    assert (await session.answer(value="A")).state["log"] == ["a", "A", "b", "B"]
    assert sorted(RAN) == ["before a", "before b", "confirm a", "confirm a", "confirm b", "confirm b"]


async def test_tools_of_one_node_never_get_each_others_answers(start, model):
    @tool
    def confirm(what: str) -> str:
        """Ask the customer."""
        return f"{what}: {interrupt(f'Want {what}?')}"

    session = await start(programs.loop(tools=[confirm]))
    view = await session.send(f"{use('confirm', what='tea')} and {use('confirm', what='cake')}")
    await session.answer(ask_about(view, "tea"), "yes")
    assert (await session.answer(value="no")).reply == "Done: tea: yes | cake: no"


async def test_sub_agents_in_one_node_each_resume_their_own_run(start, model):
    session = await start(programs.delegating(), tools=ASKS)
    view = await session.send(f"{use('delegate', amount=1)} and {use('delegate', amount=2)}")
    await session.approve(ask_about(view, "'amount': 1"))
    assert (await session.approve()).reply == "Done: Done: paid 1 to Ann | Done: paid 2 to Ann"
    assert (RAN, len(model.requests)) == (["pay 1", "pay 2"], 6)


async def test_an_answer_that_does_not_fit_its_schema_is_asked_for_again(start):
    def age(state):
        return {"log": [interrupt("Age?", response_schema=int)]}

    session = await start(line(Log, age).compile())
    await session.start()
    assert "didn't fit" in (await session.answer(value="old")).asks[0].question
    assert (await session.answer(value=41)).state["log"] == [41]


async def test_the_first_router_can_interrupt(start):
    graph = StateGraph(programs.MessagesState).add_node("a", lambda state: {"messages": [("assistant", "Went.")]})
    session = await start(graph.add_conditional_edges(START, lambda state: interrupt("Where?")).compile())
    assert [message["content"] for message in (await session.send("Go")).state["messages"]] == ["Go"]
    assert [message["content"] for message in (await session.answer(value="a")).state["messages"]] == ["Go", "Went."]


async def test_a_task_of_an_entrypoint_can_interrupt(start):
    @task
    def draft():
        RAN.append("draft")
        return "text"

    @task
    def review(text):
        return interrupt(f"Is {text} good?")

    @entrypoint()
    def write(given):
        return review(draft().result()).result()

    session = await start(write)
    assert (await session.start()).asks[0].question == "Is text good?"
    assert ((await session.answer(value="very")).output, RAN) == ("very", ["draft"])


async def test_breakpoints_stop_at_any_depth(start):
    def step(name):
        return name, lambda state: RAN.append(name)

    inner = StateGraph(Log).add_sequence([step("c"), step("d")]).add_edge(START, "c").compile(interrupt_before=["d"])
    graph = StateGraph(Log).add_sequence([step("a"), step("b"), ("inner", inner)]).add_edge(START, "a")
    session = await start(graph.compile(interrupt_before=["a", "b"], interrupt_after=["a", "b"]))
    view, stops = await session.start(), []
    while view.asks:
        stops.append((view.asks[0].question, "".join(RAN)))
        view = await session.approve()
    assert [ran for _, ran in stops] == ["", "a", "ab", "abc"] and "after b" in stops[2][0]
    assert (view.status, RAN) == ("done", list("abcd"))


@pytest.mark.parametrize("caught", [Exception, BaseException])
@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_a_node_that_swallows_a_pause_does_not_go_on(caught, in_subgraph, start, model):
    def paying(state):
        return {"log": [pay.invoke({"amount": 5})]}

    inner = line(Log, paying).compile()

    def careless(state):
        try:
            return inner.invoke({}) if in_subgraph else paying(state)
        except caught:
            return {"log": [llm().invoke("The payment failed").text]}

    session = await start(line(Log, careless).compile(), tools=ASKS)
    view = await session.start()
    assert (view.status, view.state["log"], model.requests) == ("waiting", [], [])
    assert (await session.approve()).state["log"] == ["paid 5 to Ann"]


async def test_a_rejection_is_told_to_a_model_and_raised_to_code(start, threadline_local):
    session = await start(programs.loop(), tools=ASKS)
    await session.send(use("pay", amount=5))
    assert "Too much" in (await session.reject(reason="Too much")).reply

    def paying(state):
        return {"log": ["paid", pay.invoke({"amount": 5})]}

    session = await start(line(Log, paying).compile(), tools=ASKS)
    await session.start()
    view = await session.reject(reason="Too much")
    assert (view.status, view.state["log"], RAN) == ("failed", [], []) and "Too much" in view.error


async def test_a_call_that_a_model_makes_again_under_another_id_gets_its_result(start, model):
    times = iter(range(9))

    def work(state):
        [asked] = llm().bind_tools([pay]).invoke(f"It is {next(times)}").tool_calls
        result = pay.invoke(asked)
        return {"log": [interrupt("Go on?"), result.tool_call_id == asked["id"]]}

    model.script = [ToolCall("pay", '{"amount": 5}', id) for id in ("first", "second")]
    session = await start(line(Log, work).compile())
    await session.start()
    assert ((await session.answer(value="yes")).state["log"], RAN) == (["yes", True], ["pay 5"])


async def test_calls_beside_one_that_waits_finish_and_a_change_is_told(start, model):
    session = await start(programs.loop(), tools=ASKS)
    [ask] = (await session.send(f"{use('pay', amount=5)} and balance and {use('search', query='q')}")).asks
    assert (ask.arguments, sorted(RAN)) == ({"amount": 5, "to": "Ann"}, ["balance", "search"])
    await session.approve(arguments={"amount": 4})
    assert RAN[2:] == ["pay 4"]
    told = results(model.requests[-1])[0]
    assert told.endswith("paid 4 to Ann") and told != "paid 4 to Ann"


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_the_middleware_gets_its_decisions_as_it_would_alone(mode, start, model):
    graph = create_agent(llm(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)])
    said = " and ".join(use("pay", amount=amount) for amount in (1, 2, 3, 4))
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 20, "to": "Bo"}}}
    decisions = [{"type": "approve"}, edit, {"type": "reject", "message": "No"}, {"type": "reject"}]
    alone, config = graph.copy({"checkpointer": InMemorySaver()}), {"configurable": {"thread_id": "t"}}
    stops = alone.invoke({"messages": [("user", said)]}, config)["__interrupt__"]
    each = {stop.id: decisions[stop.value["args"]["amount"] - 1] for stop in stops if mode == "per_call"}
    alone.invoke(Command(resume=each or {"decisions": decisions}), config)
    expected = taken(model)

    session = await start(graph)
    asks = sorted((await session.send(said)).asks, key=lambda ask: ask.arguments["amount"])
    assert [(ask.kind, ask.tool) for ask in asks] == [("approval", "pay")] * 4
    await session.reject(asks[3].id)
    await session.approve(asks[1].id, arguments={"amount": 20, "to": "Bo"})
    await session.approve(asks[0].id)
    assert (await session.reject(asks[2].id, reason="No")).status == "idle"
    assert taken(model) == expected


async def test_the_middleware_asks_from_inside_a_tool(start):
    rule = {"allowed_decisions": ["approve", "reject"], "description": "Check the payee."}
    clerk = create_agent(llm(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": rule})])

    @tool
    def delegate(amount: int) -> str:
        """Have the clerk pay."""
        return clerk.invoke({"messages": [("user", use("pay", amount=amount))]})["messages"][-1].text

    session = await start(create_agent(llm(), [delegate]))
    [ask] = (await session.send(use("delegate", amount=3))).asks
    assert ask.tool == "pay" and "Check the payee." in ask.question
    with pytest.raises(Refused):
        await session.approve(arguments={"amount": 300})
    assert ((await session.approve()).reply, RAN) == ("Done: Done: paid 3 to Ann", ["pay 3"])


async def test_a_decision_is_never_given_to_another_call(start):
    asked = {1}
    rule = {"allowed_decisions": ["approve", "reject"], "when": lambda call: call.tool_call["args"]["amount"] in asked}
    session = await start(create_agent(llm(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": rule})]))
    await session.send(f"{use('pay', amount=1)} and {use('pay', amount=2)}")
    asked = {2}
    [ask] = (await session.approve()).asks
    assert (ask.arguments["amount"], RAN) == (2, [])
    assert ((await session.reject()).status, RAN) == ("idle", ["pay 1"])


async def test_a_tool_that_only_a_person_answers_is_a_question(start):
    middleware = HumanInTheLoopMiddleware({"balance": {"allowed_decisions": ["respond"]}})
    session = await start(create_agent(llm(), [programs.balance], middleware=[middleware]))
    assert (await session.send("balance")).asks[0].kind == "question"
    assert ((await session.answer(value="plenty")).reply, RAN) == ("Done: plenty", [])


async def test_a_stale_read_runs_again_with_what_is_injected():
    funds = {"left": 100}

    @tool
    def balance(runtime: ToolRuntime) -> dict:
        """Read the balance."""
        RAN.append(runtime.state["messages"][0].type)
        return dict(funds)

    async with local(
        host("app", create_agent(llm(), [pay, balance]), tools=ASKS | {"balance": Rules(fresh_for=60)})
    ) as client:
        for id, left in (("same", 100), ("changed", 3)):
            session = client.session(id, "app")
            await session.send(f"balance then {use('pay', amount=5)}")
            await client.advance(3600)
            funds["left"] = left
            view = await session.approve()
        assert [ask.cause for ask in view.asks] == ["stale_read"]
        assert RAN == ["human", "human", "pay 5", "human", "human"]


@pytest.mark.parametrize("name", ["agent", "delta_loop", "handoffs", "delegating_with_memory"])
async def test_a_cancelled_turn_leaves_a_conversation_that_goes_on(name, start):
    session = await start(getattr(programs, name)(), tools=ASKS)
    said = f"transfer then {use('pay', amount=5)} and balance and {use('delegate', amount=5)}"
    assert (await session.send(said)).status == "waiting"
    await session.cancel()
    view = await session.send(f"transfer then {use('pay', amount=6)} and {use('delegate', amount=6)}")
    assert [ask.arguments["amount"] for ask in view.asks] == [6], view.error
    assert (await session.approve()).reply.endswith("paid 6 to Ann") and "pay 5" not in RAN
