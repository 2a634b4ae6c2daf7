"""Run an agent against a real model: a tool-calling turn, then a streamed one whose worker is killed.

    python tests/checks/local_model.py [SERVE] [--model NAME] [--api chat|responses]

SERVE is a script that serves a model on the port given as its argument. Without it, OPENAI_BASE_URL is used.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from threadline import Client, connect
from threadline.edges.devserver.processes import Child, free_port
from threadline.testing import Server, WorkerProcess
from threadline.testing.server import isolate

APP = '''
from threadline import Agent, Model, tool

@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is 21 degrees and sunny in {{city}}."

@tool(approval=True)
def issue_refund(order_id: str, amount: int) -> str:
    """Refund an order."""
    with open("refunds", "a") as refunds:
        print(order_id, amount, file=refunds)
    return f"Refunded {{amount}} dollars for order {{order_id}}. It reaches the card in three to five working days."

model = Model({model!r}, api={api!r}, settings={{"temperature": 0}})
weather = Agent("weather", model=model, instructions="Use your tools to answer.", tools=[get_weather])
refunds = Agent("refunds", model=model, instructions="Use your tools to help.", tools=[issue_refund])
'''


def require(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}")


def serve(script: Path, folder: Path, stack: ExitStack) -> str:
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    child = Child([str(script.resolve()), str(port)], folder / "model.log", dict(os.environ), None)
    stack.callback(child.stop)

    def answers() -> bool:
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/models", timeout=5):
            return True
        return False

    if not child.wait_until(answers, 900):
        sys.exit(f"The model did not start. It printed:\n{child.output}")
    return url


async def tool_calling_turn(client: Client) -> None:
    session = client.session("weather-1", "weather")
    view = await session.send("What is the weather in Paris?")
    require(view.status == "idle", f"the turn ended: {view.reply or view.error!r}")
    results = [message["content"] for message in view.state["messages"] if message["role"] == "tool"]
    require(any("21 degrees" in result for result in results), "the model called the tool")
    require(view.usage.tokens, f"usage was reported: {view.usage}")
    entries = [entry for checkpoint in await session.checkpoints() for entry in checkpoint.entries]
    faults = [entry.fault.type for entry in entries if entry.type == "faulted"]
    require("worker_lost" not in faults, f"no slow call was taken for a dead worker (faults: {faults})")


async def killed_in_mid_stream(client: Client, worker: WorkerProcess, refunds: Path) -> None:
    session = client.session("refund-1", "refunds")
    view = await session.send("Please refund 30 dollars for order A17.")
    require([ask.tool for ask in view.asks] == ["issue_refund"], "the refund waits for approval")
    require(not refunds.exists(), "it has not run")
    await session.approve(wait=False)
    held, before_kill, seen = "", None, Counter[str]()
    async for event in session.stream():
        seen[event.type] += 1
        if event.type == "reset":
            held = ""
        elif event.type == "text":
            held += event.text
            if before_kill is None:
                before_kill = held
                worker.kill()
                await asyncio.to_thread(worker.start)
    view = await session.view()
    require(seen["reset"], f"the worker was killed in mid-stream, after {before_kill!r}")
    require(view.status == "idle" and held == view.reply, f"the reader holds the recorded reply: {held!r}")
    require(len(refunds.read_text().splitlines()) == 1, "the refund ran once")
    print(f"events: {dict(seen)}")


async def check(worker: WorkerProcess, folder: Path) -> None:
    client = await connect()
    await tool_calling_turn(client)
    await killed_in_mid_stream(client, worker, folder / "refunds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("serve", nargs="?", type=Path)
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--api", choices=["chat", "responses"])
    options = parser.parse_args()
    if not (options.serve.is_file() if options.serve else os.environ.get("OPENAI_BASE_URL")):
        parser.error("give the path of a serve script, or set OPENAI_BASE_URL")
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.serve:
            os.environ.update(OPENAI_BASE_URL=serve(options.serve, folder, stack), OPENAI_API_KEY="none")
        isolate(stack.enter_context(Server()).address, folder / "home")
        (folder / "app.py").write_text(APP.format(model=options.model, api=options.api))
        asyncio.run(check(stack.enter_context(WorkerProcess(folder / "app.py", cwd=folder)), folder))
    print(f"Passed in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
