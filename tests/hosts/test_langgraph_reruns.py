"""A node that runs again, after a retry, an edit or a deploy, and code that takes a call out of its usual way."""

import asyncio
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from tests.hosts.langgraph_support import RAN, balance, line, llm, pay, script, use
from threadline import Rules, host

ASKS = {"pay": Rules(approval=True)}
AT_ONCE = RetryPolicy(initial_interval=0.01, jitter=False)


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    amount: int


@pytest.fixture(autouse=True)
def model(threadline_model):
    threadline_model.script = script
    RAN.clear()
    return threadline_model


@pytest.fixture
def start(threadline_local):
    async def start(graph, **options):
        return (await threadline_local(host("app", graph, other_tools=["pay"], **options))).session("s", "app")

    return start


@task
def charge(amount):
    return pay.invoke({"amount": amount})


def paying(state):
    return {"log": [pay.invoke({"amount": state["amount"]})]}


PAYING = line(Log, paying).compile()
WAYS = {
    "tool": lambda amount: pay.invoke({"amount": amount}),
    "task": lambda amount: charge(amount).result(),
    "subgraph": lambda amount: PAYING.invoke({"amount": amount})["log"][0],
}


async def test_sync_middleware_runs_beside_async_middleware_and_tools(start):
    @wrap_model_call
    def brief(request, handler):
        RAN.append("model")
        return handler(request)

    @wrap_tool_call
    def loud(request, handler):
        result = handler(request)
        return result.model_copy(update={"content": result.content.upper()})

    @wrap_tool_call
    async def passing(request, handler):
        return await handler(request)

    graph = create_agent(llm(), [pay, balance], middleware=[brief, loud, passing])
    session = await start(graph, tools=ASKS)
    assert (await session.send(f"balance and {use('pay', amount=5)}")).status == "waiting"
    assert (await session.approve()).reply == 'Done: {"LEFT": 100} | PAID 5 TO ANN'
    assert RAN == ["model", "balance", "pay 5", "model"]
    with pytest.raises(NotImplementedError, match="awrap_model_call"):
        await graph.ainvoke({"messages": [("user", "Hi")]})


@pytest.mark.parametrize("way", WAYS)
async def test_a_retry_gets_the_result_of_a_payment(way, start):
    tries = count()

    def flaky(state):
        paid = [WAYS[way](5), WAYS[way](5)]
        if next(tries) < 2:
            raise ConnectionError
        return {"log": [*paid, interrupt("Go on?")]}

    session = await start(StateGraph(Log).add_node(flaky, retry_policy=AT_ONCE).add_edge(START, "flaky").compile())
    await session.start()
    assert ((await session.approve()).state["log"], RAN) == (["paid 5 to Ann"] * 2 + [True], ["pay 5"] * 2)


async def test_a_try_after_a_timeout_joins_the_call_that_is_under_way(start):
    tries, is_retried = count(), asyncio.Event()

    @tool
    async def slow() -> str:
        """Pay slowly."""
        RAN.append("slow")
        await is_retried.wait()
        return "paid"

    async def node(state):
        if next(tries):
            is_retried.set()
        return {"log": [await slow.ainvoke({})]}

    graph = StateGraph(Log).add_node(node, timeout=0.5, retry_policy=AT_ONCE).add_edge(START, "node")
    assert ((await (await start(graph.compile())).start()).state["log"], RAN) == (["paid"], ["slow"])


@pytest.mark.parametrize("then", ["think", "ship"])
async def test_a_rejection_of_a_call_by_its_arguments_only_reaches_the_model(then, start):
    def think(state):
        return {"messages": [llm().bind_tools([pay]).invoke(state["messages"])]}

    def act(state):
        calls = state["messages"][-1].tool_calls
        results = [ToolMessage(pay.invoke(call["args"]), tool_call_id=call["id"]) for call in calls]
        RAN.append("all paid")
        return {"messages": results}

    graph = line(MessagesState, think).add_node(act).add_node("ship", lambda state: RAN.append("ship"))
    graph.add_conditional_edges("think", lambda state: "act" if state["messages"][-1].tool_calls else END)
    session = await start(graph.add_edge("act", then).compile(), tools=ASKS)
    await session.send(" and ".join(use("pay", amount=amount) for amount in (1, 2, 3)))
    await session.approve()
    view = await session.reject(reason="Too much")
    assert RAN == ["pay 1"]
    if then == "think":
        first, second, third = view.reply.split(" | ")
        assert first == "Done: paid 1 to Ann" and "Too much" in second and "no result" in third
    else:
        assert view.status == "failed" and "Too much" in view.error


