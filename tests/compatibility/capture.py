"""Saves a release's store, histories and interface: `python -m tests.compatibility.capture FOLDER`.

Run it once for each release that changes a format, into a new folder. A saved folder is never changed.
"""

import asyncio
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from tests.compatibility import interface
from tests.compatibility.programs import PROGRAMS, script
from tests.compatibility.readings import read_everything
from tests.support import cli, cli_json, entries, until
from threadline import Threadline, connect
from threadline.edges.temporal.history import runs
from threadline.testing import ScriptedModel, Server
from threadline.testing.server import isolate

BY = {"by": "tester"}


async def live(client):
    answered = client.session("answered", "support")
    asked = (await answered.send("Refund", context={"customer": 1}, **BY)).checkpoint
    await answered.approve(arguments={"amount": 100}, **BY)
    await client.temporal.get_workflow_handle("answered").signal("approve", {"ask": "a1"})
    await until(lambda: entries(answered, "ignored"))
    for text in ("Judge", "Busy", "Locked"):
        await answered.send(text, **BY)
    await answered.resume(**BY)
    await answered.send("Large", **BY)

    await client.session("waiting", "support").send("Refund", **BY)
    fork = await answered.fork("fork", asked, {"context": {"customer": 2}}, **BY)
    await fork.cancel("Enough", **BY)

    for number in range(3):
        await client.session("summarised", "chatter").send(f"Message {number}", **BY)

    graph = client.session("graph", "tally")
    await graph.start(pause_before=["ask"], **BY)
    await graph.approve(**BY)
    await graph.resume(**BY)
    await graph.answer(value="yes", **BY)


async def capture(folder, address, database):
    temporal = await Client.connect(address, identity="test")
    client = await connect(temporal=temporal)
    async with Worker(temporal, task_queue="threadline", plugins=[Threadline(*PROGRAMS, max_history_events=60)]):
        await live(client)
    (folder / "histories").mkdir(parents=True)
    for view in await client.sessions():
        for number, run in enumerate(reversed(await runs(temporal, view.id)), 1):
            history = await temporal.get_workflow_handle(view.id, run_id=run).fetch_history()
            text = json.dumps(history.to_json_dict(), separators=(",", ":"))
            (folder / "histories" / f"{view.id}.{number}.json").write_text(text + "\n")
    (folder / "readings.json").write_text(json.dumps(await read_everything(client), indent=1) + "\n")
    (folder / "interface.txt").write_text("\n".join(await interface.lines()) + "\n")

    def save(name):
        with closing(sqlite3.connect(database)) as db:
            db.execute("VACUUM INTO ?", (str(folder / name),))

    save("store.db")
    key = (await cli("keygen")).stdout.strip()
    (folder / "test-key.txt").write_text(key + "\n")
    await cli_json("rekey", env=os.environ | {"THREADLINE_ENCRYPTION_KEY": key})
    save("encrypted.db")


if __name__ == "__main__":
    with Server() as server, ScriptedModel(script) as model, tempfile.TemporaryDirectory() as home:
        isolate(server.address, Path(home))
        os.environ.update(model.env)
        asyncio.run(capture(Path(sys.argv[1]), server.address, Path(home) / "threadline.db"))
