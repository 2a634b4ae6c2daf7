"""An agent with a typed answer, wherever it is inside another program, is asked to repair one that doesn't fit."""

import pytest
from pydantic import BaseModel

from threadline import Agent, Graph
from threadline.testing import local


class Verdict(BaseModel):
    fine: bool


class Case(BaseModel):
    verdict: Verdict | None = None


class Cases(BaseModel):
    verdicts: list[Verdict] = []


class Appeal(BaseModel):
    case: Case | None = None


judge = Agent("judge", model="m", output=Verdict, repairs=1)
as_step, as_item, in_subgraph = Graph("as_step", Case), Graph("as_item", Cases), Graph("in_subgraph", Appeal)
as_step.agent(judge, prompt=lambda state: "Is it fine?", into="verdict")
as_item.map(judge, over=lambda state: ["This?", "That?"], into="verdicts")
in_subgraph.subgraph(as_step, input=lambda state: {}, into="case")
FINE = {"fine": True}
PLACES = [
    pytest.param(graph, state, id=graph.name)
    for graph, state in (
        (as_step, {"verdict": FINE}),
        (as_item, {"verdicts": [FINE, FINE]}),
        (in_subgraph, {"case": {"verdict": FINE}}),
    )
]


@pytest.mark.parametrize(("graph", "state"), PLACES)
async def test_it_repairs_its_answer(graph, state, threadline_model):
    threadline_model.script = lambda request: '{"fine": true}' if len(request.messages) > 1 else "Fine."
    async with local(graph) as client:
        view = await client.session("case-1", graph).start()
    assert (view.status, view.state) == ("done", state)


@pytest.mark.parametrize(("graph", "state"), PLACES)
async def test_it_fails_once_its_repairs_are_used_up_and_resumes(graph, state, threadline_model):
    threadline_model.script = lambda request: "Fine."
    async with local(graph) as client:
        session = client.session("case-1", graph)
        view = await session.start()
        assert view.status == "failed" and "after 1 repairs" in view.error
        threadline_model.script = lambda request: '{"fine": true}'
        view = await session.resume()
    assert (view.status, view.state) == ("done", state)
