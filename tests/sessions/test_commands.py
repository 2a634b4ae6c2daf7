import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from tests.support import cli, cli_json, note, notes
from threadline import Agent, Ask, Graph, tool
from threadline.edges.devserver.processes import free_port
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")


@tool(approval=True)
def pay(amount: int) -> str:
    note("pay", amount=amount)
    return "paid"


class Story(BaseModel):
    topic: str
    verdict: str = ""


agent = Agent("agent", model="scripted", tools=[pay])
story = Graph("story", Story)
story.step(name="review")(lambda state: Ask(f"Is {state.topic} good?", into="verdict"))


async def refusal(*arguments, **options):
    done = await cli(*arguments, **options)
    assert done.returncode != 0 and done.stdout == "" and "Traceback" not in done.stderr
    return done.stderr


async def test_an_agent_is_driven_and_read_from_the_command_line(model, sid):
    model.script = [[call("pay", amount=5), call("pay", amount=6)], "[bold]Done\x1b[2J", call("pay", amount=7)]
    async with worker(agent):
        view = await cli_json("send", sid, "-", "--program", "agent", input="Pay")
        assert view.keys() >= {"id", "program", "status", "reply", "state", "asks", "error", "checkpoint", "usage"}
        assert view["asks"][0].keys() >= {"id", "kind", "tool", "arguments", "asked_at", "deadline"}
        assert f"threadline approve {sid} a1" in await refusal("approve", sid)
        assert [(ask["session"], ask["id"]) for ask in await cli_json("approvals")] == [(sid, "a1"), (sid, "a2")]
        await cli_json("approve", sid, "a1", "--by", "dana", "--arguments", '{"amount": 4}')
        shown = await cli("reject", sid, "--reason", "No")
        assert "[bold]Done\\x1b[2J" in shown.stdout and "\x1b" not in shown.stdout
        await cli_json("send", sid, "Again")
        assert (await cli_json("cancel", sid))["status"] == "cancelled"
    assert [item["amount"] for item in notes("pay")] == [4]

    assert "a1 approved by dana" in (await cli("history", sid)).stdout
    assert [view["id"] for view in await cli_json("list", "--status", "cancelled")] == [sid]
    assert (await cli_json("state", sid, "--at", 1))["messages"] == [{"role": "user", "content": "Pay"}]
    assert len((await cli_json("prompts", sid))["messages"]) == 6
    spans = (await cli_json("trace", sid))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert {span["traceId"] for span in spans} == {view["trace_id"]}


async def test_a_graph_is_started_edited_and_forked_from_the_command_line(sid, tmp_path):
    (tmp_path / "input.json").write_text('{"topic": "cats"}', encoding="utf-16")
    async with worker(story):
        assert "not JSON" in await refusal("start", sid, "story", "--input", "{topic}")
        assert "topic" in await refusal("start", sid, "story")
        await cli_json("start", sid, "story", "--input", f"@{tmp_path / 'input.json'}")
        await cli_json("edit", sid, "--set", '{"topic": "dogs"}')
        assert (await cli_json("answer", sid, "--value", '"yes"'))["state"] == {"topic": "dogs", "verdict": "yes"}
        fork = await cli_json("fork", sid, f"{sid}-b", "--at", 1, "--set", '{"topic": "owls"}')
        assert (fork["id"], fork["asks"][0]["question"]) == (f"{sid}-b", "Is owls good?")
    changes = [item["changes"] for item in await cli_json("history", sid, "--field", "topic")]
    assert [(change["writer"], change["value"]) for (change,) in changes] == [("input", "cats"), ("edit", "dogs")]
    assert 'n0["review"]' in (await cli("diagram", "story")).stdout


async def test_a_command_says_whether_the_server_or_the_worker_is_missing(sid, monkeypatch):
    assert "threadline worker" in await refusal("send", sid, "Hi", "--program", "agent")
    assert (await cli_json("show", sid))["status"] == "running"
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{free_port()}")
    assert "threadline server" in await refusal("send", sid, "Hi")
    assert "no session" in await refusal("show", "other")


@pytest.mark.parametrize("command", ["--help", "list", "approvals", "show x", "history x", "state x", "trace x"])
def test_help_and_reading_load_neither_openai_nor_temporal(command):
    program = (
        "import atexit, json, sys; from threadline.cli import main;"
        "atexit.register(lambda: print(json.dumps(list(sys.modules)))); main()"
    )
    done = subprocess.run([sys.executable, "-c", program, *command.split()], capture_output=True, text=True)
    loaded = {name.split(".")[0] for name in json.loads(done.stdout.splitlines()[-1])}
    assert "typer" in loaded and not loaded & {"openai", "temporalio", "opentelemetry", "starlette", "numpy"}
