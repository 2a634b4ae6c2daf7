"""An agent in each hosted framework, which pauses in its own way before it pays, and a graph that asks."""

from typing import TypedDict

import agents
from google.adk.agents import LlmAgent
from google.adk.tools import FunctionTool
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from openai import AsyncOpenAI

from tests.hosts.adk_support import scripted
from tests.support import results
from threadline import host
from threadline.testing import call

MODEL = "hosted"
NAMES = ["langgraph", "openai-agents", "adk"]  # of the programs, and of their sessions

effects = []


def balance() -> int:
    """What the account holds."""
    effects.append("balance")
    return 900


def pay(amount: int) -> str:
    """Send money."""
    effects.append(f"pay {amount}")
    return f"Sent {amount}."


class Form(TypedDict):
    name: str


def sign(state: Form) -> Form:
    return {"name": f"{state['name']} {interrupt('Surname?')}"}


form = host("langgraph-form", StateGraph(Form).add_node(sign).add_edge(START, "sign").compile())


def programs():
    """Their clients take the model's address from the environment as it is now."""
    graph = create_agent(ChatOpenAI(model=MODEL), [balance, pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    sdk_agent = agents.Agent(
        "cashier",
        model=agents.OpenAIResponsesModel(MODEL, AsyncOpenAI()),
        tools=[agents.function_tool(balance), agents.function_tool(pay, needs_approval=True)],
    )
    adk_tools = [balance, FunctionTool(pay, require_confirmation=True)]
    adk_agent = LlmAgent(name="cashier", model=scripted(name=MODEL), tools=adk_tools)
    return [host(name, agent) for name, agent in zip(NAMES, [graph, sdk_agent, adk_agent], strict=True)]


def script(request):
    if request.messages[-1]["content"] == "Hello":
        return "Hello."
    return [call("balance"), call("pay", amount=40), "Paid."][len(results(request))]
