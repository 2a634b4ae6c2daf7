"""What tests, and the programs that they run in worker processes, share."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

ROOT = Path(__file__).parents[1]


def _folder():
    folder = Path(os.environ["THREADLINE_HOME"]) / "probe"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def note(name, **details):
    """In a tool or step: record that it ran, outside the journal."""
    with (_folder() / "notes.jsonl").open("a") as file:
        file.write(json.dumps({"name": name, **details}, default=str) + "\n")


def notes(name=None):
    path = _folder() / "notes.jsonl"
    found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [item for item in found if name in (None, item["name"])]


def ran():
    return [item["name"] for item in notes()]


def open_gate(name):
    (_folder() / f"{name}.gate").touch()


def is_open(name):
    return (_folder() / f"{name}.gate").exists()


async def gate(name):
    """In a tool or step: wait until the test opens the gate."""
    await until(lambda: is_open(name), timeout=200)


def blocking_gate(name):
    """The same for one that isn't async."""
    asyncio.run(gate(name))


async def until(condition, timeout=90):
    """Poll a function, sync or async, until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)


async def entries(session, type):
    return [entry for checkpoint in await session.checkpoints() for entry in checkpoint.entries if entry.type == type]


def results(request):
    """The tool results in a request to the model."""
    return [message["content"] for message in request.messages if message["role"] == "tool"]


async def cli(*arguments, input=None, **options):
    """Run the `threadline` command as a process, off the event loop so that an in-process worker goes on."""
    command = [sys.executable, "-m", "threadline", *map(str, arguments)]
    return await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, input=input or "", timeout=120, **options
    )


async def cli_json(*arguments, **options):
    done = await cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@asynccontextmanager
async def serving(*programs, temporal=None, worker_options=None, **options):
    """A worker in this process, with the plugin's options and no eager activities. Yields its client."""
    from temporalio.worker import Worker

    from threadline import Threadline, connect

    with closing(await connect(store=options.get("store"), temporal=temporal)) as client:
        given = {"plugins": [Threadline(*programs, **options)], "disable_eager_activity_execution": True}
        async with Worker(client.temporal, task_queue=client.task_queue, **given, **worker_options or {}):
            yield client