async def test_a_question_that_has_changed_is_asked_again_but_not_for_its_time(start):
    def confirm(state):
        return {"log": [interrupt(f"Pay {state['amount']} at {datetime.now()}?"), interrupt("Sure?")]}

    session = await start(line(Log, confirm).compile())
    await session.start({"amount": 1})
    assert "Pay 1 at" in (await session.approve()).asks[0].question
    await session.edit({"amount": 999})
    assert "Pay 999 at" in (await session.approve()).asks[0].question
    assert (await session.answer(value="no")).asks[0].question == "Sure?"
    assert (await session.approve()).state["log"] == ["no", True]


async def test_a_question_that_never_stays_the_same_fails_by_its_nodes_name(start):
    prices = [1, 2, 3, 4, 4]

    def quote(state):
        return {"log": [interrupt(f"Pay {prices.pop(0)}?")]}

    session = await start(line(Log, quote).compile())
    await session.start()
    views = [await session.approve() for _ in range(3)]
    assert [view.status for view in views] == ["waiting", "waiting", "failed"] and '"quote"' in views[2].error
    assert "Pay 4?" in (await session.resume()).asks[0].question
    assert (await session.approve()).status == "done"


@pytest.mark.parametrize("added", ["audit", "task", "subgraph"])
async def test_a_deploy_that_adds_a_task_or_a_graph_asks_and_repeats_no_payment(added, start):
    @task
    def audit(amount):
        return f"audited {amount}"

    ways, deployed = WAYS | {"audit": lambda amount: audit(amount).result()}, []

    @entrypoint()
    def order(given):
        first = [ways[way](9) for way in deployed]
        return [*first, ways["subgraph" if added == "subgraph" else "task"](1), interrupt("Go on?")]

    session = await start(order)
    await session.start()
    deployed.append(added)
    assert '"order" now calls' in (await session.approve()).asks[0].question
    first, *rest = (await session.approve()).output
    assert "9" in first and rest == ["paid 1 to Ann", True] and RAN.count("pay 1") == 1


async def test_a_graph_with_its_own_thread_gets_each_input_once(start):
    clerk = create_agent(llm(), [pay], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "own"}}

    def delegate(state):
        for amount in (1, 2):
            done = clerk.invoke({"messages": [("user", use("pay", amount=amount))]}, config)
        return {"log": [message.type for message in done["messages"]]}

    session = await start(line(Log, delegate).compile(), tools=ASKS)
    await session.start()
    await session.approve()
    assert (await session.approve()).state["log"] == ["human", "ai", "tool", "ai"] * 2
    assert RAN == ["pay 1", "pay 2"] and len(clerk.get_state(config).values["messages"]) == 8


async def test_a_graph_with_its_own_thread_is_resumed_by_its_node(start):
    def ask(state):
        return {"log": [pay.invoke({"amount": interrupt("How much?")})]}

    own, config = line(Log, ask).compile(InMemorySaver()), {"configurable": {"thread_id": "own"}}

    async def relay(state):
        answer = interrupt((await own.ainvoke({"log": ["in"]}, config))["__interrupt__"][0].value)
        return {"log": [*(await own.ainvoke(Command(resume=answer), config))["log"], interrupt("Done?")]}

    session = await start(line(Log, relay).compile(), tools=ASKS)
    await session.start()
    await session.answer(value=3)
    await session.approve()
    assert ((await session.approve()).state["log"], RAN) == (["in", "paid 3 to Ann", True], ["pay 3"])


async def test_a_call_that_an_edit_has_removed_does_not_run(start):
    graph = create_agent(llm(), [pay, balance], middleware=[HumanInTheLoopMiddleware({"balance": True})])
    session = await start(graph.copy({"interrupt_before_nodes": ["tools"]}))
    await session.send(f"{use('pay', amount=5)} and balance")
    await session.reject()
    await session.edit({"messages": [{"role": "user", "content": "Hi"}]})
    assert ((await session.approve()).status, RAN) == ("idle", [])
    assert (await session.send("Again")).reply == "Done: Again"


async def test_a_call_in_a_plain_pool_is_approved_and_one_on_a_bare_thread_is_refused(start):
    def pooled(state):
        return pool.submit(paying, state).result()

    def quietly(state):
        with suppress(Exception):
            paying(state)

    def bare(state):
        thread = threading.Thread(target=quietly, args=[state])
        thread.start()
        thread.join()

    with ThreadPoolExecutor(1) as pool:
        session = await start(line(Log, pooled, bare).compile(), tools=ASKS)
        assert ((await session.start({"amount": 5})).status, RAN) == ("waiting", [])
        assert pool.submit(paying, {"amount": 1}).result()
        view = await session.approve()
    assert 'a thread that "bare" started' in view.error and RAN == ["pay 1", "pay 5"]
