"""Real providers' recorded replies, served over loopback to the real `openai` client."""

import json
import os
from pathlib import Path

import pytest

from tests.support import ROOT, entries
from threadline import Agent, tool
from threadline.edges.models import ModelFailure, Request
from threadline.journal.records import Call, Message, ToolSpec
from threadline.logic.programs.options import Model
from threadline.testing import Raw

FOLDER = Path(os.environ.get("THREADLINE_TEST_RECORDINGS") or ROOT / "recordings") / "model-replies"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="docs/contributing.md says where to get the recordings")

# For each exchange: a remedy, or a tool's name or the text's start with tokens in, out, cached, reasoning.
EXPECTED = {
    "chat-deepseek-reasoning": [("Crossing the street", 12, 789, 0, 415)],
    "chat-groq-bad-tool-call-400": [
        ("get_something_by_name", 0, 0, 0, 0),
        ("get_something_by_name", 301, 52, 0, 22),
        ("The first call failed", 336, 96, 256, 59),
    ],
    "chat-openrouter-429": ["retry"] * 3,
    "chat-openrouter-error-inside-stream": ["retry"],
    "chat-streamed-tool-call": [
        ("get_capital", 53, 15, 0, 0),
        ("The capital of the UK is London.", 78, 9, 0, 0),
    ],
    "chat-tool-call-without-id": [("get_current_time", 35, 74, 0, 62), ("The current time", 66, 34, 0, 28)],
    "chat-two-turns-with-tools": [("get_capital", 104, 16, 0, 0), ("The capital of England", 129, 9, 0, 0)],
    "responses-edited-history": [("A single, final", 13, 248, 0, 64), "bare", ("Plenty.", 142, 355, 0, 128)],
    "responses-http-400": ["none"],
    "responses-phase": [("get_capital", 63, 72, 0, 29), ("The capital of PotatoLand", 150, 16, 0, 0)],
    "responses-reasoning-with-tools": [("update_plan", 124, 1926, 0, 1792), ("Softly", 2087, 124, 2048, 0)],
    "responses-streamed-tool-call": [("get_capital", 255, 16, 0, 0), ("The capital of France", 278, 9, 0, 0)],
    "responses-tool-call": [("get_capital", 40, 18, 0, 0), ("The capital of PotatoLand", 67, 11, 0, 0)],
}
SETTINGS = ("reasoning", "temperature", "max_completion_tokens", "tool_choice", "n")


def items(body):
    return body.get("messages") or body["input"]


def as_message(item):
    if item.get("type") == "function_call_output":
        return Message(role="tool", content=item["output"])
    calls = [Call(id=made["id"], **made["function"]) for made in item.get("tool_calls", [])]
    content = item.get("content") or ""
    return Message(role=item["role"], content=content, tool_calls=calls, tool_call_id=item.get("tool_call_id"))


@pytest.fixture
def replay(models, scripted, client_for):
    """Holds the recorded conversation, with our own messages where the recording has the model's."""

    async def replay(name):
        exchanges = json.loads((FOLDER / f"{name}.json").read_text())
        scripted.script = [Raw(e["response"], e["status"], e["content_type"]) for e in exchanges]
        first = exchanges[0]["request"]
        client = client_for(exchanges[0]["url"].removesuffix("/responses").removesuffix("/chat/completions"))
        settings = {setting: first[setting] for setting in SETTINGS if setting in first}
        model = Model(first["model"], name.partition("-")[0], settings, client, first["stream"])
        system = next((item["content"] for item in items(first) if item["role"] == "system"), None)
        messages = [as_message(item) for item in items(first) if item["role"] != "system"]
        tools = [
            ToolSpec(name=t["name"], description=t["description"] or "", parameters=t["parameters"])
            for t in (declared.get("function", declared) for declared in first.get("tools", []))
        ]
        outcomes = []
        for exchange in exchanges:
            if messages[-1].role == "assistant":
                answered = messages[-1].tool_calls[0].id if messages[-1].tool_calls else None
                following = as_message(items(exchange["request"])[-1])
                messages.append(following.model_copy(update={"tool_call_id": answered}))
            try:
                reply = await models.call(Request(model, system or first.get("instructions"), messages, tools))
            except ModelFailure as failure:
                outcomes.append(failure.fault)
                if failure.fault.remedy == "bare":
                    messages = [message.model_copy(update={"native": None}) for message in messages]
            else:
                outcomes.append(reply)
                messages.append(reply.message)
        return exchanges, outcomes

    return replay


