"""A hosted graph's state, limits, streams, description and errors."""

import operator
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from tests.hosts import langgraph_support as programs
from tests.hosts.langgraph_support import RAN, line, llm, pay, script, use
from tests.support import entries
from threadline import Rules, host
from threadline.errors import DefinitionError, Refused
from threadline.testing import HttpError


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    thing: object
    remaining: RemainingSteps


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


async def test_no_node_runs_twice_around_subgraphs(start):
    def first(state):
        RAN.append("first")

    def second(state):
        RAN.append("second")

    inner = line(Log, first, second).compile()

    async def around(state):
        RAN.append("around")
        inner.invoke({})  # it holds up the event loop
        await inner.ainvoke({})

    graph = line(Log, around).add_node("inner", inner).add_edge("around", "inner")
    assert (await (await start(graph.compile())).start()).status == "done"
    assert RAN == ["around", "first", "second", "first", "second", "first", "second"]


async def test_joins_and_deferred_nodes_wait_as_they_do_alone(start):
    graph = StateGraph(Log)
    for name in ("a", "b", "b2", "joined", "last"):
        graph.add_node(name, lambda state, name=name: {"log": [name]}, defer=name == "last")
    graph.add_edge(START, "a").add_edge(START, "b").add_edge("b", "b2").add_edge(["a", "b2"], "joined")
    graph = graph.add_edge("a", "last").compile()
    assert (
        (await (await start(graph)).start()).output == graph.invoke({}) == {"log": ["a", "b", "b2", "joined", "last"]}
    )


async def test_the_recursion_limit_counts_the_whole_turn(start):
    def again(state):
        RAN.append(state["remaining"])

    graph = line(Log, again).add_edge("again", "again").compile()
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, {"recursion_limit": 4})
    alone, RAN[:] = list(RAN), []
    view = await (await start(graph, config={"recursion_limit": 4})).start()
    assert (view.status, RAN) == ("failed", alone) and "Recursion limit of 4" in view.error


async def test_after_a_failure_only_the_failed_task_runs_again_with_its_router(start):
    broken = [True]

    def route(state):
        if broken:
            raise ValueError("No route.")
        return "last"

    def step(name):
        return name, lambda state: RAN.append(name) or {"log": [name]}

    graph = StateGraph(Log).add_node(*step("a")).add_node(*step("b")).add_node(*step("last"))
    graph.add_edge(START, "a").add_edge(START, "b").add_conditional_edges("b", route)
    session = await start(graph.compile(), config={"max_concurrency": 1})
    assert "No route." in (await session.start()).error
    broken.clear()
    assert (await session.resume()).state["log"] == ["a", "b", "last"]
    assert RAN == ["a", "b", "b", "last"]


