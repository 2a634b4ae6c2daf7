"""The same map in LangGraph: a `Send` for each item, with its SQLite saver and `durability="sync"`."""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks import workload
from benchmarks.systems import Run


class State(TypedDict):
    numbers: list[int]
    squares: Annotated[list[int], operator.add]


async def square(number: Any) -> dict[str, Any]:
    return {"squares": [await workload.square(number)]}


async def fan_out(state: State) -> list[Send]:
    return [Send("square", number) for number in state["numbers"]]


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    builder = StateGraph(State).add_node(square).add_conditional_edges(START, fan_out)
    async with AsyncSqliteSaver.from_conn_string(str(home / "langgraph.db")) as saver:
        graph = builder.compile(checkpointer=saver)

        async def run(id: str, prompt: str) -> str | None:
            numbers = workload.numbers(prompt)
            state = await graph.ainvoke({"numbers": numbers}, {"configurable": {"thread_id": id}}, durability="sync")
            return workload.DONE if state["squares"] == [n * n for n in numbers] else None

        yield run
