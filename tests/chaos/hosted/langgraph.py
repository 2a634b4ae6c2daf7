"""The clerk as LangChain's agent, a LangGraph graph whose approval middleware interrupts before a payment."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain_openai import ChatOpenAI

from tests.chaos.hosted.functions import OTHERS, PAYMENTS, RULES, instructions
from threadline import host

graph = create_agent(
    ChatOpenAI(model="scripted", max_retries=0),
    [*OTHERS, *PAYMENTS],
    middleware=[dynamic_prompt(instructions), HumanInTheLoopMiddleware({pay.__name__: True for pay in PAYMENTS})],
)
clerk = host("langgraph", graph, tools=RULES)
