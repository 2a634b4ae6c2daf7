"""Send a killed and approved session to a real Phoenix, and read it back through Phoenix's API.

Phoenix 20.26 doesn't start with opentelemetry-sdk 1.46, so give it a virtual environment of its own:
pip install arize-phoenix opentelemetry-sdk==1.45.0
"""

import argparse
import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from threadline import Agent, Context, connect, tool
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port
from threadline.logic.spans import Span
from threadline.testing import ScriptedModel, Server, WorkerProcess, call
from threadline.testing.server import isolate

SESSION = "ticket-4812"


@tool
def look_up_order(ctx: Context, order_id: str) -> str:
    """Read an order."""
    if ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "Charged twice."


@tool(approval=True)
def issue_refund(order_id: str) -> str:
    """Refund an order."""
    return "Refunded."


support = Agent("support", model="gpt-5.4-mini", tools=[look_up_order, issue_refund])


def get(url: str) -> Any:
    """The `data` of a reply, or None while Phoenix has none to give."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            return json.load(response)["data"]
    except OSError:
        return None


@contextmanager
def run_phoenix(program: str, folder: Path) -> Iterator[str]:
    port = free_port()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PHOENIX_", "OTEL_"))}
    env |= {
        "PHOENIX_HOST": LOOPBACK,
        "PHOENIX_PORT": str(port),
        "PHOENIX_GRPC_PORT": str(free_port()),  # Phoenix opens this one on every interface, whatever the host
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    }
    child, url = Child([program, "serve"], folder / "phoenix.log", env, folder), f"http://{LOOPBACK}:{port}"
    try:
        if not child.wait_until(lambda: get(f"{url}/v1/projects") is not None, 180):
            sys.exit(f"Phoenix did not start. It printed:\n{child.output}")
        yield url
    finally:
        child.stop(10)


async def run_session(worker: WorkerProcess) -> list[Span]:
    session = (await connect()).session(SESSION, "support")
    await session.send("I was charged twice", wait=False)
    async with asyncio.timeout(120):
        while worker.running:
            await asyncio.sleep(0.05)
        await asyncio.to_thread(worker.start)
        await session.wait()
        await session.approve(by="dana")
    return await session.trace()


def read_back(url: str, count: int) -> tuple[Any, list[dict[str, Any]]]:
    deadline = time.monotonic() + 60
    while True:
        spans = get(f"{url}/v1/projects/default/spans?limit=1000") or []
        if len(spans) >= count or time.monotonic() > deadline:
            return get(f"{url}/v1/sessions/{SESSION}"), spans
        time.sleep(0.2)


def judge(made: list[Span], session: Any, shown: list[dict[str, Any]]) -> dict[str, bool]:
    def having(key: str, value: str) -> list[dict[str, Any]]:
        return [span for span in shown if span["attributes"].get(key) == value]

    tree = sorted((s["context"]["trace_id"], s["context"]["span_id"], s["parent_id"]) for s in shown)
    errors = [span for span in shown if span["status_code"] == "ERROR"]
    kinds = {span["name"].split()[0]: span["span_kind"] for span in shown}
    traces = [trace["trace_id"] for trace in session["traces"]] if session else []
    return {
        f'session "{SESSION}" holds one trace, the session\'s own': traces == [made[0].trace_id],
        f"all {len(made)} spans are there, each under its parent": (
            tree == sorted((span.trace_id, span.span_id, span.parent_id) for span in made)
        ),
        "the killed attempt is the one error": (len(errors) == 1 and errors == having("threadline.outcome", "killed")),
        "the wait says who approved": [s["name"] for s in having("threadline.by", "dana")]
        == ["wait approval issue_refund"],
        "it knows the agent, model and tool spans for what they are": (
            [kinds.get(name) for name in ("invoke_agent", "chat", "execute_tool")] == ["AGENT", "LLM", "TOOL"]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phoenix", nargs="?", default="phoenix", help="its executable (default: from PATH)")
    program = shutil.which(parser.parse_args().phoenix)
    if program is None:
        parser.error("Phoenix was not found. Install arize-phoenix, and give the path of its `phoenix` program.")
    script = [call("look_up_order", order_id="A1"), call("issue_refund", order_id="A1"), "It is refunded."]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="threadline-phoenix-")))
        url = stack.enter_context(run_phoenix(os.path.abspath(program), folder))
        isolate(stack.enter_context(Server()).address, folder / "home")
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            del os.environ[name]
        env = stack.enter_context(ScriptedModel(script)).env | {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        made = asyncio.run(run_session(stack.enter_context(WorkerProcess(__file__, env))))
        results = judge(made, *read_back(url, len(made)))
    for claim, holds in results.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
