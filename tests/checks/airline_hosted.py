"""The airline agent in each hosted framework's own idiom. A change to a booking has the framework's own approval."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tests.chaos.hosted.context import current
from threadline import Rules, host
from threadline.logic.programs.hosted import Hosted

MODEL = "gpt-4o"
Functions = list[Callable[..., str]]


def _langgraph(instructions: str, reads: Functions, writes: Functions) -> tuple[object, dict[str, Any]]:
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI

    approvals = HumanInTheLoopMiddleware({write.__name__: True for write in writes})
    return create_agent(ChatOpenAI(model=MODEL), reads + writes, system_prompt=instructions, middleware=[approvals]), {}


def _openai_agents(instructions: str, reads: Functions, writes: Functions) -> tuple[object, dict[str, Any]]:
    from agents import Agent, OpenAIResponsesModel, function_tool
    from openai import AsyncOpenAI

    tools = [function_tool(each, strict_mode=False, needs_approval=each in writes) for each in reads + writes]
    model = OpenAIResponsesModel(MODEL, AsyncOpenAI())
    return Agent("airline", model=model, instructions=instructions, tools=tools), {"max_turns": None}


def _adk(instructions: str, reads: Functions, writes: Functions) -> tuple[object, dict[str, Any]]:
    from google.adk.agents import LlmAgent
    from google.adk.tools import FunctionTool

    from tests.hosts.adk_support import scripted

    tools = [FunctionTool(each, require_confirmation=each in writes) for each in reads + writes]
    return LlmAgent(name="airline", model=scripted(name=MODEL), instruction=instructions, tools=tools), {}


MAKERS = {"langgraph": _langgraph, "openai-agents": _openai_agents, "adk": _adk}


def _without_context(function: Callable[..., str]) -> Callable[..., str]:
    def plain(**arguments: Any) -> str:
        return function(current(), **arguments)

    plain.__name__ = plain.__doc__ = function.__name__
    plain.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if name != "ctx"}
    plain.__signature__ = inspect.Signature(list(inspect.signature(function).parameters.values())[1:])
    return plain


def hosted(framework: str, instructions: str, functions: Mapping[Callable[..., str], bool]) -> Hosted:
    """`functions` take a `Context` first, and each is given with whether it writes."""
    reads, writes = ([_without_context(f) for f in functions if functions[f] == kind] for kind in (False, True))
    agent, options = MAKERS[framework](instructions, reads, writes)
    return host("airline", agent, tools={read.__name__: Rules(idempotent=True, retry=10) for read in reads}, **options)
