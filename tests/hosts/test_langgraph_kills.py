"""Hosted graphs on real worker processes, ended with SIGKILL."""

from tests.hosts.langgraph_support import script, use
from tests.support import entries, notes, open_gate, ran, results, until

APP = """
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from tests.hosts.langgraph_support import line, llm, loop
    from tests.support import blocking_gate, gate, note
    from threadline import Rules, host

    @tool
    def pay(amount: int) -> str:
        "Pay."
        note("pay")
        blocking_gate("pay")
        return "paid"

    @tool
    def mail() -> str:
        "Send the receipt."
        note("mail")
        return "mailed"

    @tool
    async def look() -> str:
        "Look it up."
        note("look")
        await gate("look")
        return "seen"

    def raw(state):
        note("raw")

    def beside(state):
        note("beside")

    inner = line(MessagesState, raw).add_node("loop", loop(tools=[pay, mail, look])).add_edge("raw", "loop")
    outer = line(MessagesState, beside).add_node("inner", inner.compile()).add_edge(START, "inner")
    nested = host("nested", outer.compile(), tools={"look": Rules(idempotent=True)})
    guarded = host("guarded", create_agent(llm(), [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})]))
"""


async def test_a_cut_off_payment_asks_a_person_and_nothing_finished_runs_again(deploy, client, model, sid):
    model.script = script
    worker, session = deploy(APP), client.session(sid, "nested")
    await session.send(f"mail and look and {use('pay', amount=5)}", wait=False)

    async def only_two_are_running():
        mailed = any(entry.value == "mailed" for entry in await entries(session, "finished"))
        return mailed and notes("pay") and notes("look")

    await until(only_two_are_running)
    worker.kill()
    open_gate("look")
    worker.start()
    [ask] = (await session.wait()).asks
    assert (ask.kind, ask.tool) == ("unknown_outcome", "pay")
    assert (await session.answer(value="it went through")).reply == "Done: mailed | seen | it went through"
    assert sorted(ran()) == ["beside", "look", "look", "mail", "pay", "raw"] and len(model.requests) == 2


async def test_a_rejection_holds_over_a_deploy_that_drops_the_rule(deploy, client, model, sid):
    model.script = script
    open_gate("pay")
    worker, session = deploy(APP), client.session(sid, "guarded")
    assert (await session.send(use("pay", amount=5))).asks[0].kind == "approval"
    worker.kill()
    await session.reject(reason="Not to them", wait=False)
    deploy(APP.replace('{"pay": True}', "{}"))
    assert (await session.wait()).status == "idle"
    assert ran() == [] and "Not to them" in results(model.requests[-1])[0]