def carries(ours, recorded, field=None):
    """Whether everything recorded is in ours. Call ids are left out, as the recorder made some up."""
    if isinstance(recorded, dict):
        return all(carries(ours.get(name), value, name) for name, value in recorded.items() if value)
    if isinstance(recorded, list):
        return len(ours) == len(recorded) and all(map(carries, ours, recorded))
    if field == "arguments":
        return json.loads(ours) == json.loads(recorded)
    made_up = str(recorded).startswith("pyd_ai_") or (field == "call_id" and recorded.startswith("fc_"))
    reasoning_as_text = str(recorded).startswith("<think>")
    return made_up or reasoning_as_text or ours == recorded


def test_every_recording_has_its_expected_outcomes():
    assert sorted(path.stem for path in FOLDER.glob("*.json")) == sorted(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
async def test_a_recording_gives_the_right_replies_and_follow_up_requests(name, replay, scripted):
    exchanges, outcomes = await replay(name)
    for outcome, expected in zip(outcomes, EXPECTED[name], strict=True):
        if isinstance(expected, str):
            assert outcome.remedy == expected
            continue
        message, usage = outcome.message, outcome.usage
        assert (message.tool_calls[0].name if message.tool_calls else message.content).startswith(expected[0])
        assert tuple(usage.model_dump(exclude={"cost"}).values()) == expected[1:]
        assert usage.cost > 0 if usage.tokens else usage.cost is None
    for sent, exchange in zip(scripted.requests, exchanges, strict=True):
        assert exchange["url"].endswith(sent.path)
        if name != "responses-edited-history" or exchange is exchanges[0]:
            assert carries(sent.body, exchange["request"])


async def test_after_refused_reasoning_the_same_conversation_goes_without_it(replay, scripted):
    exchanges, _ = await replay("responses-edited-history")
    _, refused, bare = scripted.requests
    assert refused.body["input"][1] == exchanges[1]["request"]["input"][1]
    assert [item["role"] for item in bare.body["input"]] == ["user", "assistant", "user"]
    assert bare.messages == refused.messages


@pytest.mark.parametrize(
    ("name", "number", "field"),
    [("chat-tool-call-without-id", 0, "extra_content"), ("chat-groq-bad-tool-call-400", 1, "reasoning")],
)
async def test_provider_fields_go_back_as_they_came(replay, scripted, name, number, field):
    exchanges, _ = await replay(name)
    came = exchanges[number]["response"]["choices"][0]["message"][field]
    assert scripted.requests[number + 1].messages[-2][field] == came


async def test_a_fault_gives_the_upstream_cause_and_what_it_cost(replay):
    _, (limited, *_) = await replay("chat-openrouter-429")
    assert "temporarily rate-limited upstream" in limited.message
    _, (broken,) = await replay("chat-openrouter-error-inside-stream")
    assert (broken.provider, broken.usage.tokens) == ("openrouter", 53)
    assert "Token limit reached" in broken.message


@pytest.mark.parametrize("name", [name for name, expected in EXPECTED.items() if expected[0][0] == "get_capital"])
async def test_a_recorded_turn_gives_the_right_entries(name, running, model):
    exchanges = json.loads((FOLDER / f"{name}.json").read_text())
    model.script = [Raw(e["response"], e["status"], e["content_type"]) for e in exchanges]
    result = as_message(items(exchanges[1]["request"])[-1]).content

    @tool
    def get_capital(country: str) -> str:
        return result

    first = exchanges[0]["request"]
    agent = Agent("atlas", model=first["model"], api=name.partition("-")[0], tools=[get_capital])
    async with running(agent) as session:
        view = await session.send(items(first)[-1]["content"])
    assert [entry.name for entry in await entries(session, "planned")] == ["model", "get_capital", "model"]
    assert view.reply.startswith(EXPECTED[name][1][0])
    assert view.usage.input_tokens == sum(expected[1] for expected in EXPECTED[name])
    after_question = len(items(exchanges[1]["request"])) - len(items(first))
    assert carries(items(model.requests[1].body)[1:], items(exchanges[1]["request"])[-after_question:])
