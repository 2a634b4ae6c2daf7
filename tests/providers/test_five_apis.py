"""One conversation on a real Temporal server, through every API and back."""

import json

from tests.providers.servers import Fails, Says, signature
from tests.support import entries, results
from threadline import Agent, Model, tool
from threadline.journal.checkpoint import encode_checkpoint
from threadline.testing import Answer, HttpError, ToolCall, call, worker


async def test_one_turn_with_approvals_moves_through_all_five_apis_and_back(apis, env, model, sid):
    ran = []

    @tool(idempotent=True)
    def look(at: str) -> str:
        """Look an order up."""
        ran.append(f"look {at}")
        return f"seen by {at}"

    @tool(approval=True)
    def pay(by: str) -> str:
        """Pay."""
        ran.append(f"pay {by}")
        return f"paid by {by}"

    thinks = {"reasoning_effort": "low"}
    chat, responses = (Model("gpt-5.4-mini", api=api) for api in ("chat", "responses"))
    anthropic = Model("claude-sonnet-4-6", provider="anthropic", settings=thinks)
    gemini, bedrock = (Model(apis[name].model, provider=name, settings=thinks) for name in ("gemini", "bedrock"))

    def looks_then_fails(name, **more):
        return [Says(calls=[("look", {"at": name})], **more), Fails(403, "Denied", "Not now.")]

    model.script = [
        Answer(calls=[ToolCall("look", '{"at":"chat"}', id="functions.look:0")], reasoning="Chat's thought."),
        HttpError(403),
        Answer(calls=[call("pay", by="responses")], reasoning="Responses' thought."),
        call("pay", by="responses"),
        "All is paid.",
    ]
    apis["anthropic"].script = 2 * looks_then_fails("anthropic", thinking="Claude's thought.")
    apis["gemini"].script = 2 * [Says("Paying.", [("pay", {"by": "gemini"})], "Gemini's thought.")]
    apis["bedrock"].script = looks_then_fails("bedrock")

    # Each deploy's model makes a call and then fails, and its fallback asks for the approval that the next one gets.
    deploys = [(chat, responses), (anthropic, gemini), (bedrock, gemini), (anthropic, responses), (chat, None)]
    for number, (first, fallback) in enumerate(deploys):
        agent = Agent("payer", model=first, fallback=fallback, instructions="Be brief.", tools=[look, pay])
        async with worker(agent, max_cached_workflows=0) as client:
            session = client.session(sid, agent)
            view = await (session.approve() if number else session.send("Pay the orders."))
            assert view.status == ("waiting" if fallback else "idle"), view.error

    assert view.reply == "All is paid." and [api.refusals for api in apis.values()] == [[], [], []]
    assert ran == [
        *("look chat", "pay responses", "look anthropic", "pay gemini"),
        *("look bedrock", "pay gemini", "look anthropic", "pay responses"),
    ]
    assert results(model.requests[-1]) == [done.replace("look", "seen by").replace("pay", "paid by") for done in ran]

    # After the restarts each got its own reasoning back, and nobody else's.
    last = {name: json.dumps(api.requests[-1]) for name, api in apis.items()}
    last |= {request.api: json.dumps(request.body) for request in model.requests}
    thoughts = {"chat": "Chat's", "responses": "Responses'", "anthropic": "Claude's", "gemini": "Gemini's"}
    seen = {name: [owner for owner, text in thoughts.items() if text in sent] for name, sent in last.items()}
    assert seen == {name: [name] for name in thoughts} | {"bedrock": []}
    assert signature("anthropic", anthropic.name, "Claude's thought.") in last["anthropic"]

    calls = [span for span in await session.trace() if span.attributes.get("gen_ai.operation.name") == "chat"]
    assert [span.attributes["gen_ai.provider.name"] for span in calls] == [
        *["openai"] * 3,
        *("anthropic", "anthropic", "gcp.gemini", "aws.bedrock", "aws.bedrock", "gcp.gemini", "anthropic", "anthropic"),
        *["openai"] * 2,
    ]
    costs = [entry.reply.usage.cost for entry in await entries(session, "finished") if entry.reply]
    assert len(costs) == 9 and all(costs) and round(sum(costs), 8) == round(view.usage.cost, 8)
    # So release 1.0 can still open the session.
    assert {json.loads(encode_checkpoint(point).text)["format"] for point in await session.checkpoints()} == {1}
