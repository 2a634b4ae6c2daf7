"""What is particular to Redis."""

from contextlib import closing

import pytest
from hypothesis import given, settings, strategies as st

from tests.redis_server import DURABLE, PASSWORD, Redis
from tests.support import until
from tests.web import stores
from threadline.edges.store import open_store, removal
from threadline.edges.store.memories import Write
from threadline.edges.store.redis.encoding import decoded, encoded
from threadline.errors import NewerFormat, StoreError, StoreUnavailable

pytestmark = [pytest.mark.store("redis"), pytest.mark.other_store]

PAIRS = st.tuples(st.text("\0a~\x7fé😀", max_size=3), st.floats(allow_nan=False))


@settings(derandomize=True, database=None)
@given(PAIRS, PAIRS)
def test_joined_values_sort_as_they_do_and_come_back(first, second):
    one, other = ("".join(map(encoded, pair)).encode() for pair in (first, second))
    assert (one < other, one == other) == (first < second, first == second)
    assert tuple(decoded(encoded(value).encode(), type(value)) for value in first) == first


@pytest.mark.parametrize(
    ("setup", "kind", "named"),
    [
        ("appendonly no", StoreError, "`appendonly no`"),
        (f"{DURABLE}\nmaxmemory 1gb\nmaxmemory-policy allkeys-lru", StoreError, "`maxmemory-policy allkeys-lru`"),
        (f"{DURABLE}\nmaxmemory 1", StoreUnavailable, "maxmemory"),
    ],
)
def test_a_server_that_would_lose_data_is_refused_by_the_settings_name(setup, kind, named):
    with Redis(setup) as server, closing(open_store(server.url())) as store:
        with pytest.raises(kind, match=named) as raised:
            store.reserve("s", "p", "q")
        assert raised.type is kind
        with server.admin() as client:
            assert client.keys() == []


async def test_a_process_that_only_reads_notices_when_the_server_changes():
    with Redis() as server, closing(open_store(server.url())) as store, server.admin() as client:
        store.head("s")
        client.config_set("appendonly", "no")

        def is_refused():
            try:
                return store.head("s")
            except StoreError as error:
                return "`appendonly no`" in str(error)

        await until(is_refused)


def test_a_full_server_takes_no_more_but_lets_sessions_and_memories_go():
    with Redis() as server, closing(open_store(server.url())) as store, server.admin() as client:
        stores.waiting(store, "ticket")
        for name, ttl in (("expired", 0), ("erased", None)):
            store.memory.write(Write("put", (name,), "k", 1, ttl=ttl))
        client.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            store.reserve("another", "p", "q")
        store.memory.erase(("erased",))
        assert store.memory.expire(dry_run=False) == 1 and removal.remove(store, "ticket", memories=True)
        assert store.catalog.is_empty() and store.memory.count(()) == 0


def test_one_that_is_loading_is_only_unavailable():
    with Redis() as server, closing(open_store(server.url())) as store:
        with server.admin() as client:
            client.mset(dict.fromkeys(map(str, range(60_000)), "x"))
            client.bgrewriteaof()
            assert server.child.wait_until(lambda: "AOF rewrite finished" in server.child.output, 60)
        server.stop()
        server.start("key-load-delay 1000\nloading-process-events-interval-bytes 1024", until="Server initialized")
        with pytest.raises(StoreUnavailable, match="loading"):
            store.head("s")


def test_one_that_may_lose_its_last_writes_gets_one_warning(caplog):
    with Redis("appendonly yes") as server:
        for _ in range(2):
            with closing(open_store(server.url())) as store:
                store.head("s")
    assert caplog.text.count("`appendfsync everysec`") == 1


def test_a_user_needs_only_threadlines_keys_and_channels_and_no_config():
    rights = "~threadline:* &threadline:* +@all -@dangerous +info"
    with (
        Redis(f"{DURABLE}\nuser app on >{PASSWORD} {rights}") as server,
        closing(open_store(server.url("app"))) as store,
    ):
        stores.waiting(store, "ticket")
        lock = store.db.lock("abc")
        assert len(store.catalog.asks()) == 1 and store.db.locked(["abc"]) == {"abc"}
        server.stop()
        server.start()
        assert not lock.is_held() and len(store.catalog.asks()) == 1


def test_a_deleted_session_leaves_no_key_and_no_member_of_an_index(offline, redis, store_url):
    stores.waiting(offline.store, "ticket", labels={"tenant": "acme"})
    removal.remove(offline.store, "ticket")
    with redis.admin(store_url.rpartition("/")[2]) as client:
        assert [key for key in client.scan_iter() if b"secrets" not in key] == [b"threadline:layout"]
        client.incr("threadline:layout")
    with closing(open_store(store_url)) as older, pytest.raises(NewerFormat, match="upgrade threadline"):
        older.head("s")
