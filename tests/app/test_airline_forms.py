"""What the airline check lets a framework change in a request, that framework also changes without threadline."""

import importlib
import json
from dataclasses import replace

import pytest

from tests.checks.airline_forms import FORMS
from tests.checks.airline_hosted import MAKERS
from tests.support import ROOT
from threadline.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*EXPERIMENTAL:UserWarning")


def exchange(thought, result, text=None):
    function = {"name": "think", "arguments": json.dumps({"thought": thought}, separators=(",", ":"))}
    return [
        {"role": "assistant", "content": text, "tool_calls": [{"id": "c", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


MESSAGES = [
    {"role": "user", "content": "Hello"},
    *exchange("one", '{"seats": 2}'),
    *exchange("two", "", "One moment."),
    {"role": "assistant", "content": "There are two."},
    {"role": "user", "content": "And now?"},
    *exchange("three", "None left"),
]


async def langgraph_alone(graph, texts):
    messages = []
    for text in texts:
        messages = (await graph.ainvoke({"messages": [*messages, ("user", text)]}))["messages"]


async def openai_agents_alone(agent, texts):
    from agents import RunConfig, Runner, SQLiteSession

    session = SQLiteSession("s")
    for text in texts:
        await Runner.run(agent, text, session=session, run_config=RunConfig(tracing_disabled=True))


async def adk_alone(agent, texts):
    from tests.hosts.adk_support import Alone

    alone = Alone(agent)
    for text in texts:
        await alone.send(text)


ALONE = {"langgraph": langgraph_alone, "openai-agents": openai_agents_alone, "adk": adk_alone}


@pytest.fixture
def problems_alone(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tests/checks")
    airline = importlib.import_module("airline")
    monkeypatch.setattr(airline, "TOOL_SECONDS", 0)
    (tmp_path / "instructions.md").write_text("Help.\n")
    (tmp_path / "conversations.jsonl").write_text(json.dumps({"task": 0, "messages": MESSAGES}))
    results = {call.arguments["thought"]: call.result for call in airline.Conversation("s", MESSAGES).calls}

    def think(thought: str) -> str:
        """Think."""
        return results[thought]

    async def run(framework, form):
        replay = airline.Replay(tmp_path, airline.Log(tmp_path / "log"), form)
        with ScriptedModel(replay.reply) as model:
            for name, value in model.env.items():
                monkeypatch.setenv(name, value)
            agent, _ = MAKERS[framework]("Help.\n", [think], [])
            try:
                await ALONE[framework](agent, [m["content"] for m in MESSAGES if m["role"] == "user"])
            except Exception as error:
                replay.problems.append(repr(error))
        return replay.problems

    return run


@pytest.mark.parametrize("framework", ALONE)
async def test_a_framework_alone_words_its_requests_as_its_form_says(framework, problems_alone):
    assert await problems_alone(framework, FORMS[framework]) == []


@pytest.mark.parametrize("framework", [name for name in ALONE if FORMS[name].ids is not list])
async def test_ids_are_made_distinct_only_for_a_framework_that_needs_that_alone(framework, problems_alone):
    assert await problems_alone(framework, replace(FORMS[framework], ids=list))
