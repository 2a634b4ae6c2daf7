"""What users wrote or stored with any release keeps working."""

import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from tests.compatibility import interface, programs
from tests.compatibility.saved import RELEASES, assert_same_readings, each_release, histories, restore, since_format_2
from tests.support import cli_json
from threadline import Client, Threadline
from threadline.edges.store.tables import tables
from threadline.journal.entries import Entry
from threadline.journal.formats import lowest
from threadline.testing import Server, worker


@each_release
async def test_the_public_interface_has_lost_nothing(release):
    assert set((release / "interface.txt").read_text().splitlines()) - set(await interface.lines()) == set()


@each_release
@pytest.mark.parametrize("name", ["store.db", "encrypted.db"])
async def test_a_saved_store_gives_the_same_states_spans_and_memories(release, name, tmp_path, monkeypatch):
    restore(release, name, tmp_path, monkeypatch)
    await assert_same_readings(release)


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
        await assert_same_readings(release, url)


@pytest.mark.parametrize("release", RELEASES[:1], ids=["format_1"])  # test_waiting_sessions.py has the later ones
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


async def test_the_first_releases_inner_agent_still_repairs_its_answer(env, model, sid):
    model.script = programs.script
    async with worker(programs.support) as client:
        assert (await client.session(sid, "support").send("Judge")).reply == "Done."


@each_release
async def test_saved_histories_replay(release):
    replayer = Replayer(workflows=[], plugins=[Threadline()])
    for id, text in histories(release):
        history = WorkflowHistory.from_json(id, text)
        assert (await replayer.replay_workflow(history)).replay_failure is None
    assert any("ContinuedAsNew" in text for _, text in histories(release))


@since_format_2
def test_saved_histories_have_timers_and_a_lost_step(release):
    runs = histories(release)
    assert any("TIMER_FIRED" in text for _, text in runs)
    assert any("ACTIVITY_TASK_TIMED_OUT" in text or "ACTIVITY_TASK_FAILED" in text for id, text in runs if id == "lost")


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
