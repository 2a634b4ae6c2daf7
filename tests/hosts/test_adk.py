"""What hosting adds to an ADK agent: asks, memory, streams, edits, and errors that say what to do."""

import asyncio
import base64
import threading
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

import pytest
from google.adk.agents import LlmAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.artifacts import InMemoryArtifactService
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.events import RequestInput
from google.adk.models import BaseLlm, Gemini, LlmResponse
from google.adk.telemetry.tracing import tracer
from google.adk.tools import AgentTool, FunctionTool, ToolContext, get_user_choice
from google.adk.workflow import FunctionNode, Workflow
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.hosts.adk_support import Alone, crashing, script, scripted, through_crashes
from tests.providers import servers
from tests.support import results
from threadline.errors import DefinitionError, Refused
from threadline.hosts import Rules, host
from threadline.hosts.adk import trail
from threadline.hosts.adk.values import decode, encode
from threadline.journal.values import dumps, loads
from threadline.testing import Answer, HttpError, ToolCall, call, local

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*EXPERIMENTAL:UserWarning")

PAY = ToolCall("pay", '{"amount": 5}', id="call_pay")
ASKS = {"pay": Rules(approval=True)}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, reference: str = "") -> str:
        """Send money."""
        paid.append(amount)
        return f"paid {amount}"

    return pay


@pytest.fixture
def agent(model):
    def make(*tools, name="desk", **more):
        return LlmAgent(**{"name": name, "model": scripted(model), "instruction": name, "tools": list(tools), **more})

    return make


def bodies(model):
    sent, model.requests = [request.body for request in model.requests], []
    return sent


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("confirmed", [True, False])
async def test_a_confirmation_is_an_ask_and_the_model_gets_what_it_would_alone(
    confirmed, resumable, agent, pay, paid, model
):
    def note(text: str) -> str:
        return "noted"

    steps = [agent(FunctionTool(pay, require_confirmation=lambda amount: amount > 1), note), agent(name="closer")]
    app = App(
        name="desk",
        root_agent=SequentialAgent(name="all", sub_agents=steps),
        resumability_config=ResumabilityConfig(is_resumable=resumable),
    )
    model.script = script({"desk": [[PAY, ToolCall("note", '{"text": "x"}', id="n")], "Done."], "closer": ["Bye."]})
    alone = Alone(app)
    await alone.send("Pay")
    reply, asked = await alone.respond(confirmed=confirmed), bodies(model)
    paid.clear()
    async with local(crashing(host("desk", app))) as client:
        session = client.session("s", "desk")
        (ask,) = (await through_crashes(session, await session.send("Pay"))).asks
        assert (ask.kind, ask.tool, ask.arguments["amount"], paid) == ("approval", "pay", 5, [])
        view = await through_crashes(session, await (session.approve() if confirmed else session.reject()))
    assert (view.reply, bodies(model), paid) == (reply, asked, [5] * confirmed)
    assert "confirmation" not in dumps(view.state["messages"])


async def test_an_approver_changes_arguments_or_gives_a_reason(agent, pay, paid, model):
    model.script = [call("pay", amount=50), call("pay", amount=60), "Done."]
    async with local(host("desk", agent(FunctionTool(pay, require_confirmation=True)))) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        with pytest.raises(Refused, match="amount"):
            await session.approve(arguments={"amount": "lots"})
        await session.approve(arguments={"amount": 7})
        await session.reject(reason="Once is enough")
    changed, rejected = results(model.requests[-1])
    assert paid == [7] and "paid 7" in changed and "note" in changed and "Once is enough" in rejected


async def test_a_model_that_reuses_a_call_id_gets_no_approval_twice(agent, pay, paid, model):
    model.script = [PAY, PAY, ToolCall("pay", '{"amount": 1}', id=PAY.id), "Done."]
    async with local(host("desk", agent(FunctionTool(pay, require_confirmation=lambda amount: amount > 1)))) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        assert (await session.approve()).status == "waiting" and paid == [5]
        assert (await session.reject()).reply == "Done." and paid == [5, 1]


