"""DBOS on SQLite, its default database: a workflow whose calls are steps."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dbos import DBOS, SetWorkflowID

from benchmarks import workload
from benchmarks.systems import Run

call_model = DBOS.step()(workload.call_model)
call_tool = DBOS.step()(workload.call_tool)


@DBOS.workflow()
async def loop(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    while "tool_calls" in (reply := await call_model(messages)):
        messages += [reply, *[await call_tool(call) for call in reply["tool_calls"]]]
    return reply["content"]


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{home / 'dbos.db'}", "log_level": "WARNING"})
    DBOS.launch()

    async def run(id: str, prompt: str) -> str:
        with SetWorkflowID(id):
            return await loop(prompt)

    try:
        yield run
    finally:
        DBOS.destroy()
