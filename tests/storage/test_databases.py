"""What each database has to do: migrate once, refuse what it can't use, come back, and be moved."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.postgres import PASSWORD
from tests.storage.helpers import change, jobs, rows
from tests.support import cli, cli_json
from threadline import Client
from threadline.edges.devserver.processes import free_port
from threadline.edges.store import open_store
from threadline.edges.store.sql import schema
from threadline.errors import SettingError, StoreError, StoreUnavailable
from threadline.testing import worker


@pytest.mark.sql_stores
def test_workers_that_start_at_once_migrate_once(store_url):
    together = threading.Barrier(8)

    def start(_):
        with closing(open_store(store_url)) as store:
            together.wait()
            return store.db.query("SELECT COUNT(*) FROM threadline_migrations")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(start, range(8))) == [[(sum(map(len, schema.MIGRATIONS.values())),)]] * 8


@pytest.mark.sql_stores
def test_a_failed_transaction_leaves_nothing(offline):
    with pytest.raises(KeyError), offline.store.db.transaction() as transaction:
        transaction.execute("INSERT INTO marks VALUES ('a', '100%')")
        raise KeyError
    assert rows(offline.store) == []


def test_postgresql_errors_name_the_cause_and_never_the_password(postgres):
    good = postgres.url()
    for url, kind, cause in [
        (good.replace(PASSWORD, "wrong-sesame"), StoreError, "password authentication failed"),
        (postgres.url("absent"), StoreError, "does not exist"),
        (good.replace(str(postgres.port), str(free_port())), StoreUnavailable, "not available"),
        (good.replace(PASSWORD, "open@sesame"), SettingError, "percent-encoded"),
        (good.replace(PASSWORD, "open/sesame"), SettingError, "percent-encoded"),
        (good.replace(PASSWORD, "open%sesame"), SettingError, "percent-encoded"),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            open_store(url).head("any")
        assert raised.type is kind and "sesame" not in str(raised.value)


@pytest.mark.store("postgresql")
async def test_a_worker_starts_while_postgresql_is_down_and_every_process_reconnects(client, postgres, sid):
    await client.session(sid, jobs).start({"text": "sent before"}, wait=False)
    postgres.stop()
    postgres.start()
    assert client.store.head(sid).seq == 0  # on the first try, though its connections are dead

    postgres.stop()
    try:
        with pytest.raises(StoreUnavailable):
            client.store.head(sid)
        running = worker(jobs)
        await running.__aenter__()
    finally:
        postgres.start()
    try:
        assert (await client.session(sid).wait()).state["lines"] == ["0 sent before"]
    finally:
        await running.__aexit__(None, None, None)


@pytest.mark.store("sqlite")
async def test_a_store_moves_to_postgresql_in_the_middle_of_a_pause(env, postgres, sid, monkeypatch):
    async with worker(jobs) as old:
        before = await old.session(sid, jobs).start({"text": "x" * 200_000, "save": ["moved"], "ask": True})
        await old.session(sid).fork(f"{sid}-fork")
    with postgres.database() as url, closing(Client(store=url)) as new:
        change(old.store, "UPDATE programs SET seen_at = seen_at + 1000")
        assert "Stop every worker" in (await cli("move", url)).stderr
        change(old.store, "UPDATE programs SET seen_at = 0")

        moved = await cli_json("move", url)
        assert moved["rows"]["sessions"] == 2 and PASSWORD not in moved["to"]
        assert set(rows(new.store)) == set(rows(old.store))
        assert "holds sessions" in (await cli("move", url)).stderr

        monkeypatch.setenv("THREADLINE_STORE", url)
        async with worker(jobs):
            after = await new.session(sid).answer(value="yes")
        assert (after.status, after.state) == ("done", before.state)
        assert (await new.memory.put(("moved",), "fact", "next")).version == 2
