"""`ctx.memory` and the memory tools, in real sessions."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from tests.support import entries, note, notes, open_gate, results, until
from threadline import Agent, Context, Graph, Retry, memory_tools
from threadline.errors import DefinitionError, MemoryConflict
from threadline.testing import call, worker

pytestmark = pytest.mark.all_stores

NS = ("counters",)


class Count(BaseModel):
    seen: int = 0


def graph_of(function):
    graph = Graph("counting", Count)
    graph.step(retry=Retry(attempts=3, delay=0))(function)
    return graph


async def add_one(ctx, after_read=None):
    while True:
        item = await ctx.memory.get(NS, "n")
        if after_read:
            await after_read()
        try:
            return await ctx.memory.put(
                NS, "n", (item.value if item else 0) + 1, if_version=item.version if item else 0
            )
        except MemoryConflict:
            note("conflict")


async def test_an_agent_recalls_in_one_session_what_it_was_told_in_another(env, model, sid):
    agent = Agent("desk", model="m", tools=memory_tools(lambda ctx: ("customer", ctx.context["customer"])))
    remember = call("remember", key="contact", fact="Prefers email.")
    recall = call("recall", query="how to reach them")
    model.script = [remember, "Noted.", recall, "Email.", recall, "Nothing.", recall, "Who?"]
    async with worker(agent) as client:
        await client.session(f"{sid}-1", agent).send("Email me", context={"customer": "1"})
        await client.session(f"{sid}-2", agent).send("Hello", context={"customer": "1"})
        await client.session(f"{sid}-3", agent).send("Hello", context={"customer": "10"})
        await client.session(f"{sid}-4", agent).send("Hello")

    assert json.loads(results(model.requests[3])[0]) == [{"key": "contact", "fact": "Prefers email."}]
    assert json.loads(results(model.requests[5])[0]) == []
    assert "has no memory" in results(model.requests[7])[0]
    assert "customer" not in json.dumps(model.requests[0].body["tools"])
    uses = await client.memory.uses(("customer", "1"), "contact")
    assert [(use.session, use.op, use.version) for use in uses] == [(f"{sid}-1", "put", 1), (f"{sid}-2", "search", 1)]
    written = (await client.session(f"{sid}-1").checkpoints())[int(uses[0].checkpoint) - 1]
    assert "memory_used" in [entry.type for entry in written.entries]
    assert any(span.name.startswith("upsert_memory") for span in await client.session(f"{sid}-1").trace())


def test_memory_tools_refuse_a_string_for_a_namespace():
    with pytest.raises(DefinitionError, match="tuple of strings"):
        memory_tools("customer")


async def test_a_retried_step_writes_once_even_if_its_first_attempt_met_a_conflict(env, sid):
    async def count(state: Count, ctx: Context):
        async def interfere():
            if not notes("conflict"):
                await client.memory.put(NS, "n", 10)

        written = await add_one(ctx, interfere)
        if ctx.attempt == 1:
            raise RuntimeError("after the write")
        return {"seen": written.value}

    graph = graph_of(count)
    async with worker(graph) as client:
        view = await client.session(sid, graph).start()

    assert view.state == {"seen": 11}
    assert (await client.memory.get(NS, "n")).version == 2
    used = await entries(client.session(sid), "memory_used")
    assert [(entry.attempt, entry.op, entry.conflict, entry.items[0].version) for entry in used] == [
        (1, "get", False, 0),
        (1, "put", True, 1),
        (1, "get", False, 1),
        (1, "put", False, 2),
        (2, "get", False, 2),
    ]


async def test_a_conditional_put_catches_two_sessions_racing(env, sid):
    both_read = asyncio.Barrier(2)

    async def count(state: Count, ctx: Context):
        async def meet():
            if not notes("conflict"):
                await both_read.wait()

        return {"seen": (await add_one(ctx, meet)).value}

    graph = graph_of(count)
    async with worker(graph) as client:
        views = await asyncio.gather(*(client.session(f"{sid}-{n}", graph).start() for n in range(2)))

    assert sorted(view.state["seen"] for view in views) == [1, 2]
    assert len(notes("conflict")) == 1


KILLED = """
from pydantic import BaseModel
from tests.support import gate, note
from threadline import Context, Graph

class Empty(BaseModel):
    pass

graph = Graph("killed", Empty)

@graph.step()
def write(state: Empty, ctx: Context):
    ctx.wait(ctx.memory.put(("counters",), "n", ctx.attempt))
    note("written")
    ctx.wait(gate("go"))
"""


async def test_the_write_of_a_killed_attempt_is_in_the_journal_and_is_not_repeated(client, deploy, sid):
    process = deploy(KILLED)
    session = client.session(sid, "killed")
    await session.start(wait=False)
    await until(lambda: notes("written"))
    process.kill()
    open_gate("go")
    process.start()

    assert (await session.wait()).status == "done"
    item = await client.memory.get(NS, "n")
    assert (item.value, item.version, item.written_by) == (1, 1, sid)
    assert [(entry.attempt, entry.op) for entry in await entries(session, "memory_used")] == [(1, "put")]
