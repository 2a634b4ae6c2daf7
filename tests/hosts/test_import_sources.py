"""Reading LangGraph's savers, with no Temporal server."""

# ruff: noqa: F401, F811  (fixtures)

import json
import os
import sqlite3
import sys
from contextlib import closing

import ormsgpack
import pytest
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.redis import RedisSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from redis import Redis

from tests.hosts.import_support import (
    built,
    mongodb,
    on_mongo,
    on_postgres,
    on_redis,
    on_sqlite,
    payables,
    redis_server,
    theirs,
    thread,
)
from tests.postgres import PASSWORD
from threadline.edges.devserver.processes import free_port
from threadline.errors import Refused
from threadline.hosts import sqlite_copy
from threadline.hosts.langgraph.savers import mongodb as mongodb_source
from threadline.hosts.langgraph.sources import read


def refusal(source, **options):
    with pytest.raises(Refused) as raised:
        list(read(source, **options))
    assert "sesame" not in str(raised.value)
    return str(raised.value)


def test_reading_changes_nothing_and_calls_no_constructor(theirs):
    ids = ["a:b", "a", "ü */?"]
    for id in ids:
        payables(theirs.saver).invoke({"amounts": [5, 500]}, thread(id))
    before, built[:] = theirs.contents(), []
    found = list(read(theirs.url))
    assert [(stored.id, stored.problem) for stored in found] == [(id, None) for id in sorted(ids)]
    assert "Invoice" in json.dumps(found[0].saved) and built == []
    assert list(read(theirs.url, only=["a:b"])) == [found[1]]
    assert theirs.contents() == before


def test_a_user_who_may_only_read_is_enough(on_mongo, on_redis, redis_server):
    for kept, url in [
        (on_mongo, on_mongo.url.replace("threadline:", "reader:")),
        (on_redis, redis_server.url("reader")),
    ]:
        payables(kept.saver).invoke({"amounts": [500]}, thread("t"))
        assert list(read(url)) == list(read(kept.url))


def test_a_closed_file_gets_no_others_beside_it(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "g.db")) as saver:
        payables(saver).invoke({"amounts": [5]}, thread("t"))
        saver.conn.execute("ALTER TABLE writes DROP COLUMN task_path")  # as older releases made it
    before = (tmp_path / "g.db").read_bytes()
    assert [stored.problem for stored in read(f"sqlite:///{tmp_path}/g.db")] == [None]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"g.db": before}


def test_a_file_that_is_written_during_the_copy_is_read_whole(on_sqlite, monkeypatch):
    graph, copy = payables(on_sqlite.saver), sqlite_copy.shutil.copyfile
    graph.invoke({"amounts": [5]}, thread("early"))

    def copy_and_write(source, target):
        copy(source, target)
        if source.endswith(".db"):
            on_sqlite.saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            graph.invoke({"amounts": [5]}, thread("late"))

    monkeypatch.setattr(sqlite_copy.shutil, "copyfile", copy_and_write)
    assert [(stored.id, stored.problem) for stored in read(on_sqlite.url)] == [("early", None), ("late", None)]


def test_a_thread_that_cannot_be_read_is_named_and_the_rest_are_read(on_sqlite, tmp_path):
    for id in "abcde":
        payables(on_sqlite.saver).invoke({"amounts": [5]}, thread(id))
    makes_a_folder = ormsgpack.Ext(0, ormsgpack.packb(["os", "mkdir", str(tmp_path / "made")]))
    latest = on_sqlite.saver.get_tuple(thread("d"))
    on_sqlite.saver.put_writes(latest.config, [("tags", makes_a_folder)], "task")
    with on_sqlite.saver.cursor() as cursor:
        cursor.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'a'")
        cursor.execute("UPDATE checkpoints SET type = 'pickle' WHERE thread_id = 'b'")
        cursor.execute("DELETE FROM checkpoints WHERE thread_id = 'c' AND checkpoint_ns = ''")
    a, b, c, d, e = (stored.problem for stored in read(on_sqlite.url))
    assert "can't be read" in a and "pickled" in b and "no latest checkpoint" in c and (d, e) == (None, None)
    assert not (tmp_path / "made").exists()