@pytest.mark.parametrize("asker", ["rule", "callback"])
async def test_what_a_callback_makes_of_the_arguments_is_approved_and_runs(asker, agent, pay, paid, model):
    def cap(tool, args, tool_context):
        if asker == "callback" and not tool_context.tool_confirmation:
            tool_context.request_confirmation(hint="Really?")
            tool_context.actions.skip_summarization = True
            return {"status": "asked"}
        args["amount"] = 3
        return None

    model.script = [PAY, "Done."]
    desk = agent(FunctionTool(pay, require_confirmation=asker == "rule"), before_tool_callback=cap)
    async with local(host("desk", desk)) as client:
        view = await (session := client.session("s", "desk")).send("Pay")
        if asker == "callback":
            assert "Really?" in view.asks[0].question
            view = await session.approve()
        assert view.asks[0].arguments["amount"] == 3 and not paid
        assert (await session.approve()).reply == "Done." and paid == [3]


async def test_a_tool_asks_from_inside_and_is_not_run_again_if_rejected(agent, model):
    seen = []

    def book(days: int, tool_context: ToolContext):
        if (confirmation := tool_context.tool_confirmation) is None:
            tool_context.request_confirmation(hint="How many days?", payload={"days": days} if days > 1 else None)
            tool_context.actions.skip_summarization = True
            return {"status": "asked"}
        seen.append(confirmation.payload)
        return {"booked": confirmation.payload}

    model.script = [call("book", days=9), call("book", days=1), call("book", days=1), "Done."]
    async with local(host("desk", agent(book))) as client:
        session = client.session("s", "desk")
        (ask,) = (await session.send("Leave")).asks
        assert ask.question == "How many days?" and '"days":9' in dumps(ask.arguments)
        assert (await session.answer(value={"days": 3})).asks[0].kind == "approval"
        await session.approve()
        assert (await session.reject()).reply == "Done."
    assert seen == [{"days": 3}, None] and "rejected" in results(model.requests[-1])[-1]


async def test_a_long_running_call_with_no_result_is_a_question(agent, model):
    model.script = [call("get_user_choice", options=["tea", "jam"]), "Tea it is."]
    async with local(host("desk", agent(get_user_choice))) as client:
        session = client.session("s", "desk")
        assert (await session.send("Choose")).asks[0].kind == "question"
        assert (await session.answer(value="tea")).reply == "Tea it is."
    assert "tea" in results(model.requests[-1])[0]


async def test_a_workflow_asks_and_its_finished_nodes_do_not_run_again(pay, paid):
    def first():
        paid.append("first")

    def how_much():
        yield RequestInput(message="How much?")

    def settle(node_input: int):
        paid.append(node_input)
        return {"amount": node_input + 1}

    nodes = (
        first,
        how_much,
        FunctionNode(func=settle, require_confirmation=True, rerun_on_resume=True),
        FunctionTool(pay),
    )
    async with local(host("desk", Workflow(name="flow", edges=[("START", *nodes)]), tools=ASKS)) as client:
        session = client.session("s", "desk")
        assert (await session.send("Go")).asks[0].question == "How much?"
        assert (await session.answer(value=4)).asks[0].tool == "settle"
        assert (await session.approve()).asks[0].tool == "pay"
        assert (await session.approve()).output == "paid 5"
    assert paid == ["first", 4, 5]


async def test_parallel_agents_ask_together_even_inside_a_tool_and_error_callbacks_see_no_pause(
    agent, pay, paid, model
):
    errors = []
    watch = {"on_tool_error_callback": lambda tool, args, tool_context, error: errors.append(error)}
    branches = [agent(pay, name="left", **watch), agent(AgentTool(agent(pay, name="inner")), name="right", **watch)]
    says = {"left": [PAY, "L"], "right": [call("inner", request="Go"), "R"], "inner": [call("pay", amount=6), "I"]}
    model.script = script(says)
    async with local(host("desk", ParallelAgent(name="both", sub_agents=branches), tools=ASKS)) as client:
        session = client.session("s", "desk")
        asks = {ask.arguments["amount"]: ask.id for ask in (await session.send("Go")).asks}
        assert (await session.approve(asks[6])).status == "waiting" and paid == [6]
        assert (await session.approve(asks[5])).reply == "L"
    assert (paid, errors, len(model.requests)) == ([6, 5], [], 6)


