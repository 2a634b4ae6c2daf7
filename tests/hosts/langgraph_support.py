"""Programs in LangGraph's own idiom, and a way to run each alone and hosted."""

import asyncio
import json
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime, create_react_agent, tools_condition
from langgraph.types import Command, Send
from pydantic import BaseModel

from threadline.testing import ToolCall

RAN = []  # what has really run


def llm(**options):
    return ChatOpenAI(model="gpt-5.4-mini", max_retries=0, **options)


def script(request):
    """Obeys the last user message: each `name {json}` part of it is a call, if the request has that tool."""
    if "response_format" in request.body:
        return '{"city": "Oslo", "degrees": 4}'
    start = max(place for place, message in enumerate(request.messages) if message["role"] == "user")
    said, since = request.messages[start]["content"], request.messages[start + 1 :]
    offered = [one.get("function", one)["name"] for one in request.body.get("tools", ())]
    made = {call["id"] for message in since for call in message.get("tool_calls") or ()}
    for number, batch in enumerate(said.split(" then ")):
        parts = enumerate(part.partition(" ") for part in batch.split(" and "))
        calls = [ToolCall(name, given or "{}", f"c{start}-{number}-{place}") for place, (name, _, given) in parts]
        if calls := [call for call in calls if call.name in offered and call.id not in made]:
            return calls
    return "Done: " + (" | ".join(str(message["content"]) for message in since if message["role"] == "tool") or said)


def taken(model):
    """What has been sent and run since this was last called. Parallel calls come in any order."""
    bodies = [{k: v for k, v in request.body.items() if not k.startswith("stream")} for request in model.requests]
    found = sorted(json.dumps(body, sort_keys=True) for body in bodies), sorted(RAN)
    model.requests.clear()
    RAN.clear()
    return found


def use(name, **arguments):
    return f"{name} {json.dumps(arguments)}"


def line(state, *nodes, **options):
    return StateGraph(state, **options).add_sequence(list(nodes)).add_edge(START, nodes[0].__name__)


@tool
def pay(amount: int, to: str = "Ann") -> str:
    """Pay someone."""
    RAN.append(f"pay {amount}")
    return f"paid {amount} to {to}"


@tool
async def balance() -> dict:
    """Read the balance."""
    RAN.append("balance")
    return {"left": 100}


@tool(response_format="content_and_artifact")
def search(query: str, state: Annotated[dict, InjectedState]):
    """Search the documents."""
    RAN.append("search")
    return f"{query} after {len(state['messages'])}", [Document("found", metadata={"pages": (1, 2)})]


@tool
def refuse() -> str:
    """Always refuses."""
    RAN.append("refuse")
    raise ToolException("Not today.")


class Weather(BaseModel):
    city: str
    degrees: int


def agent():
    return create_agent(llm(), [pay, balance, search], system_prompt="Be brief.")


def limited_agent():
    return create_agent(llm(), [pay], middleware=[ModelCallLimitMiddleware(run_limit=2)])


def react_agent():
    return create_react_agent(llm(), [pay, balance], prompt="Be brief.")


def structured_agent():
    return create_agent(llm(), [pay], response_format=Weather)


def loop(state=MessagesState, tools=(pay, balance, search, refuse)):
    model = llm().bind_tools(tools)

    def think(state):
        return {"messages": [model.invoke([SystemMessage("Think."), *state["messages"]])]}

    graph = line(state, think).add_node("tools", ToolNode(tools, handle_tool_errors=True))
    return graph.add_conditional_edges("think", tools_condition).add_edge("tools", "think").compile()


def add_batches(messages, writes):
    return add_messages(messages, [message for write in writes for message in write])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches, snapshot_frequency=4)]


def delta_loop():
    return loop(DeltaState)


def loop_in_one_node():
    model, tools = llm().bind_tools([pay]), {"pay": pay}

    async def work(state):
        messages = list(state["messages"])
        while (reply := model.invoke(messages)).tool_calls:  # not awaited, so it holds up the event loop
            results = [ToolMessage(tools[c["name"]].invoke(c["args"]), tool_call_id=c["id"]) for c in reply.tool_calls]
            messages += [reply, *results]
        return {"messages": [*messages, reply]}

    return line(MessagesState, work).compile()


