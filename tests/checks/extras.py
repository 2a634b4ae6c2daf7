"""One real use of each extra: `python extras.py NAME`, in an environment that has threadline with only that one."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path

from threadline import Agent, Client, MCPServer, Model, Threadline, host
from threadline.testing import ScriptedModel, call, local

MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("clock")
server.tool("hour")(lambda: "noon")
server.run()
"""
PYTEST = """
import pytest
from threadline import Agent

@pytest.mark.asyncio
async def test_it(threadline_local, threadline_model):
    threadline_model.script = ["Hello."]
    client = await threadline_local(Agent("a", model="m"))
    assert (await client.session("s", "a").send("Hi")).reply == "Hello."
"""


async def answers(program, *first):
    with ScriptedModel([*first, "Hello."]) as model:
        os.environ.update(model.env)
        async with local(program) as client:
            view = await client.session("s", program).send("Hi")
    assert view.reply == "Hello.", view.error
    return model.requests


async def store():
    """The caller names it in the environment, with any key."""
    with closing(Client()) as client:
        await client.memory.put(["n"], "key", "a red teapot")
        assert (await client.memory.get(["n"], "key")).value == "a red teapot"


async def search():
    with ScriptedModel() as model:
        os.environ.update(model.env, THREADLINE_EMBEDDING_MODEL="m")
        await store()
        assert [item.key for item in await Client().memory.search(["n"], query="teapot")] == ["key"]


async def mcp():
    requests = await answers(Agent("a", model="m", tools=[MCPServer(sys.executable, "-c", MCP_SERVER)]), call("hour"))
    assert requests[-1].messages[-1]["content"] == "noon"


async def langgraph():
    from langgraph.graph import START, MessagesState, StateGraph

    graph = StateGraph(MessagesState).add_node("greet", lambda state: {"messages": [("ai", "Hello.")]})
    await answers(host("a", graph.add_edge(START, "greet").compile()))


async def openai_agents():
    import agents

    agents.set_tracing_disabled(True)
    await answers(host("a", agents.Agent(name="a", model="m")))


async def adk():
    from google.adk.agents import LlmAgent

    await answers(host("a", LlmAgent(name="a", model="gpt-5.4-mini")))


async def providers():
    Threadline(*(Agent(name, model=Model("m", provider=name)) for name in ("anthropic", "gemini", "bedrock")))
    await imports("edges.models.native.adapter", "edges.models.native.clients")


async def pytest():
    Path("test_it.py").write_text(PYTEST)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_it.py"], check=True)


async def imports(*modules):
    """Where a use would need a service. The suite has those."""
    for module in modules:
        import_module(f"threadline.{module}")


USES = {
    **dict.fromkeys(("postgres", "mongodb", "redis", "encryption"), store),
    **{use.__name__.replace("_", "-"): use for use in (search, mcp, providers, langgraph, openai_agents, adk, pytest)},
    "ag-ui": lambda: imports("web.ag_ui.serving"),
    "oidc": lambda: imports("web.sign_in.provider", "web.sign_in.gate"),
    "langgraph-savers": lambda: imports(
        *(f"hosts.langgraph.savers.{kind}" for kind in ("sqlite", "postgres", "mongodb", "redis"))
    ),
}

if __name__ == "__main__":
    asyncio.run(USES[sys.argv[1]]())