async def test_a_changing_prompt_and_changing_arguments_lose_no_recorded_call(agent, pay, paid, model):
    def stamp(tool, args, tool_context):
        args["reference"] = str(uuid.uuid4())

    model.script = [call("pay", amount=1), call("pay", amount=2), "Done."]
    desk = agent(pay, instruction=lambda _: f"It is {uuid.uuid4()}", before_tool_callback=stamp)
    async with local(host("desk", desk, tools=ASKS)) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        await session.approve()
        assert (await session.approve()).reply == "Done."
    assert (paid, len(model.requests)) == ([1, 2], 3)


async def test_a_cache_in_callbacks_does_not_shift_the_recorded_replies(agent, pay, paid, model):
    cache = {}

    def look(callback_context, llm_request):
        callback_context.state["temp:key"] = len(llm_request.contents)
        return cache.get(len(llm_request.contents))

    def keep(callback_context, llm_response):
        cache[callback_context.state["temp:key"]] = llm_response

    model.script = [call("pay", amount=1), "Done."]
    desk = agent(pay, before_model_callback=look, after_model_callback=keep)
    async with local(host("desk", desk, tools=ASKS)) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        assert (await session.approve()).reply == "Done." and paid == [1]


async def test_a_replay_that_takes_another_path_fails_and_pays_nothing_twice(agent, pay, paid, model, monkeypatch):
    monkeypatch.setattr(trail, "PATIENCE", 0.05)
    model.script = [call("pay", amount=1), call("pay", amount=2), "Done."]
    desk = agent(pay)
    async with local(host("desk", desk, tools={"pay": Rules(approval=lambda call: call["amount"] > 1)})) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        desk.name = "renamed"
        assert "took another path" in (await session.approve()).error and paid == [1]
        desk.name = "desk"
        assert (await session.resume()).reply == "Done." and paid == [1, 2]


async def test_parallel_tools_that_end_out_of_order_replay_to_the_same_state(agent, pay, model):
    second_is_done = asyncio.Event()

    async def add(item: str, tool_context: ToolContext):
        if item == "first":
            await second_is_done.wait()
        tool_context.state["cart"] = [*tool_context.state.get("cart", []), item]
        second_is_done.set()

    model.script = [[call("add", item="first"), call("add", item="second")], PAY, "Done."]
    async with local(host("desk", agent(add, pay), tools=ASKS)) as client:
        session = client.session("s", "desk")
        before = (await session.send("Go")).state["state"]
        assert (await session.approve()).state["state"] == before == {"cart": ["second", "first"]}


async def test_a_stale_read_is_made_again_before_an_approved_call(agent, pay, paid, model):
    balances = [100, 40, 40]

    def balance(tool_context: ToolContext) -> int:
        tool_context.state["reads"] = tool_context.state.get("reads", 0) + 1
        return balances.pop(0)

    model.script = [call("balance"), PAY, "Done."]
    desk = agent(balance, FunctionTool(pay, require_confirmation=True))
    async with local(host("desk", desk, tools={"balance": Rules(fresh_for=60)})) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        await client.advance(120)
        (ask,) = (await session.approve()).asks
        assert (ask.cause, ask.differences[0].after, paid) == ("stale_read", 40, [])
        assert (await session.approve()).state["state"] == {"reads": 1} and paid == [5]


