"""What a newer release's migration leaves an older release able to do."""

from contextlib import closing

import pytest

from tests.storage.helpers import change, jobs
from threadline import Client
from threadline.diagnosis.patterns import find_patterns
from threadline.edges.store import open_store
from threadline.edges.store.sql import schema
from threadline.edges.store.tables import move, tables
from threadline.errors import NewerFormat, StoreError
from threadline.testing import worker

pytestmark = pytest.mark.sql_stores

EXTRA = "CREATE TABLE extra (session TEXT NOT NULL, body {bytes}, PRIMARY KEY (session))"


@pytest.fixture
def newer_release(store_url):
    """Migrate the store as a later release would. Afterwards this process is the older one again."""

    def migrate(part, *statements, locks_out=False):
        known = schema.MIGRATIONS[part]
        added = schema.Migration(list(statements), usable_from=len(known) + locks_out)
        with pytest.MonkeyPatch.context() as patch, closing(open_store(store_url)) as store:
            patch.setitem(schema.MIGRATIONS, part, [*known, added])
            store.head("any")

    return migrate


def test_a_migration_is_all_or_nothing(offline, newer_release):
    offline.store.reserve("kept", "p", "q")
    with pytest.raises(StoreError):
        newer_release("journal", EXTRA, "NOT SQL")
    newer_release("journal", EXTRA)
    assert offline.store.head("kept").program == "p"


def test_a_migration_that_says_so_locks_older_releases_out(newer_release, store_url):
    newer_release("journal", EXTRA, locks_out=True)
    known = len(schema.MIGRATIONS["journal"])
    with closing(open_store(store_url)) as older, pytest.raises(NewerFormat, match=rf"{known + 1}.*{known}.*upgrade"):
        older.head("any")


async def test_a_column_added_to_every_table_locks_nobody_out(client, newer_release, sid):
    # As the last part to run, that of diagnosis can reach the tables of both.
    names = [table.name for table in tables(client.store.db)]
    newer_release("diagnosis", *(f"ALTER TABLE {name} ADD COLUMN added TEXT" for name in names))
    async with worker(jobs) as older:
        session = older.session(sid, jobs)
        await session.start({"text": "x" * 200_000, "save": ["kept"], "ask": True})
        fork = await session.fork(f"{sid}-fork")
        assert [found.kind for found in await find_patterns(older, stuck_after=0)] == ["stuck"] * 2
        await older.delete(sid)
        assert (await fork.answer(value="yes")).state["text"] == "x" * 200_000


async def test_an_older_release_erases_a_session_from_tables_that_it_never_knew(client, newer_release, sid):
    newer_release("diagnosis", EXTRA)
    async with worker(jobs) as older:
        await older.session(sid, jobs).start()
        for session in (sid, "another"):
            change(older.store, "INSERT INTO extra VALUES (?, ?)", session, b"private")
        await older.delete(sid)
    assert client.store.db.query("SELECT session FROM extra") == [("another",)]


def test_an_older_release_does_not_move_a_store_without_its_newer_tables(offline, newer_release, tmp_path):
    offline.store.reserve("kept", "p", "q")
    newer_release("journal", EXTRA)
    with closing(open_store(f"sqlite:///{tmp_path}/target.db")) as target:
        with pytest.raises(NewerFormat, match="Nothing was copied"):
            move(offline.store, target)
        assert target.head("kept") is None


async def test_a_change_to_the_diagnosis_tables_stops_only_an_older_diagnosis(env, newer_release, sid):
    newer_release("diagnosis", "DROP TABLE legs", locks_out=True)
    async with worker(jobs) as older:
        assert (await older.session(sid, jobs).start()).status == "done"
        with closing(Client()) as reader, pytest.raises(NewerFormat, match="diagnosis tables"):
            await find_patterns(reader)
        await older.delete(sid)
        assert await older.sessions() == []
