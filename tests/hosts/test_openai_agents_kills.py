"""A hosted agent of the Agents SDK in real worker processes, ended with SIGKILL."""

from tests.support import entries, notes, open_gate, ran, results, until
from threadline.testing import call

APP = """
    from agents import Agent, RunContextWrapper, function_tool, handoff
    from pydantic import BaseModel
    from tests.support import gate, note
    from threadline import Rules, host

    class Basket(BaseModel):
        items: list[str] = []

    @function_tool
    def add(context: RunContextWrapper[Basket], item: str) -> Basket:
        note("add")
        context.context.items.append(item)
        return context.context

    @function_tool
    async def quote() -> int:
        note("quote")
        await gate("quote")
        return 120

    @function_tool(needs_approval={asks})
    async def pay(amount: int) -> str:
        note("pay")
        await gate("pay")
        return "paid"

    till = Agent("till", model="m", tools=[pay])
    shop = Agent(
        "shop",
        model="m",
        instructions=lambda context, agent: f"{version}: {{context.context.items}}",
        tools=[add, quote, pay, till.as_tool("till", "Takes payment.")],
    )
    door = Agent("door", model="m", handoffs=[shop])
    app = host("app", door, context=Basket, tools={{"quote": Rules(idempotent=True)}})
"""


async def test_a_kill_repeats_no_finished_call_and_a_cut_off_payment_asks_a_person(deploy, client, model, sid):
    model.script = [
        call("transfer_to_shop"),
        call("add", item="tea"),
        [call("add", item="jam"), call("quote"), call("till", input="Take 120")],
        call("pay", amount=120),
        "Taken.",
        "Thank you.",
    ]
    worker, session = deploy(APP.format(asks=False, version="One")), client.session(sid, "app")
    await session.send("Buy", wait=False)

    async def only_two_are_unfinished():
        return notes("pay") and notes("quote") and len(await entries(session, "finished")) == 6

    await until(only_two_are_unfinished)
    worker.kill()
    open_gate("quote")
    worker.start()
    (ask,) = (await session.wait()).asks
    assert (ask.kind, ask.tool, ask.arguments) == ("unknown_outcome", "pay", {"amount": 120})
    assert (await session.answer(ask.id, "paid, says the bank")).reply == "Thank you."
    assert sorted(ran()) == ["add", "add", "pay", "quote", "quote"] and len(model.requests) == 6
    assert results(model.requests[-2]) == ["paid, says the bank"]
    assert results(model.requests[-1])[1:] == ["items=['tea']", "items=['tea', 'jam']", "120", "Taken."]
    assert model.requests[-1].instructions == "One: ['tea', 'jam']"


async def test_a_rejection_holds_over_a_deploy_that_drops_the_rule(deploy, client, model, sid):
    model.script = [call("transfer_to_shop"), call("add", item="tea"), call("pay", amount=120), "Sorry."]
    worker, session = deploy(APP.format(asks=True, version="One")), client.session(sid, "app")
    (ask,) = (await session.send("Buy")).asks
    worker.kill()
    await session.reject(ask.id, wait=False)
    deploy(APP.format(asks=False, version="Two"))
    assert (await session.wait()).reply == "Sorry."
    assert ran() == ["add"] and results(model.requests[-1])[-1] == "Tool execution was not approved."
    assert model.requests[-1].instructions == "Two: ['tea']" and len(model.requests) == 4