async def test_error_callbacks_get_what_is_left_after_retries(agent, model):
    def look(tool_context: ToolContext):
        raise KeyError("no such order")

    desk = agent(
        look,
        on_tool_error_callback=lambda tool, args, tool_context, error: {"caught": repr(error)},
        on_model_error_callback=lambda callback_context, llm_request, error: LlmResponse(
            content=types.ModelContent(type(error).__name__)
        ),
    )
    model.script = [call("look"), HttpError(400, "No.")]
    async with local(host("desk", desk, tools={"look": Rules(idempotent=True, retry=1)})) as client:
        assert (await client.session("s", "desk").send("Look")).reply == "BadRequestError"
    assert "KeyError" in results(model.requests[-1])[0]


async def test_user_and_app_state_are_memories_that_a_replay_does_not_write_again(agent, pay, model):
    def like(what: str, tool_context: ToolContext):
        tool_context.state["user:likes"] = what
        tool_context.state["app:visits"] = tool_context.state.get("app:visits", 0) + 1

    model.script = [call("like", what="tea"), PAY, call("like", what="jam"), "Done.", "1", "2", "3"]
    desk = agent(like, pay, instruction="{user:likes?}/{app:visits?}/{plan}")
    async with local(host("desk", desk, tools=ASKS, state=lambda context: {"plan": context.get("plan", "")})) as client:
        session, app = client.session("s", "desk"), ("adk", "desk", "app")
        await session.send("Go", context={"user_id": "dana", "plan": "gold"})
        assert (await client.memory.get(("adk", "desk", "user", "dana"), "likes")).value == "tea"
        assert (await session.approve()).state["state"] == {"plan": "gold"}
        assert ((visits := await client.memory.get(app, "visits")).value, visits.version) == (2, 2)
        for id, context in enumerate([{"user_id": "dana"}, {"user_id": "eli"}, {}]):
            await client.session(f"other-{id}", "desk").send("Hi", context=context)
    assert [request.instructions.split()[0] for request in model.requests[-4:]] == [
        "jam/2/gold",
        "jam/2/",
        "/2/",
        "/2/",
    ]


@pytest.mark.parametrize("mode", [StreamingMode.NONE, StreamingMode.SSE])
async def test_gemini_gets_its_signatures_and_images_and_none_of_the_made_up_ids(mode, pay, paid, monkeypatch):
    def photo(size: int = 1):
        return {"photo": types.Part.from_bytes(data=PNG, mime_type="image/png"), "at": datetime(2027, 1, 1, tzinfo=UTC)}

    with servers.Gemini() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        desk = LlmAgent(name="desk", model=Gemini(model=server.model), tools=[pay, photo])
        says = [
            servers.Says(calls=[("pay", {"amount": 5}), ("pay", {"amount": 5}), ("photo", {})], thinking="Hm."),
            servers.Says(["Do", "ne."], thinking="So."),
            servers.Says("Bye."),
        ]
        if mode is StreamingMode.SSE:  # ADK sends a stream's empty last part back, which this server refuses
            server.check = lambda model, body: None
        server.script, config = says * 2, RunConfig(streaming_mode=mode)
        alone = Alone(desk, run_config=config)
        await alone.send("Pay", types.Part.from_bytes(data=PNG, mime_type="image/png"))
        await alone.send("Thanks")
        async with local(crashing(host("desk", desk, run_config=config))) as client:
            session, image = client.session("s", "desk"), f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
            assert (await through_crashes(session, await session.send("Pay", images=[image]))).reply == "Done."
            view = await through_crashes(session, await session.send("Thanks"))
    assert server.requests[3:] == server.requests[:3] and not server.refusals and paid == [5] * 4
    assert (view.usage.input_tokens, view.usage.output_tokens, view.usage.reasoning_tokens) == (300, 60, 20)
    assert view.usage.cost > 0 and view.state["messages"][0]["images"] == [image]


async def streamed(session, on_text):
    await session.send("Pin?", wait=False)
    async for event in session.stream():
        if event.type == "text":
            on_text(event.text)
    return (await session.wait()).reply


