"""Options in forms that are natural to give, though not the usual ones."""

from decimal import Decimal

from threadline import Agent, Limits, tool
from threadline.testing import call, local


@tool
def work() -> str:
    return "ok"


async def test_a_limit_on_cost_may_be_a_decimal(threadline_model):
    threadline_model.script = lambda request: call("work")
    agent = Agent("a", model="gpt-5.4-mini", tools=[work], limits=Limits(cost=Decimal("0.0001")))
    async with local(agent) as client:
        session = client.session("job-1", agent)
        first = (await session.send("Go")).asks[0].arguments
        second = (await session.approve()).asks[0].arguments
    assert (first["allowed"], second["allowed"]) == (0.0001, first["used"] + 0.0001)


async def test_instructions_that_come_to_none_give_no_system_prompt(threadline_model):
    threadline_model.script = lambda request: request.instructions or "Nothing"
    agent = Agent("a", model="m", instructions=lambda ctx: ctx.context.get("prompt"))
    async with local(agent) as client:
        assert (await client.session("job-1", agent).send("Hello")).reply == "Nothing"
