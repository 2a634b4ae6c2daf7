"""Programs in the Agents SDK's own idiom, run alone and hosted. Only the model is scripted."""

import asyncio
import json
import random
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import agents
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel

from tests.support import results
from threadline import Rules, host
from threadline.errors import DefinitionError, Refused
from threadline.testing import Answer, HttpError, Raw, ScriptedModel, ToolCall, call, local

NOT_APPROVED = "Tool execution was not approved."
FLAKE = "Not just now."
PIXEL = "data:image/png;base64,iVBORw0KGgo="
ran = []


@pytest.fixture(autouse=True)
def _scripted(model, monkeypatch):
    ran.clear()
    monkeypatch.setattr("agents.models.openai_provider._http_client", None)  # it is tied to one event loop
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


async def alone(script, agent, *texts, decide=None, stream=True, **options):
    """The request bodies and the last result with no threadline. Each turn goes to the agent that had the last."""
    session, config = SQLiteSession("s"), {**options.pop("run_config", {}), "tracing_disabled": True}

    async def run(agent, input):
        if not stream:
            return await Runner.run(agent, input, session=session, run_config=config, **options)
        result = Runner.run_streamed(agent, input, session=session, run_config=config, **options)
        async for _ in result.stream_events():
            pass
        return result

    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", model.url)
        for text in texts:
            result = await run(agent, text)
            while result.interruptions:
                state = result.to_state()
                for item in result.interruptions:
                    (decide or (lambda state, item: state.approve(item)))(state, item)
                result = await run(agent, state)
            agent = result.last_agent
    session.close()
    ran.append("|")
    return bodies(model), result


async def hosted(model, script, agent, *texts, **options):
    """The same hosted, with every ask approved. Each approval makes the turn replay."""
    model.script = script
    async with local(host("app", agent, **options)) as client:
        session = client.session("s", "app")
        for text in texts:
            view = await session.send(text)
            while view.asks or FLAKE in (view.error or ""):
                view = await (session.approve(view.asks[0].id) if view.asks else session.resume())
            assert view.status == "idle", view.error
    return bodies(model), view


def flaky(script):
    """Each request fails once, so that the turn is replayed from every point."""
    return [step for reply in script for step in (HttpError(400, FLAKE), reply)]


def bodies(model):
    return [request.body for request in model.requests]


def ran_alike():
    middle = ran.index("|")
    return ran[:middle] and Counter(ran[:middle]) == Counter(ran[middle + 1 :])


class Fare(BaseModel):
    price: int
    day: date


@function_tool
def fare(city: str) -> Fare:
    """The cheapest fare."""
    ran.append(f"fare {city}")
    return Fare(price=120, day=date(2027, 3, 1))


@function_tool
async def seat_map() -> list:
    ran.append("seat_map")
    return [agents.ToolOutputText(text="Rows 1 to 9"), agents.ToolOutputImage(image_url=PIXEL)]


@function_tool(needs_approval=True)
async def pay(amount: int) -> dict:
    ran.append(f"pay {amount}")
    return {"paid": amount, "parts": (1, 2)}