async def test_text_streams_as_it_comes(agent, model):
    texts, was_read = [], threading.Event()

    def pieces():
        yield "One"
        was_read.wait(20)
        yield ", two."

    model.script = [Answer(pieces())]
    async with local(host("desk", agent(), run_config=RunConfig(streaming_mode=StreamingMode.SSE))) as client:
        await streamed(client.session("s", "desk"), lambda text: (texts.append(text), was_read.set()))
    assert texts == ["One", ", two."]


@pytest.mark.parametrize("stream_text", [None, True])
async def test_text_that_a_callback_may_change_streams_only_if_asked_for(stream_text, agent, model):
    def hide(callback_context, llm_response):
        return LlmResponse(content=types.ModelContent("****"))

    model.script, texts = ["1234"], []
    async with local(host("desk", agent(after_model_callback=hide), stream_text=stream_text)) as client:
        assert await streamed(client.session("s", "desk"), texts.append) == "****"
    assert ("1234" in texts) == bool(stream_text)


async def test_adk_makes_its_own_spans_only_when_it_runs_alone(agent, pay, model, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracer, "_real_tracer", provider.get_tracer("adk"))
    model.script, desk = [PAY, "Done."] * 2, agent(pay)
    async with local(host("desk", desk)) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        operations = [span.attributes.get("gen_ai.operation.name") for span in await session.trace()]
        assert (operations.count("chat"), operations.count("execute_tool")) == (2, 1)
        assert not exporter.get_finished_spans()
        assert await Alone(desk).send("Pay") == "Done." and exporter.get_finished_spans()


async def test_an_edit_reaches_the_model_at_rest_and_in_the_middle_of_a_turn(agent, pay, model):
    model.script = ["Hello.", PAY, "Done."]
    async with local(host("desk", agent(pay, instruction="{tone}"), tools=ASKS, state={"tone": "dry"})) as client:
        session = client.session("s", "desk")
        messages = (await session.send("Hi")).state["messages"]
        await session.edit({"messages": [messages[0], {"role": "assistant", "content": "Ahoy."}]})
        first, *rest = (await session.send("Pay")).state["messages"]
        await session.edit({"state": {"tone": "warm"}, "messages": [first | {"content": "Hey"}, *rest]})
        with pytest.raises(Refused, match="memories"):
            await session.edit({"state": {"user:x": 1}})
        assert (await session.approve()).state["state"] == {"tone": "warm"}
    assert [request.instructions.split()[0] for request in model.requests] == ["dry", "dry", "warm"]
    assert [message["content"] for message in model.requests[-1].messages[:3]] == ["Hey", "Ahoy.", "Pay"]


@pytest.mark.parametrize("by_adk", [False, True])
async def test_after_a_cancel_the_model_knows_what_ran_and_what_did_not(by_adk, agent, pay, paid, model):
    model.script = [[call("pay", amount=1), call("pay", amount=2)], "Right."]
    desk = agent(FunctionTool(pay, require_confirmation=lambda amount: by_adk and amount > 1))
    rules = {} if by_adk else {"pay": Rules(approval=lambda call: call["amount"] > 1)}
    async with local(host("desk", desk, tools=rules)) as client:
        session = client.session("s", "desk")
        await session.send("Pay")
        await session.cancel()
        assert (await session.send("Never mind")).reply == "Right." and paid == [1]
    first, second = results(model.requests[-1])
    assert ("paid 1" if by_adk else "took effect") in first and "did not run" in second


async def test_a_tool_that_raises_asks_a_person_and_the_turn_goes_on_from_the_answer(agent, pay, paid, model):
    def wire():
        paid.append("wire")
        raise ConnectionError("The bank hung up.")

    model.script = [call("wire"), PAY, "Done."]
    async with local(host("desk", agent(wire, pay), tools=ASKS)) as client:
        session = client.session("s", "desk")
        assert (await session.send("Go")).asks[0].kind == "unknown_outcome"
        view = await session.answer(value="wired")
        assert view.state["messages"][-1]["tool_calls"][0]["name"] == "pay"
        assert (await session.approve()).reply == "Done." and paid == ["wire", 5]
    assert "wired" in results(model.requests[-1])[0]


