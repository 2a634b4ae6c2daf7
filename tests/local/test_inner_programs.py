"""An agent or a graph inside another program keeps its own limit on steps, and its asks are never left untold."""

from collections import Counter

import pytest
from pydantic import BaseModel

from threadline import Agent, Goto, Graph, Limits, tool
from threadline.testing import call, local


class Job(BaseModel):
    out: str = ""


@tool
def work() -> str:
    return "ok"


@tool(approval=True)
def pay() -> str:
    return "paid"


def with_steps(*agents, **options):
    graph, last = Graph("job", Job, **options), ()
    for agent in agents:
        last = graph.agent(agent, prompt=lambda state: "Go", into="out", after=last)
    return graph


@pytest.mark.parametrize("answer", [None, {"steps": 12}])
async def test_raising_one_agents_limit_on_steps_leaves_the_next_ones_as_it_was(answer, threadline_model):
    calls = Counter()

    def script(request):
        calls[request.model] += 1
        return "Done." if request.model == "research" and calls["research"] > 6 else call("work")

    threadline_model.script = script
    research = Agent("research", model="research", tools=[work], limits=Limits(steps=6))
    payer = Agent("payer", model="payer", tools=[work], limits=Limits(steps=2))
    async with local(graph := with_steps(research, payer)) as client:
        session = client.session("job-1", graph)
        assert "steps of research: 6 used of 6" in (await session.start()).asks[0].question
        view = await (session.answer(value=answer) if answer else session.approve())
        assert "steps of payer: 2 used of 2" in view.asks[0].question and calls["payer"] == 2
        assert "steps of payer: 4 used of 4" in (await session.approve()).asks[0].question

        await session.cancel()
        calls.update(research=10)
        assert "steps of payer: 2 used of 2" in (await session.start()).asks[0].question


@pytest.mark.parametrize("place", ["step", "tool", "tool of a step"])
@pytest.mark.parametrize("outer_has_one", [False, True])
async def test_an_inner_agents_hook_is_told_unless_an_outer_one_is(place, outer_has_one, threadline_model):
    told = []
    threadline_model.script = lambda request: call("pay") if "pay" in request.tools else call("payer", request="Pay")
    payer = Agent("payer", model="m", tools=[pay], on_ask=lambda notice: told.append("inner"))
    hook = {"on_ask": lambda notice: told.append("outer")} if outer_has_one else {}
    if place == "tool":
        program = Agent("desk", model="m", tools=[payer], **hook)
    else:
        program = with_steps(payer if place == "step" else Agent("desk", model="m", tools=[payer]), **hook)
    async with local(program) as client:
        session = client.session("job-1", program)
        view = await (session.send("Pay") if place == "tool" else session.start())
        await client.advance(0)
    assert (view.asks[0].tool, told) == ("pay", ["outer" if outer_has_one else "inner"])


async def test_a_subgraphs_hook_is_told_of_its_limit():
    told = []
    spin = Graph("spin", Job, limits=Limits(steps=2), on_ask=lambda notice: told.append(notice.ask.cause))
    spin.step(name="again", goes_to="again")(lambda state: Goto("again"))
    outer = Graph("outer", Job)
    outer.subgraph(spin, input=lambda state: {})
    async with local(outer) as client:
        await client.session("job-1", outer).start()
        await client.advance(0)
    assert told == ["limit"]
