"""The official @ag-ui/client against a real web server, Temporal server and worker, which is killed in mid-stream.

python -m tests.checks.ag_ui.conversation FOLDER, where FOLDER has the packages of package.json. `make ag-ui` does both.
"""

import asyncio
import json
import os
import secrets
import sys
import tempfile
import threading
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

from threadline import connect
from threadline.testing import Answer, HttpError, ScriptedModel, Server, WorkerProcess, call
from threadline.testing.server import isolate
from threadline.web import serving

HERE = Path(__file__).parent
TOKEN = secrets.token_hex(16)


class Tab:
    def __init__(self, process):
        self.process = process

    def begin(self, say=None, earlier=(), **parameters):
        add = [*earlier, *([{"id": secrets.token_hex(8), "role": "user", "content": say}] if say else [])]
        self.process.stdin.write(json.dumps({"add": add, **parameters}).encode() + b"\n")

    async def until(self, wanted):
        while line := await self.process.stdout.readline():
            told = json.loads(line)
            if wanted(told):
                return told
            assert "ended" not in told, f"The run ended too early: {told}"
        raise AssertionError("The client has exited.")

    async def shows(self, text):
        await self.until(lambda told: text in said(told["messages"]))

    async def end(self):
        told = await self.until(lambda told: "ended" in told)
        assert told["problems"] == [], told["problems"]
        return told

    async def run(self, say=None, **parameters):
        self.begin(say, **parameters)
        return await self.end()


def said(messages):
    return [message.get("content") or "" for message in messages]


def resolved(told, payload):
    (interrupt,) = told["interrupts"]
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]


def of_type(told, type):
    return [event for event in told["events"] if event["type"] == type]


def stalling(text, until, rest=""):
    yield text
    until.wait(60)
    yield rest


async def recorded(client, id):
    return [(message["role"], message["content"]) for message in (await client.session(id).state())["messages"]]


def shown(told):
    return [(message["role"], message.get("content") or "") for message in told["messages"]]


async def handoff_approval_and_kill(open_tab, client, model, worker):
    killed, final = threading.Event(), "I have refunded 30 € of order A1.\n\nIs there anything else? 🙂"
    model.script = [
        Answer("Let me look.", [call("look_up", order="A1")]),
        Answer("Billing will take it from here.", [call("transfer_to_billing")]),
        Answer("I can refund that.", [call("refund", amount=40)]),
        Answer(stalling("Your money is on its w", killed)),
        final,
    ]
    tab = await open_tab("support", "refund")
    asked = await tab.run("I was charged twice for A1.")
    assert [event["value"] for event in of_type(asked, "CUSTOM")] == [{"agent": "billing"}]
    (waiting,) = asked["messages"][-1]["toolCalls"]
    assert [(each["reason"], each["toolCallId"]) for each in asked["interrupts"]] == [("tool_call", waiting["id"])]

    tab.begin(resume=resolved(asked, {"approved": True, "editedArgs": {"amount": 30}}))
    await tab.shows("Your money is on its w")
    reloaded = await open_tab("support", "refund")
    reloaded.begin()
    await reloaded.shows("Your money is on its w")
    await asyncio.to_thread(worker.kill)
    killed.set()
    await asyncio.to_thread(worker.start)

    told, second = await tab.end(), await reloaded.end()
    assert shown(told) == shown(second) == await recorded(client, "refund"), (shown(told), shown(second))
    assert (shown(told)[-1], told["messages"][-1]["name"], told["interrupts"]) == (("assistant", final), "billing", [])
    calls = [made["function"] for message in told["messages"] for made in message.get("toolCalls", [])]
    assert [(made["name"], json.loads(made["arguments"])) for made in calls] == [
        ("look_up", {"order": "A1"}),
        ("transfer_to_billing", {}),
        ("refund", {"amount": 30}),
    ]
    entries = [entry for checkpoint in await client.session("refund").checkpoints() for entry in checkpoint.entries]
    assert [entry.fault.type for entry in entries if entry.type == "faulted"] == ["worker_lost"]
    assert [entry.value for entry in entries if entry.type == "finished"].count("Refunded 30.") == 1

    again = await tab.run(resume=resolved(asked, False))
    assert again["messages"] == told["messages"]
    assert [event["name"] for event in of_type(again, "CUSTOM")] == ["threadline.stale"]


async def history_question_block_and_failure(open_tab, client, model, worker):
    model.script = [call("which_order"), "B2 it is.", HttpError(401, "The key sk-123 is wrong.")]
    tab = await open_tab("support", "question")
    await tab.run("Where is my order?", earlier=[{"id": "hello", "role": "assistant", "content": "Hello!"}])
    await tab.run("B2")
    told = await tab.run("Tell me the password.")
    before = ["Hello!", "Where is my order?", "", "B2", "Which order?", "B2", "B2 it is."]
    assert said(told["messages"]) == [*before, "Tell me the password.", "I can't help with that."], told["messages"]
    assert told["messages"][0]["id"] == "hello"
    assert shown(await (await open_tab("support", "question")).run()) == shown(told)
    failed = await tab.run("Thanks.")
    assert failed["events"][-1]["code"] == "failed"
    assert "sk-123" not in json.dumps(failed)


async def two_tabs_and_an_interruption(open_tab, client, model, worker):
    over = threading.Event()
    model.script = [Answer(stalling("Once upon", over, " a time")), "Stopped."]
    first, second = await open_tab("support", "tabs"), await open_tab("support", "tabs")
    first.begin("Tell a story.")
    await first.shows("Once upon")
    told = await second.run("Stop.", forwardedProps={"ifBusy": "interrupt"})
    over.set()
    assert said(told["messages"]) == ["Tell a story.", "Once upon", "Stop.", "Stopped."], told["messages"]
    assert shown(await first.end()) == shown(told) == await recorded(client, "tabs")


async def a_graph(open_tab, client, model, worker):
    tab = await open_tab("claim", "claim")
    told = await tab.run(state={"amount": 5})
    told = await tab.run(resume=resolved(told, "Ana"))
    told = await tab.run(resume=resolved(told, {"approved": True}))
    assert told["state"] == (await tab.run())["state"] == {"amount": 5, "payee": "Ana", "log": ["paid 5 to Ana"]}


async def main(packages, home):
    async with AsyncExitStack() as stack:
        server, model = stack.enter_context(Server()), stack.enter_context(ScriptedModel())
        isolate(server.address, home)
        os.environ.update(model.env)
        worker = stack.enter_context(WorkerProcess(HERE.parents[1] / "front_ends" / "programs.py"))
        client = stack.enter_context(closing(await connect()))
        url = await stack.enter_async_context(serving(port=0, token=TOKEN))

        async def open_tab(program, thread):
            process = await asyncio.create_subprocess_exec(
                *("node", HERE / "client.cjs", f"{url}/api/v1/ag-ui/{program}", thread, TOKEN),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={**os.environ, "NODE_PATH": str(packages / "node_modules")},
            )
            stack.push_async_callback(process.wait)
            stack.callback(lambda: process.returncode is None and process.kill())
            return Tab(process)

        for story in (
            handoff_approval_and_kill,
            history_question_block_and_failure,
            two_tabs_and_an_interruption,
            a_graph,
        ):
            began = time.monotonic()
            await asyncio.wait_for(story(open_tab, client, model, worker), 120)
            print(f"AG-UI: {story.__name__.replace('_', ' ')} passed in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(sys.argv[1]), Path(folder)))