async def test_a_given_history_a_fork_and_a_resumed_cancel_all_go_on(agent, pay, paid, model):
    model.script = lambda request: "Done." if results(request) else PAY
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    async with local(host("desk", agent(pay), tools=ASKS)) as client:
        session = client.session("s", "desk")
        await session.send("Pay", history=history)
        await session.fork("other")
        assert (await client.session("other").approve()).reply == "Done." and paid == [5]
        await session.cancel()
        assert (await session.resume()).reply == "Done." and paid == [5]
    assert [message["content"] for message in model.requests[-1].messages[:3]] == ["Hi", "Hello.", "Pay"]
    assert len(model.requests) == 3 and "did not run" in results(model.requests[-1])[0]


async def test_a_model_class_that_is_loaded_after_hosting_is_recorded_once(agent, pay, model):
    hosted = host("desk", desk := agent(pay), tools=ASKS)

    class Wrapping(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            async for response in scripted(model).generate_content_async(llm_request, stream):
                yield response

    desk.model, model.script = Wrapping(model="wrapping"), [PAY, "Done."]
    async with local(hosted) as client:
        await (session := client.session("s", "desk")).send("Pay")
        assert (await session.approve()).reply == "Done."
        assert [prompt.model for prompt in await session.prompts()] == ["wrapping"] * 2


async def test_artifacts_go_to_the_given_service_once(agent, pay, model):
    async def draw(tool_context: ToolContext):
        return await tool_context.save_artifact("a.png", types.Part.from_bytes(data=PNG, mime_type="image/png"))

    model.script, artifacts = [call("draw"), PAY, "Done."], InMemoryArtifactService()
    async with local(host("desk", agent(draw, pay), tools=ASKS, artifact_service=artifacts)) as client:
        await (session := client.session("s", "desk")).send("Draw", context={"user_id": "dana"})
        await session.approve()
    assert await artifacts.list_versions(app_name="desk", user_id="dana", session_id="s", filename="a.png") == [0]


@pytest.mark.parametrize("where", ["tool", "callback"])
async def test_state_that_cannot_be_saved_is_named(where, agent, model):
    def hold(tool_context):
        tool_context.state["lock"] = threading.Lock()

    model.script = [call("hold"), "Done."]
    desk = (
        agent(hold) if where == "tool" else agent(before_agent_callback=lambda callback_context: hold(callback_context))
    )
    async with local(host("desk", desk)) as client:
        view = await client.session("s", "desk").send("Go")
    assert view.status == "failed" and 'state["lock"] can\'t be saved: it holds a lock' in view.error


def test_what_cannot_be_hosted_is_refused_by_name(agent, pay):
    for wrong, options, words in [
        (agent(code_executor=UnsafeLocalCodeExecutor()), {}, '"desk" can\'t be hosted.*UnsafeLocalCodeExecutor'),
        (agent(), {"run_config": RunConfig(streaming_mode=StreamingMode.BIDI)}, "live connections"),
        (agent(), {"run_config": {}}, "RunConfig"),
        (agent(), {"state": {"user:x": 1}}, "as a memory"),
        (agent(pay), {"tools": {"pai": Rules()}}, 'Is it "pay"'),
        (FunctionTool(pay), {}, "not FunctionTool"),
    ]:
        with pytest.raises(DefinitionError, match=words):
            host("desk", wrong, **options)


class Size(Enum):
    LARGE = "large"


@dataclass(frozen=True)
class Box:
    size: Size
    sides: tuple


def test_values_come_back_as_what_they_were():
    value = {
        "json": [1, 1.0, True, None, {"$type": "x"}],
        1: {Decimal("1.10"), float("inf")},
        "box": Box(Size.LARGE, (1, b"\xff")),
        "part": types.Part.from_bytes(data=PNG, mime_type="image/png"),
    }
    assert decode(loads(dumps(encode(value)))) == value
    with pytest.raises(DefinitionError, match="no such class"):
        decode({"$type": "gone:Box", "value": {}})
