"""The clerk as an agent of the OpenAI Agents SDK, whose payments have `needs_approval`."""

from agents import Agent, OpenAIResponsesModel, function_tool
from openai import AsyncOpenAI

from tests.chaos.hosted.functions import OTHERS, PAYMENTS, RULES, instructions
from threadline import host

agent = Agent(
    "clerk",
    model=OpenAIResponsesModel("scripted", AsyncOpenAI(max_retries=0)),
    instructions=lambda context, agent: instructions(),
    tools=[*map(function_tool, OTHERS), *(function_tool(pay, needs_approval=True) for pay in PAYMENTS)],
)
clerk = host("openai_agents", agent, tools=RULES)
