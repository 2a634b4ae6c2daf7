"""The LangGraph conversation with its own SQLite saver."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.systems import Run, conversation


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    async with AsyncSqliteSaver.from_conn_string(str(home / "langgraph.db")) as saver:
        graph = conversation.builder().compile(checkpointer=saver)

        async def run(id: str, prompt: str) -> str:
            config = conversation.CONFIG | {"configurable": {"thread_id": id}}
            state = await graph.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
            return state["messages"][-1].content

        yield run
