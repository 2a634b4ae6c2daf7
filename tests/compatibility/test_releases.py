"""What users wrote or stored with any release keeps working."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from tests.compatibility import interface, programs
from tests.compatibility.readings import read_everything
from tests.support import cli_json
from threadline import Client, Threadline
from threadline.edges.store.tables import tables
from threadline.journal.entries import Entry
from threadline.journal.formats import lowest
from threadline.testing import Server, worker

RELEASES = sorted(Path(__file__).parent.glob("format_*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def restore(release, name, tmp_path, monkeypatch):
    shutil.copyfile(release / name, tmp_path / name)
    monkeypatch.setenv("THREADLINE_STORE", f"sqlite:///{tmp_path / name}")
    if name == "encrypted.db":
        monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", (release / "test-key.txt").read_text().strip())


@each_release
async def test_the_public_interface_has_lost_nothing(release):
    assert set((release / "interface.txt").read_text().splitlines()) - set(await interface.lines()) == set()


@each_release
@pytest.mark.parametrize("name", ["store.db", "encrypted.db"])
async def test_a_saved_store_gives_the_same_states_spans_and_memories(release, name, tmp_path, monkeypatch):
    restore(release, name, tmp_path, monkeypatch)
    assert await read_everything(Client()) == json.loads((release / "readings.json").read_text())


@each_release
def test_a_saved_store_migrates_to_the_tables_of_a_new_one(release, tmp_path, monkeypatch):
    restore(release, "store.db", tmp_path, monkeypatch)
    saved, new = Client().store, Client(store=f"sqlite:///{tmp_path / 'new.db'}").store
    sql = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert [(name, (text or "").split()) for name, text in saved.db.query(sql)] == [
        (name, (text or "").split()) for name, text in new.db.query(sql)
    ]


@each_release
def test_a_migration_leaves_the_applications_own_tables_alone(release, tmp_path, monkeypatch):
    restore(release, "store.db", tmp_path, monkeypatch)
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        before = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        db.execute("CREATE TABLE workers (session TEXT)")
    names = {table.name for table in tables(Client().store.db)}
    assert "workers" not in names and all(name.startswith("threadline_") for name in names - before)


@each_release
async def test_a_saved_store_moves_to_postgresql_whole(release, postgres, tmp_path, monkeypatch):
    restore(release, "store.db", tmp_path, monkeypatch)
    with postgres.database() as url:
        await cli_json("move", url)
        client = Client(store=url)
        assert await read_everything(client) == json.loads((release / "readings.json").read_text())
        client.close()


@each_release
async def test_a_saved_session_goes_on_with_a_server_that_never_knew_it(release, model, tmp_path, monkeypatch):
    restore(release, "store.db", tmp_path, monkeypatch)
    model.script = programs.script
    programs.paid.clear()
    with Server() as server:
        for name, value in (server.env | model.env).items():
            monkeypatch.setenv(name, value)
        async with worker(*programs.PROGRAMS) as client:
            assert (await client.session("waiting").approve()).reply == "Done."
    assert programs.paid == [120] and model.requests[0].messages[0]["content"] == "Refund"


@each_release
async def test_saved_histories_replay(release):
    paths = sorted((release / "histories").glob("*.json"))
    replayer = Replayer(workflows=[], plugins=[Threadline()])
    for path in paths:
        history = WorkflowHistory.from_json(path.name.split(".")[0], path.read_text())
        assert (await replayer.replay_workflow(history)).replay_failure is None
    assert any("ContinuedAsNew" in path.read_text() for path in paths)


async def test_the_saved_stores_hold_every_type_of_entry_of_their_formats(tmp_path, monkeypatch):
    saved = set()
    for release in RELEASES:
        restore(release, "store.db", tmp_path, monkeypatch)
        client = Client()
        for view in await client.sessions():
            saved |= {entry.type for item in await client.session(view.id).checkpoints() for entry in item.entries}
        client.close()
    numbers = {int(release.name.removeprefix("format_")) for release in RELEASES}
    kinds = [kind for kind in get_args(get_args(Entry)[0]) if lowest([kind.__name__]) in numbers]
    assert saved == {kind.model_fields["type"].default for kind in kinds}