class Outage(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


@function_tool(failure_error_function=lambda context, error: f"Down, with {error.code}.")
def broken() -> str:
    ran.append("broken")
    raise Outage(code=7)


@function_tool
def crash() -> str:
    ran.append("crash")
    raise RuntimeError("no database")


class Counting(RunHooks):
    async def on_agent_start(self, context, agent):
        ran.append(f"start {agent.name}")

    async def on_llm_end(self, context, agent, response):
        ran.append(f"reply {context.usage.requests}")

    async def on_tool_start(self, context, agent, tool):
        ran.append(f"before {tool.name}")

    async def on_tool_end(self, context, agent, tool, result):
        ran.append(f"after {tool.name} {result!r}")

    async def on_agent_end(self, context, agent, output):
        ran.append(f"end {agent.name}")


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("replays", [False, True])
async def test_tools_of_every_outcome_give_the_same_requests(model, api, stream, replays, monkeypatch):
    monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", api == "responses")
    settings = ModelSettings(tool_choice="required", temperature=0.2, include_usage=True)
    agent = Agent(
        "desk", instructions="Help.", model="m", tools=[fare, seat_map, broken, crash], model_settings=settings
    )
    script = [
        Answer("Looking.", [call("fare", city="Oslo"), call("seat_map"), call("broken")], reasoning="Hm."),
        [call("crash"), call("fare", town="Oslo")],
        call("fare", city="Rome"),
        "It is 120.",
        "You're welcome.",
    ]
    wanted, result = await alone(script, agent, "How much?", "Thanks", stream=stream)
    rules = {"fare": Rules(approval=lambda arguments: arguments.get("city") == "Rome")} if replays else {}
    got, view = await hosted(model, script, agent, "How much?", "Thanks", stream=stream, tools=rules)
    assert got == wanted and view.reply == result.final_output and ran_alike()
    assert "Down, with 7." in results(model.requests[-1])
    assert view.usage.output_tokens > 0


@dataclass
class Trip:
    passenger: str = "nobody"
    flight: str | None = None
    seats: list[str] = field(default_factory=list)
    day: date | None = None


def airline(number=lambda: "FLT-1"):
    @function_tool(is_enabled=lambda context, agent: len(context.context.seats) < 3)
    async def book(context: RunContextWrapper[Trip], seat: str) -> str:
        ran.append(f"book {seat}")
        context.context.seats.append(seat)
        context.context.day = date(2027, 3, 1)
        return f"{seat} on {context.context.flight}"

    def assign(context):
        ran.append("on_handoff")
        context.context.flight = number()

    def instructions(context, agent):
        ran.append("instructions")
        return f"Serve {context.context}."

    seats = Agent("seats", instructions=instructions, model="m", tools=[book, pay])
    triage = Agent("triage", model="m", handoffs=[handoff(seats, on_handoff=assign)])
    seats.handoffs.append(handoff(triage, input_filter=remove_all_tools))
    return triage


async def test_handoffs_hooks_and_a_context_run_exactly_as_alone(model):
    script = [call("transfer_to_seats"), call("book", seat="1A"), "Booked.", call("book", seat="2B")]
    script += [[call("book", seat="3C"), call("transfer_to_triage")], "Anything else?", "Bye."]
    texts, trip = ("A seat", "Another", "No"), Trip()
    wanted, _ = await alone(script, airline(), *texts, context=trip, hooks=Counting())
    got, view = await hosted(model, script, airline(), *texts, context=Trip, hooks=Counting())
    assert got == wanted and ran_alike()
    assert view.state["state"]["seats"] == trip.seats == ["1A", "2B", "3C"]
    assert view.state["state"]["last_agent"] == view.agent == "triage"


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_a_turn_that_is_replayed_from_every_point_gives_the_same_requests(model, api, monkeypatch):
    class Tally(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            context.context.passenger += "<"

        async def on_tool_end(self, context, agent, tool, result):
            context.context.passenger += ">"

        async def on_llm_end(self, context, agent, response):
            context.context.passenger += str(context.usage.requests)

    monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", api == "responses")
    script = [
        call("transfer_to_seats"),
        Answer("So.", [call("book", seat="1A")], reasoning="Hm."),
        call("pay", amount=1),
    ]
    script += ["Booked.", call("book", seat="2B"), call("transfer_to_triage"), call("transfer_to_seats"), "Bye."]
    trip, options = Trip(), {"run_config": {"nest_handoff_history": True}, "hooks": Tally()}
    wanted, _ = await alone(script, airline(), "A seat", "Another", context=trip, **options)
    got, view = await hosted(model, flaky(script), airline(), "A seat", "Another", context=Trip, **options)
    assert got[::2] == got[1::2] == wanted and view.state["state"]["passenger"] == trip.passenger


@pytest.mark.parametrize("context", [Trip, Trip(), lambda attached: Trip(**attached)], ids=["class", "one", "function"])
async def test_a_context_comes_through_replays_as_it_was(model, context):
    model.script = [
        call("transfer_to_seats"),
        call("book", seat="1A"),
        [call("book", seat="2B"), call("book", seat="3C")],
        call("pay", amount=5),
        "Done.",
        "Hello, Eli.",
        "Hello.",
    ]
    agent = airline(lambda: f"FLT-{random.random()}")
    rules = {"book": Rules(approval=lambda arguments: arguments["seat"] == "2B")}
    async with local(host("app", agent, context=context, tools=rules)) as client:
        session = client.session("s", "app")
        waiting = (await session.send("Seats", context={"passenger": "Dana"})).state["state"]
        assert waiting["seats"] == ["1A", "3C"]
        await session.approve()
        assert (await session.approve()).reply == "Done."
        trip = Trip("Dana", waiting["flight"], ["1A", "3C", "2B"], date(2027, 3, 1))
        assert model.requests[-1].instructions == f"Serve {trip}."
        assert results(model.requests[-1])[1:4] == [f"{seat} on {trip.flight}" for seat in ("1A", "2B", "3C")]
        await session.send("It's Eli", context={"passenger": "Eli"})
        trip.passenger = "Eli"
        assert model.requests[-1].instructions == f"Serve {trip}."
        other = await client.session("t", "app").send("Hi")
        assert other.state["state"]["seats"] == []
    assert [name for name in ran if name.startswith("book")] == ["book 1A", "book 3C", "book 2B"]


async def test_a_context_that_cannot_be_saved_names_the_field_and_the_way_out(model):
    class Shop(BaseModel, arbitrary_types_allowed=True):
        lock: asyncio.Lock
        visits: int = 0

    @function_tool
    def visit(context: RunContextWrapper[Shop]) -> bool:
        context.context.visits += 1
        return context.context.lock is lock

    lock, agent = asyncio.Lock(), Agent("a", model="m", tools=[visit])
    model.script = [call("visit"), "Ok."]
    wrong = host("wrong", agent, context=lambda _: Shop(lock=lock))
    async with local(wrong, host("right", agent, context=Shop(lock=lock), unsaved=["lock"])) as client:
        assert 'unsaved=["lock"]' in (await client.session("w", "wrong").send("Hi")).error
        view = await client.session("r", "right").send("Hi")
    assert view.state["state"]["visits"] == 1 and results(model.requests[-1]) == ["True"]


@pytest.mark.parametrize(
    ("reason", "formatter", "told"),
    [
        (None, None, NOT_APPROVED),
        ("Too much.", None, "Too much."),
        (None, lambda about: f"No {about.tool_name}.", "No pay."),
    ],
)
async def test_a_rejection_reads_as_it_does_alone(model, reason, formatter, told):
    agent, config = Agent("a", model="m", tools=[pay, fare]), {"tool_error_formatter": formatter}
    model.script = script = [[call("fare", city="Oslo"), call("pay", amount=9)], "Sorry."]
    wanted, _ = await alone(
        script, agent, "Pay", run_config=config, decide=lambda state, item: state.reject(item, rejection_message=reason)
    )
    async with local(host("app", agent, run_config=RunConfig(**config))) as client:
        session = client.session("s", "app")
        (ask,) = (await session.send("Pay")).asks
        assert (ask.kind, ask.tool, ask.arguments) == ("approval", "pay", {"amount": 9})
        assert (await session.reject(reason=reason)).reply == "Sorry."
    assert bodies(model) == wanted and results(model.requests[-1])[1] == told and ran_alike()


async def test_calls_of_one_reply_are_asked_about_together_and_an_approver_may_change_one(model):
    model.script = [[call("pay", amount=900), call("pay", amount=2)], "Paid."]
    async with local(host("app", Agent("a", model="m", tools=[pay]))) as client:
        session = client.session("s", "app")
        asks = (await session.send("Pay")).asks  # the SDK runs the calls side by side, so either may ask first
        first, second = sorted(asks, key=lambda ask: -ask.arguments["amount"])
        with pytest.raises(Refused, match="amount"):
            await session.approve(first.id, arguments={"amount": "lots"})
        await session.approve(first.id, arguments={"amount": 90})
        assert (await session.approve(second.id)).reply == "Paid."
    changed, same = results(model.requests[-1])
    assert ran == ["pay 90", "pay 2"] and same == "{'paid': 2, 'parts': (1, 2)}"
    assert changed.endswith("{'paid': 90, 'parts': (1, 2)}") and not changed.startswith("{")


@pytest.mark.parametrize("streams", [False, True])
async def test_an_agent_as_a_tool_pauses_inside_and_repeats_nothing(model, streams):
    clerk = Agent("clerk", model="m", tools=[fare, pay], output_type=Fare)
    as_tool = clerk.as_tool("clerk", "Buys.", on_stream=(lambda event: None) if streams else None)
    agent = Agent("boss", model="m", tools=[as_tool])
    script = [call("clerk", input="Buy"), call("fare", city="Oslo"), call("pay", amount=120)]
    script += ['{"price":120,"day":"2027-03-01"}', "Bought."]
    wanted, _ = await alone(script, agent, "Buy")
    got, view = await hosted(model, script, agent, "Buy")
    assert got == wanted and view.reply == "Bought." and ran_alike()


async def test_a_tool_may_run_agents_itself_even_in_a_thread(model):
    @function_tool
    def translate() -> str:
        own = OpenAIChatCompletionsModel("m", AsyncOpenAI())
        return Runner.run_sync(Agent("translator", model=own), "Hei").final_output

    @function_tool
    async def compare() -> list[str]:
        buyer = Agent("buyer", model="m", tools=[pay])
        both = await asyncio.gather(*(Runner.run(buyer, text) for text in random.sample(["1", "2"], 2)))
        return sorted(result.final_output for result in both)

    def script(request):
        first, done = request.messages[0]["content"], results(request)
        if first == "Go":
            return "Ok." if done else [call("translate"), call("compare")]
        return "Hi" if first == "Hei" else f"Paid {first}" if done else call("pay", amount=int(first))

    got, _ = await hosted(model, script, Agent("a", model="m", tools=[translate, compare]), "Go")
    assert results(model.requests[-1]) == ["Hi", "['Paid 1', 'Paid 2']"]
    assert len(got) == 7 and sorted(ran) == ["pay 1", "pay 2"]


async def test_a_timeout_and_arguments_that_are_not_json_read_as_they_do_alone(model):
    @function_tool(timeout=0.01)
    async def stall() -> str:
        ran.append("stall")
        await asyncio.Event().wait()

    agent = Agent("a", model="m", tools=[stall, fare, pay])
    script = [[call("stall"), ToolCall("fare", '{"city": '), ToolCall("fare", "[1]")], call("pay", amount=1), "Ok."]
    wanted, _ = await alone(script, agent, "Go")
    got, _ = await hosted(model, script, agent, "Go")
    assert got == wanted and ran_alike()


async def test_an_exception_that_ends_the_run_asks_what_became_of_the_call(model):
    @function_tool(failure_error_function=None)
    def wire() -> str:
        ran.append("wire")
        raise ConnectionError("the bank hung up")

    model.script = [[call("fare", city="Oslo"), call("wire")], "Ok."]
    async with local(host("app", Agent("a", model="m", tools=[fare, wire]))) as client:
        session = client.session("s", "app")
        (ask,) = (await session.send("Go")).asks
        assert ask.kind == "unknown_outcome" and (await session.answer(ask.id, "Sent.")).reply == "Ok."
    assert sorted(ran) == ["fare Oslo", "wire"] and results(model.requests[-1])[1] == "Sent."


async def test_a_conversation_can_begin_with_a_history(model):
    made = {"id": "c", "type": "function", "function": {"name": "fare", "arguments": "{}"}}
    history = [{"role": "user", "content": "Fare?"}, {"role": "assistant", "content": None, "tool_calls": [made]}]
    history += [{"role": "tool", "tool_call_id": "c", "content": "120"}, {"role": "assistant", "content": "120."}]
    model.script = ["Yes."]
    async with local(host("app", Agent("a", model="m"))) as client:
        view = await client.session("s", "app").send("Sure?", history=history)
    assert model.requests[0].messages[:-1] == history and len(view.state["messages"]) == 6


async def test_typed_output(model):
    agent, script = Agent("a", model="m", output_type=Fare), ['{"price":120,"day":"2027-03-01"}']
    wanted, _ = await alone(script, agent, "Fare?")
    got, view = await hosted(model, script, agent, "Fare?")
    assert got == wanted and view.output == {"price": 120, "day": "2027-03-01"}


async def test_a_replayed_result_is_the_object_that_the_tool_returned(model):
    def first_price(context, outcomes):
        return agents.ToolsToFinalOutputResult(True, outcomes[0].output.day.isoformat())

    agent = Agent("a", model="m", tools=[fare, pay], tool_use_behavior=first_price)
    _, view = await hosted(model, [[call("fare", city="Oslo"), call("pay", amount=1)]], agent, "Go")
    assert view.reply == "2027-03-01" and ran == ["fare Oslo", "pay 1"]


def guarded():
    judge = Agent("judge", model="judge")

    @agents.input_guardrail
    async def on_topic(context, agent, input):
        verdict = (await Runner.run(judge, input, context=context.context)).final_output
        return GuardrailFunctionOutput({"verdict": verdict}, verdict == "bad")

    @agents.output_guardrail
    async def discreet(context, agent, output):
        return GuardrailFunctionOutput(None, "secret" in output)

    return Agent("a", model="m", tools=[pay], input_guardrails=[on_topic], output_guardrails=[discreet])


def guarded_script(request):
    last = request.messages[-1]
    if request.model == "judge":
        return "bad" if "homework" in last["content"] else "fine"
    return "Paid." if last["role"] == "tool" else "The secret." if last["content"] == "Tell" else call("pay", amount=1)


async def test_an_agent_that_a_guardrail_runs_is_recorded_too(model):
    _, view = await hosted(model, guarded_script, guarded(), "Pay")
    assert view.reply == "Paid." and sorted(request.model for request in model.requests) == ["judge", "m", "m"]


async def test_a_tripwire_ends_the_turn_with_a_refusal_and_the_session_goes_on(model):
    model.script = guarded_script
    async with local(host("app", guarded(), on_tripwire=lambda error: f"No: {type(error).__name__}")) as client:
        session = client.session("s", "app")
        view = await session.send("Pay for my homework")
        assert view.blocked
        assert (view.status, view.reply, view.asks) == ("idle", "No: InputGuardrailTripwireTriggered", [])
        assert view.state["state"]["tripwire"] == {
            "kind": "input",
            "guardrail": "on_topic",
            "info": {"verdict": "bad"},
        }
        await session.send("Tell", wait=False)
        assert "secret" not in "".join([event.text async for event in session.stream()])
        view = await session.wait()
        assert view.reply == "No: OutputGuardrailTripwireTriggered" and "secret" not in json.dumps(view.state)
        await session.send("Pay")
        view = await session.approve()
    assert view.reply == "Paid." and view.state["state"]["tripwire"] is None and ran == ["pay 1"]


async def test_a_tool_guardrail_and_an_approval_rule_do_not_judge_a_finished_call_again(model):
    @agents.tool_input_guardrail
    def only_once(data):
        return (
            ToolGuardrailFunctionOutput.reject_content("Done already.") if ran else ToolGuardrailFunctionOutput.allow()
        )

    async def after_the_first(context, arguments, call_id):
        return bool(ran)

    @function_tool(tool_input_guardrails=[only_once], needs_approval=after_the_first)
    def refund() -> str:
        ran.append("refund")
        return "Refunded."

    model.script = [call("refund"), call("pay", amount=1), "Ok."]
    async with local(host("app", Agent("a", model="m", tools=[refund, pay]))) as client:
        session = client.session("s", "app")
        await session.send("Go")
        assert (await session.approve()).reply == "Ok."
    assert results(model.requests[-1])[0] == "Refunded."


async def test_text_is_streamed_and_images_are_sent(model):
    model.script = [Answer(["A ", "dot."])]
    async with local(host("app", Agent("a", model=OpenAIChatCompletionsModel("m", AsyncOpenAI())))) as client:
        session = client.session("s", "app")
        await session.send("What is it?", images=[PIXEL], wait=False)
        assert "".join([event.text async for event in session.stream() if event.type == "text"]) == "A dot."
        assert (await session.state())["messages"][0]["images"] == [PIXEL]
    assert [file.media_type for file in model.requests[0].files] == ["image/png"]


async def test_instructions_that_change_lose_no_reply(model):
    agent = Agent("a", model="m", tools=[fare, pay], instructions=lambda context, agent: f"It is {random.random()}.")
    got, view = await hosted(model, [call("fare", city="Oslo"), call("pay", amount=1), "Ok."], agent, "Go")
    assert len(got) == 3 and view.reply == "Ok." and ran == ["fare Oslo", "pay 1"]


@pytest.mark.parametrize("fault", [HttpError(400, "No."), call("missing")], ids=["refused", "unusable"])
async def test_resume_asks_the_model_again_and_repeats_no_tool(model, fault):
    model.script = [call("fare", city="Oslo"), fault, "Ok."]
    async with local(host("app", Agent("a", model="m", tools=[fare]))) as client:
        session = client.session("s", "app")
        assert (await session.send("Go")).status == "failed"
        assert (await session.resume()).reply == "Ok."
    assert ran == ["fare Oslo"] and model.requests[1].body == model.requests[2].body


async def test_a_deploy_that_drops_tools_fails_by_name_only_for_a_call_that_has_yet_to_run(model):
    model.script = [call("fare", city="Oslo"), call("pay", amount=1), "Paid."]
    agent = Agent("a", model="m", tools=[pay, fare])
    async with local(host("app", agent)) as client:
        session = client.session("s", "app")
        await session.send("Buy")
        agent.tools.clear()
        assert '"pay" has yet to run' in (await session.approve()).error
        agent.tools.append(pay)
        assert (await session.resume()).reply == "Paid."
    assert ran == ["fare Oslo", "pay 1"] and len(model.requests) == 3
    assert results(model.requests[-1])[0] == "price=120 day=datetime.date(2027, 3, 1)"


async def test_a_model_that_is_down_for_a_while_is_asked_again(model):
    model.script = [HttpError(503), Answer("Hal", finish="dies"), "Hello."]
    agent = Agent("a", model=OpenAIChatCompletionsModel("m", AsyncOpenAI(max_retries=0)))
    async with local(host("app", agent)) as client:
        await client.session("s", "app").send("Hi", wait=False)
        await client.advance(600)
        assert (await client.session("s").wait()).reply == "Hello."


async def test_max_turns(model):
    model.script = lambda request: call("fare", city="Oslo")
    agent, handlers = Agent("a", model="m", tools=[fare]), {"max_turns": lambda data: "I give up."}
    async with local(host("a", agent, max_turns=2), host("b", agent, max_turns=1, error_handlers=handlers)) as client:
        assert "Max turns (2)" in (await client.session("s", "a").send("Go")).error
        assert (await client.session("t", "b").send("Go")).reply == "I give up."


async def test_rules_see_the_exception_that_the_sdk_would_hide(model):
    model.script = [call("broken"), call("crash"), "Ok."]
    rules = {"broken": Rules(idempotent=True, retry=2), "crash": Rules(idempotent=False)}
    async with local(host("app", Agent("a", model="m", tools=[broken, crash]), tools=rules)) as client:
        session = client.session("s", "app")
        await session.send("Go", wait=False)
        await client.advance(60)
        (ask,) = (await session.wait()).asks
        assert (ask.kind, ask.tool) == ("unknown_outcome", "crash") and "no database" in ask.question
        assert (await session.answer(ask.id, "It went through.")).reply == "Ok."
    assert ran == ["broken", "broken", "crash"] and results(model.requests[-1]) == ["Down, with 7.", "It went through."]


async def test_a_stale_read_runs_again_before_an_approved_call(model):
    model.script = [call("fare", city="Oslo"), call("pay", amount=120), "Paid."]
    async with local(
        host("app", Agent("a", model="m", tools=[fare, pay]), tools={"fare": Rules(fresh_for=60)})
    ) as client:
        session = client.session("s", "app")
        await session.send("Buy")
        await client.advance(600)
        assert (await session.approve()).reply == "Paid."
    assert ran == ["fare Oslo", "fare Oslo", "pay 120"]


async def test_a_cancelled_turn_keeps_the_calls_that_finished(model):
    model.script = [[call("pay", amount=1), call("fare", city="Oslo")], "Ok."]
    async with local(host("app", Agent("a", model="m", tools=[fare, pay]))) as client:
        session = client.session("s", "app")
        await session.send("Buy")
        await session.cancel()
        assert (await session.send("Never mind")).reply == "Ok."
    assert ran == ["fare Oslo"] and results(model.requests[-1]) == ["price=120 day=datetime.date(2027, 3, 1)"]


async def test_edits_and_forks(model):
    model.script = [
        call("transfer_to_seats"),
        Answer("", [call("pay", amount=1)], reasoning="Hm."),
        "Paid.",
        "Yes.",
        "Hi.",
    ]
    async with local(host("app", airline(), context=Trip)) as client:
        session = client.session("s", "app")
        await session.send("Pay")
        for wrong in ({"seats": 3}, {"colour": "red"}, {"last_agent": "pilot"}):
            with pytest.raises(Refused, match=r"seats|colour|pilot"):
                await session.edit({"state": wrong})
        await session.edit({"state": {"day": "2027-05-01"}})
        await session.approve()
        assert "datetime.date(2027, 5, 1)" in model.requests[-1].instructions
        messages = (await session.state())["messages"]
        messages[0]["content"] = "Pay now"
        fork = await session.fork("t", set={"messages": messages})
        await fork.send("Sure?")
        before, after = (request.body["input"] for request in model.requests[-2:])
        assert after[0]["content"] == "Pay now" and after[1 : len(before)] == before[1:]
        await session.edit({"state": {"last_agent": "triage"}})
        await session.send("Hello")
        assert model.requests[-1].tools == ["transfer_to_seats"]


class Editor:
    def create_file(self, operation):
        ran.append(f"create {operation.path}")
        return "Created."


def workbench():
    def shell(request):
        ran.append(" ".join(request.data.action.commands))
        return agents.ShellResult([agents.ShellCommandOutput(stdout="a.txt")])

    def query(context, text):
        ran.append(text)
        return 3

    tools = [agents.ShellTool(shell, needs_approval=True), agents.ApplyPatchTool(Editor(), needs_approval=True)]
    return Agent("a", model="m", tools=[*tools, agents.CustomTool("sql", "Runs SQL.", query, needs_approval=True)])


NATIVE_CALLS = [
    {"type": "shell_call", "action": {"commands": ["ls"]}},
    {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "b.txt", "diff": "+b"}},
    {"type": "custom_tool_call", "name": "sql", "input": "SELECT 3"},
]
NATIVE_SCRIPT = [
    *(
        Raw({"id": f"r{n}", "output": [made | {"id": f"i{n}", "call_id": f"c{n}", "status": "completed"}]})
        for n, made in enumerate(NATIVE_CALLS)
    ),
    "Done.",
]


@pytest.mark.parametrize("verdict", ["approve", "reject"])
async def test_shell_patch_and_custom_tools_are_asked_about_and_run_once(model, verdict):
    model.script = NATIVE_SCRIPT
    decide = lambda state, item: getattr(state, verdict)(item)  # noqa: E731
    wanted, _ = await alone(NATIVE_SCRIPT, workbench(), "Go", stream=False, decide=decide)
    async with local(host("app", workbench(), stream=False)) as client:
        session = client.session("s", "app")
        view, asked = await session.send("Go"), []
        while view.asks:
            asked.append(view.asks[0].tool)
            view = await getattr(session, verdict)()
    assert view.reply == "Done." and asked == ["shell", "apply_patch", "sql"] and bodies(model) == wanted
    assert ran_alike() if verdict == "approve" else ran == ["|"]
    assert [message["role"] for message in view.state["messages"]].count("tool") == 3


async def test_an_approver_may_change_a_shell_command(model):
    model.script = [NATIVE_SCRIPT[0], "Done."]
    async with local(host("app", workbench(), stream=False)) as client:
        session = client.session("s", "app")
        assert (await session.send("Go")).asks[0].arguments == {"commands": ["ls"]}
        assert (await session.approve(arguments={"commands": ["ls docs"]})).reply == "Done."
    result = model.requests[-1].body["input"][-1]
    assert ran == ["ls docs"] and result["call_id"] == "c0" and "ls docs" in result["output"][0]["stdout"]


async def test_an_edit_of_the_conversation_keeps_the_calls_that_are_under_way(model):
    model.script = [call("fare", city="Oslo"), [call("fare", city="Rome"), call("pay", amount=1)], "Paid."]
    async with local(host("app", Agent("a", model="m", tools=[fare, pay]))) as client:
        session = client.session("s", "app")
        messages = (await session.send("Buy")).state["messages"]
        messages[2]["content"] = "Sold out."
        await session.edit({"messages": messages})
        assert (await session.approve()).reply == "Paid."
    assert ran == ["fare Oslo", "fare Rome", "pay 1"] and len(model.requests) == 3
    assert [result[:9] for result in results(model.requests[-1])] == ["Sold out.", "price=120", "{'paid': "]


async def test_guardrails_that_judge_otherwise_in_a_replay_hide_no_call_that_was_made(model):
    @agents.input_guardrail
    def rate_limit(context, agent, input):
        return GuardrailFunctionOutput(None, bool(ran))

    @agents.tool_output_guardrail
    def moody(data):
        return ToolGuardrailFunctionOutput.raise_exception() if "pay 1" in ran else ToolGuardrailFunctionOutput.allow()

    look = function_tool(lambda: "Seen.", name_override="look", tool_output_guardrails=[moody])
    script = [call("fare", city="Oslo"), call("look"), call("pay", amount=1), call("pay", amount=2)]
    _, view = await hosted(
        model, script, Agent("a", model="m", tools=[fare, look, pay], input_guardrails=[rate_limit]), "Go"
    )
    assert view.state["state"]["tripwire"]["guardrail"] == "moody" and ran == ["fare Oslo", "pay 1"]
    assert "'paid': 1" in view.state["messages"][-1]["content"]


class Plain:
    def __init__(self, user="nobody"):
        self.user = user


@pytest.mark.parametrize("kind", [dict, Plain])
async def test_a_context_may_be_a_dict_or_a_plain_object(model, kind):
    def fields(context):
        return context.context if kind is dict else vars(context.context)

    @function_tool
    def count(context: RunContextWrapper) -> str:
        fields(context)["count"] = fields(context).get("count", 0) + 1
        return str(fields(context))

    model.script = [call("count"), "Ok.", call("count"), "Ok."]
    async with local(host("app", Agent("a", model="m", tools=[count]), context=kind)) as client:
        await client.session("s", "app").send("Go", context={"user": "Dana"})
        await client.session("s").send("Again")
    assert results(model.requests[-1])[-1] == "{'user': 'Dana', 'count': 2}"


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")

@server.tool()
def wire(amount: int) -> str:
    with open({path!r}, "a") as file:
        file.write(f"{{amount}} ")
    return "sent"

server.run()
"""


async def test_an_mcp_server_is_connected_and_its_calls_are_recorded(model, tmp_path):
    source = MCP_SERVER.format(path=str(tmp_path / "wired"))
    server = MCPServerStdio({"command": sys.executable, "args": ["-c", source]}, client_session_timeout_seconds=60)
    agent, rules = (
        Agent("a", model="m", mcp_servers=[server]),
        {"wire": Rules(approval=lambda arguments: arguments["amount"] > 5)},
    )
    script = [call("wire", amount=1), call("wire", amount=9), "Sent."]
    _, view = await hosted(model, script, agent, "Wire", tools=rules, other_tools=["wire"])
    assert view.reply == "Sent." and results(model.requests[-1]) == ["sent", "sent"]
    assert (tmp_path / "wired").read_text() == "1 9 " and server.session is None


async def test_the_sdk_traces_nothing_of_a_hosted_turn_and_is_itself_outside_one(model):
    class Listener(agents.TracingProcessor):
        on_trace_start = on_span_start = lambda self, item: ran.append("traced")
        on_trace_end = on_span_end = shutdown = force_flush = lambda self, *_: None

    agents.set_trace_processors([Listener()])
    try:
        agent = guarded()
        await hosted(model, guarded_script, agent, "Pay")
        assert ran == ["pay 1"]
        assert (await Runner.run(agent, "Pay")).interruptions and "traced" in ran
    finally:
        agents.set_trace_processors([])


def with_tool(tool):
    return Agent("a", handoffs=[Agent("b", tools=[tool])])


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        (with_tool(agents.LocalShellTool(lambda request: "")), {}, '"local_shell" of "b" is a LocalShellTool'),
        (with_tool(agents.HostedMCPTool({"type": "mcp", "server_label": "x"})), {}, "needs approval"),
        (with_tool(Agent("c").as_tool("c", "", conversation_id="x")), {}, "has `conversation_id`"),
        (Agent("a", handoffs=[Agent("a")]), {}, 'two agents named "a"'),
        (with_tool(fare), {"tools": {"fares": Rules()}}, 'Is it "fare"'),
        (Agent("a"), {"max_turns": 0}, "max_turns"),
        (Agent("a"), {"hooks": agents.AgentHooks()}, "RunHooks"),
        (Agent("a"), {"run_config": {"modle": "m"}}, "modle"),
        (Agent("a"), {"session": None}, "no option `session`"),
        (fare, {}, "not a FunctionTool"),
    ],
)
def test_what_cannot_be_hosted_is_refused_by_name(agent, options, message):
    with pytest.raises(DefinitionError, match=message):
        host("app", agent, **options)
