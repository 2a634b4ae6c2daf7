"""Typed values on their way from a client or a parent workflow, through a real server."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel
from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner

from threadline import Ask, Context, Graph, run_session
from threadline.diagnosis.replay import replay
from threadline.testing import worker

NINE = datetime(2027, 3, 1, 9, tzinfo=ZoneInfo("Europe/Oslo"))


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)] = 0


class Order(Price):
    at: datetime
    quote: Price | None = None
    summary: str = ""


def orders(asks):
    graph = Graph("orders", Order)
    graph.step(name="quote")(lambda state: Ask("Quote?", into="quote") if asks else None)

    @graph.step(after="quote")
    def summarise(state):
        return {"summary": f"{state.cents} {state.quote.cents} {state.at.tzinfo}"}

    return graph


async def test_a_clients_objects_arrive_as_they_are_in_a_run_a_fork_and_a_replay(env, sid):
    graph = orders(asks=True)
    async with worker(graph) as client:
        session = client.session(sid, graph)
        asked = await session.start(Order(cents=12, at=NINE))
        assert (await session.answer(value=Price(cents=5))).state["summary"] == "1200 500 Europe/Oslo"

        fork = await session.fork(f"{sid}-fork", at=asked.checkpoint, set={"at": NINE.astimezone(ZoneInfo("UTC"))})
        assert (await fork.answer(value={"cents": 7})).state["summary"] == "1200 700 UTC"
        assert [found.outcome for found in await replay(client, [sid, fork.id], [graph])] == ["same", "same"]


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, id: str) -> str:
        result = await run_session(id, "orders", input={"cents": 1, "at": NINE, "quote": Price(cents=2)})
        return result.state["summary"]


async def test_a_parent_workflows_objects_arrive_as_they_are(env, sid):
    async with worker(orders(asks=False), workflows=[Parent], workflow_runner=UnsandboxedWorkflowRunner()) as client:
        options = {"id": f"{sid}-parent", "task_queue": client.task_queue}
        assert await client.temporal.execute_workflow(Parent.run, sid, **options) == "100 200 Europe/Oslo"


async def test_an_empty_reply_inside_a_step_is_asked_for_once_more(model, env, sid):
    graph = Graph("notes", Order)

    @graph.step()
    async def summarise(state, ctx: Context):
        return {"summary": repr([await ctx.llm("Sum up", model="m") for _ in range(2)])}

    model.script = ["", "Short.", "", ""]
    async with worker(graph) as client:
        assert (await client.session(sid, graph).start({"at": NINE})).state["summary"] == "['Short.', '']"
