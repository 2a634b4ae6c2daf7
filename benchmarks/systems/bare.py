"""The loop that one writes by hand on Temporal: each call is an activity, and the workflow holds the conversation."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from benchmarks import workload
    from benchmarks.systems import Run

_LIMIT = timedelta(minutes=10)


# Typed as Any, since the SDK's converter walks every value of a more exact type.
@activity.defn
async def call_model(messages: Any) -> Any:
    return await workload.call_model(messages)


@activity.defn
async def call_tool(call: Any) -> Any:
    return await workload.call_tool(call)


@workflow.defn
class Loop:
    @workflow.run
    async def run(self, messages: Any) -> str:
        while not workflow.info().is_continue_as_new_suggested():
            reply = await workflow.execute_activity(call_model, messages, start_to_close_timeout=_LIMIT)
            if "tool_calls" not in reply:
                return reply["content"]
            messages.append(reply)
            for call in reply["tool_calls"]:
                messages.append(await workflow.execute_activity(call_tool, call, start_to_close_timeout=_LIMIT))
        return workflow.continue_as_new(messages)


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])

    async def run(id: str, prompt: str) -> str:
        return await client.execute_workflow(Loop.run, [{"role": "user", "content": prompt}], id=id, task_queue="bare")

    async with Worker(client, task_queue="bare", workflows=[Loop], activities=[call_model, call_tool]):
        yield run
