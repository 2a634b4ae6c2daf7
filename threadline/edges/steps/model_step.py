"""The model calls of an agent: its next reply, or a summary of what is about to be cut."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from threadline.edges.models import ModelFailure, Request
from threadline.edges.steps.calling import call
from threadline.edges.steps.services import AttemptServices
from threadline.edges.steps.streamed import streaming
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.journal.values import clean
from threadline.logic.engine.draft import Code
from threadline.logic.programs.context import Context
from threadline.logic.step import Step

MAX_CALLS = 2000  # in one reply


def model_job(code: Code, step: Step) -> Callable[[Context, AttemptServices], Awaitable[dict[str, Any]]]:
    """The request is fixed here, from the state. Only computed instructions wait for the job."""
    id = step.planned.thread or e.MAIN
    agent, thread = code.agent(step.planned.agent), code.state.threads[id]
    model = code.model(step)
    current = code.state.version in (code.program.version, code.program.short_version)
    computed = thread.instructions if current else None
    summary = thread.summary_prompt(step.arguments or {}) if step.traits.summarises else None
    messages = thread.visible()
    streams = id == e.MAIN and not (code.guards("check_output", id) or code.state.has_check(thread, "assistant"))

    async def job(context: Context, services: AttemptServices) -> dict[str, Any]:
        if summary:
            return {"reply": await services.models.call(Request(model, *summary))}
        instructions = agent.instructions if isinstance(agent.instructions, str) else computed
        if instructions is None and callable(agent.instructions):
            given = await call(agent.instructions, context)
            instructions = "" if given is None else clean(str(given))
            if (task := asyncio.current_task()) and task.cancelling():  # it outlasted the attempt
                raise asyncio.CancelledError
            services.attempt.entries.append(e.Instructed(thread=id, text=instructions))
        tools = [tool.spec for tool in agent.tools.values()]
        request = Request(model, instructions or None, messages, tools, agent.output_schema)
        async with streaming(services) as on_text:
            reply = await services.models.call(request, on_text if streams else None)
        if (calls := len(reply.message.tool_calls)) > MAX_CALLS:
            message = f"The reply has {calls} tool calls, and the limit is {MAX_CALLS}. None of them ran."
            raise ModelFailure(Fault(type="too_many_calls", message=message, remedy="none", usage=reply.usage))
        return {"reply": reply}

    return job