class Topics(TypedDict, total=False):
    topics: list[str]
    notes: Annotated[list, operator.add]
    summary: str


def map_reduce():
    model = llm()

    async def note(item):
        return {"notes": [(item["topic"], (await model.ainvoke(item["topic"])).text)]}

    def summarise(state):
        return {"summary": model.invoke(repr(state["notes"])).text}

    graph = StateGraph(Topics).add_sequence([note, summarise])
    graph.add_conditional_edges(START, lambda state: [Send("note", {"topic": topic}) for topic in state["topics"]])
    return graph.compile()


def every_kind_of_call():
    model = llm()

    def blocking(state):
        class Place(BaseModel):
            city: str

        streamed = "".join((model | StrOutputParser()).stream("stream"))
        batched = [reply.text for reply in model.batch(["one", "two"])]
        return {"notes": [streamed, *batched, model.with_structured_output(Place).invoke("Where?").city]}

    async def awaiting(state):
        streamed = "".join([chunk.text async for chunk in model.astream("astream")])
        batched = [reply.text for reply in await model.abatch(["three", "four"])]
        weather = await model.with_structured_output(Weather).ainvoke("Weather?")
        return {"notes": [streamed, *batched, weather.degrees, await balance.ainvoke({}), pay.invoke({"amount": 1})]}

    return line(Topics, blocking, awaiting).compile()


def subgraphs():
    inner, forgetful = agent(), agent().builder.compile(checkpointer=False)

    def twice(state):
        asked = {"messages": [("user", use("pay", amount=7))]}
        replies = [graph.invoke(asked)["messages"][-1].text for graph in (inner, inner, forgetful)]
        return {"messages": [AIMessage(" / ".join(replies))]}

    graph = StateGraph(MessagesState).add_node("inner", inner).add_node(twice)
    return graph.add_edge(START, "inner").add_edge("inner", "twice").compile()


def handoffs():
    @tool
    def transfer(state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand over to billing."""
        RAN.append("transfer")
        update = {"messages": [*state["messages"], ToolMessage("Transferred.", tool_call_id=id)]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_edge(START, "desk").add_edge("billing", END)
    graph.add_node("desk", create_agent(llm(), [transfer], name="desk"), destinations=("billing", END))
    return graph.add_node("billing", create_agent(llm(), [pay], name="billing")).compile()


def delegating(checkpointer=None):
    clerk = create_agent(llm(), [pay], system_prompt="You are the clerk.", checkpointer=checkpointer)

    @tool
    async def delegate(amount: int) -> str:
        """Have the clerk pay."""
        return (await clerk.ainvoke({"messages": [("user", use("pay", amount=amount))]}))["messages"][-1].text

    return loop(tools=[delegate])


def delegating_with_memory():
    return delegating(checkpointer=True)


@dataclass
class Customer:
    user: str = "dana"


def remembering():
    @tool
    def remember(fact: str, runtime: ToolRuntime[Customer]) -> str:
        """Remember a fact."""
        runtime.store.put(("facts", runtime.context.user), fact, {"fact": fact, "about": {"kind": "taste"}})
        return "Noted."

    @tool
    async def recall() -> list:
        """Recall the facts."""
        found = await get_store().asearch(("facts",), query="anything", filter={"about": {"kind": "taste"}})
        return [sorted(item.key for item in found), await get_store().alist_namespaces(prefix=("facts", "*"))]

    return create_agent(llm(), [remember, recall], context_schema=Customer)


def functional():
    model = llm()

    @task
    async def note(topic):
        return (await model.ainvoke(topic)).text

    @entrypoint()
    async def notes(given, *, previous=None):
        made = await asyncio.gather(*map(note, given["topics"]))
        return {"notes": made, "receipt": await pay.ainvoke({"amount": 2}), "before": previous}

    return notes
