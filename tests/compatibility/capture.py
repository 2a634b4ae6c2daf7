"""Saves a release's stores, histories and interface: `python -m tests.compatibility.capture FOLDER`.

Run it for each release that changes a format, into a new folder. Once released, a folder is never changed. It needs the
`dev` extra, and the server programs of PostgreSQL, MongoDB and Redis.
"""

import asyncio
import gzip
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from temporalio.client import Client

from tests.compatibility import anonymity, interface, native, sessions
from tests.compatibility.readings import read_details, read_everything
from tests.mongodb import MongoDB
from tests.postgres import Postgres
from tests.redis_server import Redis
from tests.support import cli, cli_json
from threadline import connect
from threadline.edges.temporal.history import runs
from threadline.testing import ScriptedModel, Server
from threadline.testing.server import isolate


def write_gzip(path, data):
    Path(f"{path}.gz").write_bytes(gzip.compress(data, mtime=0))


async def save_histories(folder, client):
    folder.mkdir()
    for view in await client.sessions():
        for number, run in enumerate(reversed(await runs(client.temporal, view.id)), 1):
            history = await client.temporal.get_workflow_handle(view.id, run_id=run).fetch_history()
            text = json.dumps(history.to_json_dict(), separators=(",", ":"))
            write_gzip(folder / f"{view.id}.{number}.json", text.encode())


def save_sqlite(database, path):
    with closing(sqlite3.connect(database)) as db:
        db.execute("VACUUM INTO ?", (str(path),))
    write_gzip(path, path.read_bytes())
    path.unlink()


async def capture(folder, address, database):
    with closing(await connect(temporal=await Client.connect(address, identity="test"))) as client:
        await sessions.make_all(client)
        await save_histories(folder / "histories", client)
        for name, read in (("readings.json", read_everything), ("details.json", read_details)):
            (folder / name).write_text(json.dumps(await read(client), indent=1) + "\n")
    (folder / "interface.txt").write_text("\n".join(interface.public_lines()) + "\n")

    save_sqlite(database, folder / "store.db")
    for kind, server in (("postgresql", Postgres), ("mongodb", MongoDB), ("redis", Redis)):
        with server() as running, running.database() as url:
            await cli_json("move", url)
            write_gzip(folder / native.FILES[kind], native.dump(kind, url).encode())

    key = (await cli("keygen")).stdout.strip()
    (folder / "test-key.txt").write_text(key + "\n")
    await cli_json("rekey", env=os.environ | {"THREADLINE_ENCRYPTION_KEY": key})
    save_sqlite(database, folder / "encrypted.db")


def main(target):
    if target.exists():
        sys.exit(f"{target} exists, and a release's folder is never changed. Name a new one.")
    anonymity.hide_this_machine()
    with Server() as server, ScriptedModel(sessions.script) as model, tempfile.TemporaryDirectory() as temporary:
        home, folder = Path(temporary, "home"), Path(temporary, "saved")
        folder.mkdir()
        isolate(server.address, home)
        os.environ.update(model.env)
        asyncio.run(capture(folder, server.address, home / "threadline.db"))
        if leaks := anonymity.leaks(folder):
            sys.exit("\n".join(["Nothing was saved, since these name this machine:", *sorted(leaks)[:20]]))
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