def test_redis_is_read_past_ten_thousand_checkpoints(on_redis):
    payables(on_redis.saver).invoke({"amounts": [500]}, thread("old"))
    with on_redis.saver._redis.pipeline() as pipeline:
        for number in range(10_001):
            pipeline.json().set(f"checkpoint:busy:__empty__:{number}", "$", {"thread_id": "busy", "checkpoint_ns": ""})
        pipeline.execute()
    assert [(stored.id, stored.problem is None) for stored in read(on_redis.url)] == [("busy", False), ("old", True)]


def test_writes_that_redis_got_before_their_checkpoint_are_read(on_redis):
    payables(on_redis.saver).invoke({"amounts": [500]}, thread("t"), durability="sync")
    whole, client = list(read(on_redis.url)), on_redis.saver._redis
    for key in client.scan_iter("checkpoint:*"):
        client.json().set(key, "$", client.json().get(key) | {"has_writes": False})
    assert list(read(on_redis.url)) == whole and "Pay 500?" in json.dumps(whole[0].saved)


def test_a_savers_own_names_can_be_given(on_mongo, mongodb, on_redis):
    name = on_mongo.saver.db.name
    payables(MongoDBSaver(on_mongo.saver.client, name, "c", "w")).invoke({"amounts": [500]}, thread("t"))
    (found,) = read(mongodb.url(), database=name, checkpoints="c", writes="w")
    assert "Pay 500?" in json.dumps(found.saved)
    assert 'no collection "x"' in refusal(on_mongo.url, checkpoints="c", writes="x")
    assert '"checkpointing_db" has no collection' in refusal(mongodb.url())

    saver = RedisSaver(redis_client=on_redis.saver._redis, checkpoint_prefix="c[1]", checkpoint_write_prefix="w")
    saver._key_registry = on_redis.saver._key_registry
    payables(saver).invoke({"amounts": [500]}, thread("t"))
    (found,) = read(on_redis.url, checkpoints="c[1]")
    assert "Pay 500?" in json.dumps(found.saved)
    assert 'no keys of a RedisSaver that begin with "checkpoint:"' in refusal(on_redis.url)


def test_a_redis_without_the_json_module_is_named(redis_server):
    with Redis.from_url(redis_server.url()) as client:
        client.set("checkpoint:t:__empty__:1", "{}")
    assert "no JSON module" in refusal(redis_server.url())


def test_a_wrong_file_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("Hello")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE t (x)")
    assert "There is no file" in refusal(str(tmp_path / "typo.db"))
    assert "not a SQLite database" in refusal(str(tmp_path / "notes.txt"))
    assert "no such table: checkpoints" in refusal(str(tmp_path / "other.db"))
    assert "--database doesn't apply" in refusal(str(tmp_path / "other.db"), database="x")
    assert sorted(os.listdir(tmp_path)) == ["notes.txt", "other.db"]


@pytest.mark.parametrize("scheme", ["postgresql", "mongodb", "redis"])
def test_a_wrong_url_or_a_server_that_is_down_is_named_without_the_password(scheme, monkeypatch):
    monkeypatch.setattr(mongodb_source, "CONNECT_SECONDS", 0.05)
    place = f"127.0.0.1:{free_port()}"
    assert "refused" in refusal(f"{scheme}://dana:{PASSWORD}@{place}")
    assert "percent-encoded" in refusal(f"{scheme}://127.0.0.1:open/sesame@{place}")
    assert "no URL" in refusal(f"{scheme}:/dana:{PASSWORD}@{place}")
    assert "can be read from" in refusal(f"{scheme}x://dana:{PASSWORD}@{place}")


def test_a_wrong_password_or_database_is_named(postgres, mongodb, redis_server):
    for server in (postgres, mongodb, redis_server):
        assert "auth" in refusal(server.url().replace(PASSWORD, "shut-sesame")).lower().replace("password", "auth")
    assert "doesn't have the tables" in refusal(postgres.url())


def test_a_server_that_is_lost_stops_the_reading(on_postgres, postgres):
    for id in "ab":
        payables(on_postgres.saver).invoke({"amounts": [5]}, thread(id))
    next(threads := read(on_postgres.url))
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    on_postgres.saver.conn.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
    with pytest.raises(Refused, match="PostgreSQL source can't be read"):
        next(threads)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, mongodb_source.__name__)
    monkeypatch.setitem(sys.modules, "langgraph.checkpoint.mongodb", None)
    message = refusal(f"mongodb://127.0.0.1:{free_port()}")
    assert "langgraph-checkpoint-mongodb" in message and 'pip install ".[langgraph-savers]"' in message
