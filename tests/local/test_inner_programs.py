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


async def test_raising_one_agents_limit_leaves_that_of_the_agent_it_hands_off_to(threadline_model):
    calls = Counter()

    def script(request):
        calls[request.model] += 1
        return call("transfer_to_payer" if request.model == "research" and calls["research"] == 7 else "work")

    threadline_model.script = script
    payer = Agent("payer", model="payer", tools=[work], limits=Limits(steps=2))
    research = Agent("research", model="research", tools=[work], handoffs=[payer], limits=Limits(steps=6))
    async with local(research) as client:
        session = client.session("job-1", research)
        assert "on steps: 6 used of 6" in (await session.send("Go")).asks[0].question
        assert "steps of payer: 7 used of 2" in (await session.approve()).asks[0].question and calls["payer"] == 0
        assert "on steps: 12 used of 12" in (await session.answer(value={"steps": 100})).asks[0].question


async def test_two_agents_that_one_hands_off_to_have_limits_of_their_own(threadline_model):
    calls = Counter()

    def script(request):
        calls[request.model] += 1
        if request.model == "triage":
            return call("transfer_to_" + request.messages[-1]["content"])
        return "Done." if request.model == "research" and calls["research"] == 8 else call("work")

    threadline_model.script = script
    limits = {"research": 6, "payer": 2}
    team = [Agent(name, model=name, tools=[work], limits=Limits(steps=steps)) for name, steps in limits.items()]
    triage, graph = Agent("triage", model="triage", handoffs=team), Graph("job", Job)
    first = graph.agent(triage, name="first", prompt=lambda state: "research", into="out")
    graph.agent(triage, name="second", prompt=lambda state: "payer", into="out", after=first)
    async with local(graph) as client:
        session = client.session("job-1", graph)
        assert "steps of research: 6 used of 6" in (await session.start()).asks[0].question
        assert "steps of payer: 2 used of 2" in (await session.approve()).asks[0].question and calls["payer"] == 1


@pytest.mark.parametrize("hooked", ["subgraph", "desk", "triage", "payer"])
@pytest.mark.parametrize("limit", ["steps", "tokens"])
async def test_a_limit_reaches_a_hook_at_any_depth(hooked, limit, threadline_model):
    told = []
    replies = {"desk": call("triage", request="Pay"), "triage": call("transfer_to_payer"), "payer": call("work")}
    threadline_model.script = lambda request: replies[request.model]
    hook = {hooked: lambda notice: told.append(notice.ask.arguments["limit"])}.get
    steps, tokens = (3, None) if limit == "steps" else (None, 2000)
    payer = Agent("payer", model="payer", tools=[work], limits=Limits(steps=steps), on_ask=hook("payer"))
    triage = Agent("triage", model="triage", handoffs=[payer], on_ask=hook("triage"))
    desk = Agent("desk", model="desk", tools=[triage], on_ask=hook("desk"))
    outer = Graph("outer", Job, limits=Limits(tokens=tokens))
    outer.subgraph(with_steps(desk, on_ask=hook("subgraph")), input=lambda state: {})
    async with local(outer) as client:
        await client.session("job-1", outer).start()
        await client.advance(0)
    assert told == [limit]


async def test_a_mapped_agents_limit_names_its_item(threadline_model):
    class Jobs(BaseModel):
        out: list[str] = []

    threadline_model.script = lambda request: call("work")
    graph = Graph("jobs", Jobs)
    graph.map(Agent("payer", model="m", tools=[work], limits=Limits(steps=2)), over=lambda state: ["a"], into="out")
    async with local(graph) as client:
        assert (await client.session("job-1", graph).start()).asks[0].place == "payer[0]"
