"""What is particular to MongoDB."""

import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.mongodb import MongoDB
from threadline.edges.store import open_store
from threadline.edges.store.database import written
from threadline.edges.store.layout import LARGE_VALUES, SESSIONS
from threadline.errors import DamagedJournal, NewerFormat, StoreError

pytestmark = [pytest.mark.store("mongodb"), pytest.mark.other_store]

HALFWAY = """
import sys, pymongo
client = pymongo.MongoClient(sys.argv[1], appname="threadline")
session = client.start_session()
session.start_transaction()
client.get_database().threadline_sessions.update_many({}, {"$set": {"status": "never"}}, session=session)
print("held", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def raw(store_url):
    from pymongo import MongoClient

    with MongoClient(store_url) as client:
        yield client.get_database()


def test_a_server_that_is_no_replica_set_is_refused_by_the_settings_name():
    with (
        MongoDB(replica_set=False) as alone,
        closing(open_store(alone.url("db"))) as store,
        pytest.raises(StoreError, match=r"`replication\.replSetName`"),
    ):
        store.head("any")


def test_a_user_who_may_only_read_can_and_is_told_so_on_writing(offline, store_url):
    offline.store.reserve("s", "p", "q")
    with closing(open_store(store_url.replace("//app:", "//reader:"))) as store:
        assert store.head("s").program == "p"
        with pytest.raises(StoreError, match="not authorized") as raised:
            store.reserve("private", "p", "q")
    assert raised.type is StoreError and "private" not in str(raised.value)


def test_the_url_cannot_weaken_writes(store_url, mongodb):
    with closing(
        open_store(f"{store_url}&w=0&journal=false&readPreference=secondary&maxStalenessSeconds=90&minPoolSize=12")
    ) as store:
        assert store.reserve("s", "p", "q")
        mongodb.stop()
        mongodb.start()
        assert store.head("s").program == "p"


def test_a_killed_processs_transaction_is_ended_by_the_next_writer(offline, store_url):
    offline.store.reserve("s", "p", "q")
    command = [sys.executable, "-c", HALFWAY, store_url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killed:
        assert killed.stdout.readline() == "held\n"
        killed.kill()
    assert offline.store.db.write([SESSIONS.where(id="s", status="running").update(seq=1)]) == [1]


def test_pieces_go_with_their_value_and_a_missing_one_is_damage(offline, raw):
    store, large = offline.store, b"x" * 9 * 2**20
    for session in ("kept", "gone"):
        store.put_large(session, {"h": large})
    store.db.write([LARGE_VALUES.where(session="gone").delete()])
    store.db.scrub(thorough=False)
    assert raw.threadline_pieces.count_documents({}) == 9 and len(store.large("kept", "h")) == len(large)
    raw.threadline_pieces.delete_one({})
    with pytest.raises(DamagedJournal, match="lacks part"):
        store.large("kept", "h")


def test_a_write_that_loses_leaves_no_pieces_and_a_killed_writers_go_after_a_day(offline, raw):
    from bson import ObjectId

    db, row = offline.store.db, LARGE_VALUES.insert(session="s", hash="h", body=b"x" * 2**21)
    assert not written(db, row, SESSIONS.where().hold().expecting(1))
    old, new = (ObjectId.from_datetime(datetime.now(UTC) - timedelta(hours=hours)) for hours in (25, 23))
    raw.threadline_pieces.insert_many({"of": id, "at": 0} for id in (old, new))
    db.scrub(thorough=False)
    assert raw.threadline_pieces.distinct("of") == [new]


def test_large_values_need_not_fit_the_servers_cache_together(offline, mongodb):
    with mongodb.admin() as client:
        client.admin.command("setParameter", wiredTigerEngineRuntimeConfig="cache_size=256M")
        try:
            offline.store.put_large("s", dict.fromkeys("abc", b"x" * 30 * 2**20))
        finally:
            client.admin.command("setParameter", wiredTigerEngineRuntimeConfig="cache_size=1G")
    assert len(offline.store.large("s", "c")) == 30 * 2**20


def test_a_newer_layout_is_refused_and_the_applications_collections_are_left_alone(offline, raw, store_url):
    raw.sessions.insert_one({"theirs": 1})
    offline.store.reserve("s", "p", "q")
    assert [name for name in raw.list_collection_names() if not name.startswith("threadline_")] == ["sessions"]
    raw.threadline_layout.update_one({}, {"$inc": {"version": 1}})
    with closing(open_store(store_url)) as older, pytest.raises(NewerFormat, match="upgrade threadline"):
        older.head("s")
