"""An ADK agent on a real server, in worker processes that are ended with SIGKILL."""

from tests.support import notes, open_gate, ran, results, until
from threadline.testing import call

APP = """
    import uuid
    from google.adk.agents import LlmAgent
    from google.adk.tools import AgentTool, FunctionTool, ToolContext
    from tests.hosts.adk_support import scripted
    from tests.support import gate, note
    from threadline.hosts import host

    def look(tool_context: ToolContext) -> str:
        note("look")
        tool_context.state["looks"] = tool_context.state.get("looks", 0) + 1
        return "found"

    async def pay(amount: int) -> str:
        note("pay")
        await gate("pay")
        return "paid"

    def wire(amount: int) -> str:
        note("wire")
        return "wired"

    clerk = LlmAgent(name="clerk", model=scripted(), tools=[pay])
    tools = [look, AgentTool(clerk), FunctionTool(wire, require_confirmation=True)]
    desk = host("desk", LlmAgent(name="desk", model=scripted(), instruction=lambda _: str(uuid.uuid4()), tools=tools))
"""


async def test_a_cut_off_payment_asks_a_person_and_finished_calls_do_not_repeat(deploy, client, model, sid):
    model.script = [call("look"), call("clerk", request="Pay"), call("pay", amount=5), "It is paid.", "Done."]
    worker, session = deploy(APP), client.session(sid, "desk")
    await session.send("Go", wait=False)
    await until(lambda: notes("pay"))
    worker.kill()
    open_gate("pay")
    worker.start()
    (ask,) = (await session.wait()).asks
    assert (ask.kind, ask.tool, ask.arguments) == ("unknown_outcome", "pay", {"amount": 5})
    view = await session.answer(value="paid, says the bank")
    assert (view.reply, view.state["state"], ran()) == ("Done.", {"looks": 1}, ["look", "pay"])
    assert len(model.requests) == 5 and "says the bank" in results(model.requests[3])[0]


async def test_a_rejection_holds_over_a_deploy_that_drops_the_rule(deploy, client, model, sid):
    model.script = [call("look"), call("wire", amount=5), "Not wired."]
    worker, session = deploy(APP), client.session(sid, "desk")
    assert (await session.send("Go")).asks[0].tool == "wire"
    worker.kill()
    await session.reject(reason="Too much", wait=False)
    deploy(APP.replace("require_confirmation=True", "require_confirmation=False"))
    assert (await session.wait()).reply == "Not wired." and ran() == ["look"]
    assert "Too much" in results(model.requests[-1])[-1]
