"""LangGraph with its SQLite saver. `durability="sync"` saves each step before the next begins."""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks import workload
from benchmarks.systems import Run


class State(TypedDict):
    # Each message is wrapped, or LangGraph would make a LangChain message of it, which costs more to save and send.
    log: Annotated[list, operator.add]


async def model(state: Any) -> dict[str, Any]:
    return {"log": [{"message": await workload.call_model([item["message"] for item in state["log"]])}]}


async def tools(state: Any) -> dict[str, Any]:
    return {"log": [{"message": await workload.call_tool(call)} for call in state["log"][-1]["message"]["tool_calls"]]}


async def route(state: Any) -> str:
    return "tools" if "tool_calls" in state["log"][-1]["message"] else END


@asynccontextmanager
async def running(home: Path, state: type = State) -> AsyncIterator[Run]:
    builder = StateGraph(state).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
    async with AsyncSqliteSaver.from_conn_string(str(home / "langgraph.db")) as saver:
        graph = builder.compile(checkpointer=saver)

        async def run(id: str, prompt: str) -> str:
            config = {"configurable": {"thread_id": id}, "recursion_limit": 10**6}
            first = {"log": [{"message": {"role": "user", "content": prompt}}]}
            return (await graph.ainvoke(first, config, durability="sync"))["log"][-1]["message"]["content"]

        yield run
