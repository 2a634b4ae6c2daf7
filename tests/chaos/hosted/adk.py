"""The clerk as an ADK agent, whose payments have `require_confirmation`."""

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.tools import FunctionTool

from tests.chaos.hosted.functions import OTHERS, PAYMENTS, RULES, instructions
from tests.hosts.adk_support import scripted
from threadline import host

agent = LlmAgent(
    name="clerk",
    model=scripted(name="scripted"),
    instruction=instructions,
    tools=[*OTHERS, *(FunctionTool(pay, require_confirmation=True) for pay in PAYMENTS)],
)
clerk = host("adk", agent, tools=RULES, run_config=RunConfig(streaming_mode=StreamingMode.SSE))