async def test_a_nodes_retry_policy_and_a_models_fallback_work(start, model):
    model.script = lambda request: HttpError(400) if request.body.get("seed") else script(request)

    def flaky(state):
        RAN.append("try")
        if len(RAN) < 3:
            raise ConnectionError
        return {"log": [llm(seed=1).with_fallbacks([llm()]).invoke("Hi").text]}

    graph = StateGraph(Log).add_node(flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert (await (await start(graph.add_edge(START, "flaky").compile())).start()).state["log"] == ["Done: Hi"]


async def test_an_error_handler_can_pause_and_a_graph_with_its_own_thread_is_left_alone(start):
    def ask(state):
        return {"log": [pay.invoke({"amount": 1}), interrupt("Inner?")]}

    def fails(state):
        own, config = line(Log, ask).compile(InMemorySaver()), {"configurable": {"thread_id": "own"}}
        RAN.append(own.invoke({}, config)["__interrupt__"][0].value)
        raise ValueError

    graph = StateGraph(Log).add_node(fails, error_handler=lambda state: {"log": [interrupt("What now?")]})
    session = await start(graph.add_edge(START, "fails").compile())
    assert [ask.question for ask in (await session.start()).asks] == ["What now?"]
    assert ((await session.answer(value="stop")).state["log"], RAN) == (["stop"], ["pay 1", "Inner?"])


async def test_images_reach_the_model_and_a_call_can_name_its_model(start, model):
    def look(state):
        return {"messages": [llm().invoke(state["messages"], model="other")]}

    model.script, image = ["A cat."], "data:image/png;base64,AAAA"
    view = await (await start(line(MessagesState, look).compile())).send("What is it?", images=[image])
    assert view.state["messages"][0]["images"] == [image] and model.requests[0].model == "other"
    assert model.requests[0].body["messages"][0]["content"][1] == {"type": "image_url", "image_url": {"url": image}}


async def test_many_blocking_tools_run_side_by_side(start):
    barrier = threading.Barrier(12, timeout=30)

    @programs.tool
    def meet(number: int) -> str:
        """Wait for the others."""
        return f"met {barrier.wait() * 0}"

    session = await start(create_agent(llm(), [meet]))
    assert (await session.send(" and ".join(use("meet", number=n) for n in range(12)))).reply.count("met 0") == 12


async def test_text_streams_unless_it_is_tagged_nostream(start, model):
    async def talk(state):
        await llm().with_config(tags=["nostream"]).ainvoke("secret")
        return {"messages": [await llm().ainvoke("out loud")]}

    session = await start(line(MessagesState, talk).compile())
    await session.send("Hi", wait=False)
    text = "".join([event.text async for event in session.stream() if event.type == "text"])
    assert text == "Done: out loud"
    assert [bool(request.body.get("stream")) for request in model.requests] == [False, True]


async def test_without_streaming_readers_get_a_reply_at_a_time(start, model):
    session = await start(create_agent(llm(use_responses_api=True), [pay]), stream=False)
    await session.send(use("pay", amount=5), wait=False)
    assert [event.text async for event in session.stream() if event.type == "text"] == ["Done: paid 5 to Ann"]
    assert not any(request.body.get("stream") for request in model.requests)


async def test_the_trace_has_each_call_and_no_injected_argument(start):
    session = await start(programs.agent())
    await session.send(use("search", query="q"))
    spans = await session.trace()
    assert sum(span.name.startswith("chat") for span in spans) == 2
    [span] = [span for span in spans if span.name == "execute_tool search"]
    assert "state" not in str(span.attributes)
    [planned] = [entry for entry in await entries(session, "planned") if entry.name == "search"]
    assert planned.arguments == {"query": "q"}


class Talk(MessagesState):
    log: list


@dataclass
class Who:
    user: str
    database: object = None


async def test_the_context_feeds_the_runtime_and_configurable_and_the_application_wins(start):
    def look(state, config, runtime: Runtime[Who]):
        own = config["configurable"]
        return {"log": [runtime.context.user, runtime.context.database, own["user"], own["plan"], own["thread_id"]]}

    graph = line(Talk, look, context_schema=Who).compile()
    session = await start(graph, config={"configurable": {"plan": "free"}}, context={"database": "main"})
    view = await session.send("Hi", context={"user": "dana", "plan": "gold", "database": "other", "thread_id": "t"})
    assert view.state["state"]["log"] == ["dana", "main", "dana", "free", "s"]


async def test_the_store_is_the_clients_memory(threadline_local):
    client = await threadline_local(host("app", programs.remembering()))
    await client.session("s", "app").send(use("remember", fact="tea"), context={"user": "eli"})
    assert (await client.memory.get(("facts", "eli"), "tea")).value["fact"] == "tea"


class Trip(TypedDict, total=False):
    messages: Annotated[list, programs.add_messages]
    day: date


async def test_an_edit_keeps_the_objects_of_unchanged_messages_and_a_fork_goes_its_own_way(start):
    def reply(state):
        RAN[:] = [state]
        kept = AIMessage("Noted.", additional_kwargs={"mark": (1, 2)})
        return {"messages": [SystemMessage("Unseen."), kept]}

    session = await start(line(Trip, reply).compile())
    first, second = (await session.send("One")).state["messages"]
    fork = await session.fork("f")
    await session.edit({"messages": [first | {"content": "Uno"}, second], "state": {"day": "2026-05-01"}})
    assert (await session.send("Two")).state["state"] == {"day": "2026-05-01"}
    assert [message.text for message in RAN[0]["messages"]] == ["Unseen.", "Uno", "Noted.", "Two"]
    assert (RAN[0]["messages"][2].additional_kwargs, RAN[0]["day"]) == ({"mark": (1, 2)}, date(2026, 5, 1))
    await fork.send("Other")
    assert [message.text for message in RAN[0]["messages"]] == ["One", "Unseen.", "Noted.", "Other"]
    with pytest.raises(Refused, match='no field "night"'):
        await session.edit({"state": {"night": 1}})


async def test_an_edit_in_a_pause_skips_the_reducer_and_repeats_no_call(start):
    def paying(state):
        return {"thing": [pay.invoke({"amount": 5}), interrupt("Go on?"), state["log"]]}

    session = await start(line(Log, paying).compile())
    await session.start({"log": ["old"]})
    await session.edit({"log": ["new"]})
    assert ((await session.answer(value="yes")).state["thing"], RAN) == (["paid 5 to Ann", "yes", ["new"]], ["pay 5"])


class Typed(BaseModel):
    day: date
    note: str = ""


async def test_input_is_checked(start):
    def look(state):
        return {"note": state.day.strftime("%A")}

    session = await start(line(Typed, look).compile())
    for wrong in ({"day": "soon"}, {"days": "2026-05-01"}):
        with pytest.raises(Refused, match="day"):
            await session.start(wrong)
    assert (await session.start({"day": "2026-05-01"})).output == {"day": "2026-05-01", "note": "Friday"}


async def test_messages_with_no_reducer_are_given_whole(start):
    def count(state):
        return {"messages": [*state["messages"], {"role": "assistant", "content": str(len(state["messages"]))}]}

    session = await start(line(TypedDict("Plain", {"messages": list}), count).compile())
    await session.send("One")
    assert (await session.send("Two")).reply == "3"


@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_state_that_cannot_be_saved_fails_by_its_channels_name(in_subgraph, start):
    def keep(state):
        return {"thing": threading.Lock()}

    inner = line(Log, keep).compile()

    def careless(state):
        try:
            inner.invoke({})
        except Exception:
            return {"log": ["ignored"]}

    view = await (await start(line(Log, careless).compile() if in_subgraph else inner)).start()
    assert view.status == "failed" and 'The channel "thing" can\'t be saved: it holds a _thread.lock' in view.error


@pytest.mark.parametrize("goto", ["gone", Send("gone", {})], ids=["edge", "send"])
async def test_a_deploy_that_removes_the_next_node_fails_by_its_name(goto, threadline_local):
    def build(name):
        graph = StateGraph(Log).add_node("first", lambda state: Command(goto=goto)).add_edge(START, "first")
        return host("app", graph.add_node(name, lambda state: {"log": [interrupt("Sure?")]}).compile())

    program = build("gone")
    before, session = program.adapter, (await threadline_local(program)).session("s", "app")
    await session.start()
    program.adapter = build("renamed").adapter
    assert 'The node "gone" is to run next' in (await session.answer(value="yes")).error
    program.adapter = before
    assert (await session.resume()).state["log"] == ["yes"]


def test_tools_are_found_wherever_the_graph_holds_them():
    class Desk:
        def __init__(self):
            self.tools = {"refuse": programs.refuse}

        def __call__(self, state):
            return helper()

    def helper():
        return programs.balance.invoke({})

    middleware = [TodoListMiddleware(), HumanInTheLoopMiddleware({"search": True})]
    graph = StateGraph(MessagesState).add_node("desk", Desk()).add_node("clerks", programs.delegating())
    graph.add_node("agent", create_agent(llm(), [programs.search], system_prompt="Be brief.", middleware=middleware))
    graph.add_edge(START, "desk").add_conditional_edges("desk", lambda state: END, ["clerks", "agent", END])
    found = host("app", graph.compile()).description
    assert [tool.name for tool in found.tools] == ["balance", "delegate", "pay", "refuse", "search", "write_todos"]
    assert list(found.tools[4].schema["properties"]) == ["query"] and found.model == "gpt-5.4-mini"
    assert [(step.name, step.goes_to) for step in found.steps if step.start] == [("desk", ["agent", "clerks"])]
    assert host("app", programs.agent()).description.instructions == "Be brief."


def test_what_cannot_be_hosted_is_refused_by_name():
    graph = StateGraph(Log).add_node("a", lambda state: None).add_edge(START, "a")
    with pytest.raises(DefinitionError, match=r"graph\.compile\(\)"):
        host("app", graph)
    with pytest.raises(DefinitionError, match="no `messages` channel"):
        host("app", graph.compile(), converses=True)
    with pytest.raises(DefinitionError, match="can't set `thread_id`"):
        host("app", graph.compile(), config={"configurable": {"thread_id": "t"}})
    with pytest.raises(DefinitionError, match='Is it "pay"'):
        host("app", programs.agent(), tools={"pays": Rules()})


async def test_the_graph_itself_is_unchanged(start):
    graph = programs.agent().copy({"checkpointer": (saver := InMemorySaver())})
    await (await start(graph, tools={"pay": Rules(approval=True)})).send(use("pay", amount=5))
    assert (list(saver.list(None)), RAN) == ([], [])
    graph.invoke({"messages": [("user", use("pay", amount=6))]}, {"configurable": {"thread_id": "t"}})
    assert RAN == ["pay 6"]
