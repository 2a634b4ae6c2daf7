"""Temporal's OpenAI Agents integration as its README sets it up, with the tool as an activity and tracing off."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner, set_tracing_disabled
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool

    from benchmarks import workload
    from benchmarks.systems import Run

_LIMIT = timedelta(minutes=10)


@activity.defn
async def read_page(job: str, number: int, size: int) -> str:
    """Return one page of a job."""
    return await workload.read_page(job, number, size)


@workflow.defn
class Reader:
    @workflow.run
    async def run(self, prompt: str) -> str:
        tool = activity_as_tool(read_page, start_to_close_timeout=_LIMIT)
        agent = Agent(name="reader", model=workload.READER, tools=[tool])
        # In parts: with this `openai`, the integration's converter takes a message's plain text for a list.
        message = {"role": "user", "content": [{"type": "input_text", "text": prompt}]}
        return (await Runner.run(agent, [message], max_turns=10**6)).final_output


@asynccontextmanager
async def running(home: Path) -> AsyncIterator[Run]:
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # the plugin makes a trace provider of its own
    set_tracing_disabled(True)
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(start_to_close_timeout=_LIMIT),
        model_provider=OpenAIProvider(openai_client=workload.openai_client(), use_responses=False),
        add_temporal_spans=False,
    )
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])

    async def run(id: str, prompt: str) -> str:
        return await client.execute_workflow(Reader.run, prompt, id=id, task_queue="agents")

    async with Worker(client, task_queue="agents", workflows=[Reader], activities=[read_page]):
        yield run
