"""Typed answers, context, images, usage, limits and agents as tools, on a real server."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support import results, until
from threadline import Context, Limits, tool
from threadline.errors import Refused
from threadline.journal.records import Usage
from threadline.testing import Answer, Collector, HttpError, call


class Verdict(BaseModel):
    refund: bool
    amount: int


@tool
def customer(ctx: Context) -> str:
    return ctx.context.get("customer", "unknown")


@tool(approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}"


async def test_a_typed_answer_is_repaired(agent, running, model):
    model.script = ['{"refund": true}', '```json\n{"refund": true, "amount": 5}\n```']
    async with running(agent(output=Verdict)) as session:
        assert (await session.send("Judge")).output == {"refund": True, "amount": 5}
    assert "amount" in json.dumps(model.requests[0].body)
    assert "amount: Field required" in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(("api", "repairs"), [("chat", 0), ("responses", 2)])
async def test_repairs_are_bounded_and_resume_asks_again(agent, running, model, repairs):
    model.script = ["No JSON"] * (repairs + 1) + ['{"refund": false, "amount": 0}']
    async with running(agent(output=Verdict, repairs=repairs)) as session:
        view = await session.send("Judge")
        assert (view.status, len(model.requests)) == ("failed", repairs + 1)
        assert "doesn't fit Verdict" in view.error
        assert (await session.resume()).output == {"refund": False, "amount": 0}


async def test_context_reaches_instructions_and_tools_and_images_reach_the_model(agent, running, model):
    computed = []

    async def instructions(ctx):
        computed.append(ctx.session_id)
        return f"You serve {ctx.context['customer']}."

    image = "data:image/png;base64,AAAA"
    model.script = [call("customer"), "A cat", "Bye", "Hello"]
    async with running(agent(instructions=instructions, tools=[customer])) as session:
        await session.send("What is this?", images=[image], context={"customer": "c-17"})
        await session.send("Thanks")
        other = session.client.session(f"{session.id}-other", "helper")
        await other.send("Hi", context={"customer": "c-18"})
    assert [request.instructions for request in model.requests] == ["You serve c-17."] * 3 + ["You serve c-18."]
    assert computed == [session.id, other.id]
    assert results(model.requests[2]) == ["c-17"]
    assert model.requests[2].messages[0]["content"][1] == {"type": "image_url", "image_url": {"url": image}}
    assert {prompt.instructions for prompt in await session.prompts()} == {"You serve c-17."}


async def test_keys_reach_neither_history_nor_the_store_nor_a_span(agent, running, model, env, monkeypatch):
    keys = ["plain-looking-secret", "gateway-secret"]
    model.script = [HttpError(500, f"Marker: {keys[0]} and {keys[1]} are wrong."), "Hi"]
    with Collector() as collector:
        capture = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
        for name, value in {**collector.env, **capture, "OPENAI_API_KEY": keys[0]}.items():
            monkeypatch.setenv(name, value)
        async with running(agent(settings={"extra_headers": {"X-Api-Key": keys[1]}})) as session:
            await session.send("Hello")
            history = await session.client.temporal.get_workflow_handle(session.id).fetch_history()
            await until(lambda: "Marker" in repr(collector.session(session.id)))
        places = {
            "history": b"".join(event.SerializeToString() for event in history.events),
            "store": b"".join(p.read_bytes() for p in Path(env["THREADLINE_HOME"]).rglob("*") if p.is_file()),
            "journal": repr(await session.checkpoints()).encode(),
            "spans": repr(collector.session(session.id)).encode(),
        }
    assert model.requests[0].headers["x-api-key"] == keys[1]
    for place, held in places.items():
        assert b"Marker" in held, place
        assert not any(key.encode() in held for key in keys), place


USED = Usage(input_tokens=1000, output_tokens=100, cached_tokens=400, reasoning_tokens=30)


def for_ever(request):
    return Answer(calls=[call("customer")], usage=USED)


async def test_usage_adds_up_over_steps_and_failed_attempts(agent, running, model):
    model.script = [for_ever(None), Answer("Cut", usage=USED, finish="length"), Answer("Done", usage=USED)]
    async with running(agent(tools=[customer])) as session:
        assert "limit on output tokens" in (await session.send("Go")).error
        total = (await session.resume()).usage
    first = next(item.usage for item in await session.history() if item.usage)
    assert first.cost > 0
    assert first == USED.model_copy(update={"cost": first.cost})
    assert total == first + first + first


async def test_a_model_that_calls_tools_for_ever_stops_at_the_limit_and_says_so(agent, running, model):
    model.script = for_ever
    async with running(agent(tools=[customer], limits=Limits(steps=2))) as session:
        view = await session.send("Go")
        assert (view.status, len(model.requests)) == ("waiting", 2)
        assert "limit on steps" in view.asks[0].question
        await session.approve()
        assert len(model.requests) == 4
        assert (await session.reject()).status == "cancelled"
        await session.send("Again")
        assert len(model.requests) == 6


@pytest.mark.parametrize(("api", "name"), [("chat", "tokens"), ("responses", "cost")])
async def test_a_person_can_raise_a_limit(agent, running, model, name):
    model.script = for_ever
    async with running(agent(tools=[customer], limits=Limits(**{name: 1e-6 if name == "cost" else 1}))) as session:
        used = getattr((await session.send("Go")).usage, name)
        with pytest.raises(Refused, match="needs a limit above"):
            await session.answer(value={name: used / 2})
        with pytest.raises(Refused, match='no limit called "stepz"'):
            await session.answer(value={name: used * 2.5, "stepz": 4})
        for bad in (-5, "4", True, None):
            with pytest.raises(Refused, match="limit on steps must be a number above zero"):
                await session.answer(value={name: used * 2.5, "steps": bad})
        view = await session.answer(value={name: used * 2.5})
    assert (len(model.requests), view.asks[0].arguments["limit"]) == (3, name)


@pytest.mark.parametrize("api", ["chat"])
async def test_an_unknown_price_shows_as_unknown_and_does_not_pass_a_cost_limit(agent, running, model):
    model.script = [call("customer"), "Done"]
    async with running(agent(model="home-made", tools=[customer], limits=Limits(cost=1))) as session:
        view = await session.send("Go")
        assert (view.usage.cost, "unknown" in view.asks[0].question) == (None, True)
        assert (await session.approve()).reply == "Done"


async def test_an_agent_as_a_tool_asks_and_traces_on_its_parent(agent, running, model):
    def team():
        return agent(tools=[agent("billing", instructions="Bill.", tools=[pay, customer], output=Verdict)])

    verdict = '{"refund":true,"amount":5}'
    model.script = [call("billing", request="Pay 5"), [call("pay", amount=5), call("customer")], verdict, "Done"]
    async with running(team()) as session:
        [ask] = (await session.send("Refund me", context={"customer": "c-17"})).asks
        assert (ask.tool, ask.arguments) == ("pay", {"amount": 5})
    async with running(team()) as session:
        view = await session.approve(ask.id)
    inner, outer = model.requests[2:]
    assert (inner.messages[0]["content"], results(inner)) == ("Pay 5", ["Paid 5", "c-17"])
    assert (view.reply, results(outer)) == ("Done", [verdict])
    spans = {span.span_id: span for span in await session.trace()}
    [paid] = [span for span in spans.values() if span.name == "execute_tool pay"]
    assert spans[paid.parent_id].name == "invoke_agent billing"
    assert {span.trace_id for span in spans.values()} == {view.trace_id}
