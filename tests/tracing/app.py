"""The programs that the end-to-end tests run in worker processes."""

import os
import signal

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic import BaseModel

from threadline import Agent, Context, Graph, tool

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
library = provider.get_tracer("a-library")


@tool
def crash(ctx: Context) -> str:
    """Kill the worker, the first time."""
    if ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Survived."


@tool(approval=True)
def refund() -> str:
    """Refund the order."""
    return "Refunded."


@tool
def query() -> str:
    """Use an instrumented library, on a thread."""
    with library.start_as_current_span("SELECT orders"):
        return "One row."


@tool
async def fetch() -> str:
    """Use an instrumented library, on the event loop."""
    with library.start_as_current_span("GET /orders"):
        return "One page."


clerk = Agent("clerk", model="small", tools=[refund], description="Makes refunds.")
support = Agent("support", model="big", tools=[crash, refund, query, fetch, clerk])


class Joke(BaseModel):
    text: str = ""


jokes = Graph("jokes", Joke)


@jokes.step()
async def write(state: Joke, ctx: Context) -> dict:
    return {"text": await ctx.llm("nothing", model="small")}
