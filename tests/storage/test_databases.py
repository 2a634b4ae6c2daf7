"""What each database has to do: migrate once, refuse what it can't use, and come back."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.conftest import OTHER_STORES, SERVERS
from tests.postgres import PASSWORD
from tests.storage.helpers import jobs, rows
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


@pytest.fixture
def running(request, store_url):
    """The server that the store is on."""
    return request.getfixturevalue(SERVERS[store_url.partition(":")[0]])


@pytest.mark.parametrize("store_url", SERVERS, indirect=True)
def test_errors_name_the_cause_and_never_the_password(store_url, running):
    for url, kind, cause in [
        (
            store_url.replace(PASSWORD, "wrong-sesame"),
            StoreError,
            "(?i)authentication failed|invalid username-password",
        ),
        (store_url.replace(str(running.port), str(free_port())), StoreUnavailable, "not available.*refused"),
        (store_url.replace(str(running.port), "port"), (SettingError, StoreError), "port|can't be read"),
        (store_url.replace(PASSWORD, "open/sesame"), SettingError, "percent-encoded"),
        (store_url.replace(PASSWORD, "123/sesame"), SettingError, "percent-encoded"),
    ]:
        with pytest.raises(kind, match=cause) as raised, closing(open_store(url)) as store:
            store.head("any")
        assert isinstance(raised.value, StoreUnavailable) == (kind is StoreUnavailable)
        assert "sesame" not in str(raised.value)


def test_postgresql_refuses_an_absent_database_and_a_password_that_is_not_encoded(postgres):
    for url, kind, cause in [
        (postgres.url("absent"), StoreError, "does not exist"),
        (postgres.url().replace(PASSWORD, "open@sesame"), SettingError, "percent-encoded"),
        (postgres.url().replace(PASSWORD, "open%sesame"), SettingError, "percent-encoded"),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            open_store(url).head("any")
        assert raised.type is kind and "sesame" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("mongodb://127.0.0.1:1", "name of a database"),
        ("mongodb://127.0.0.1:1/a.b", "name of a database"),
        ("mongodb://127.0.0.1:1/db?tls=ture", "option.*tls"),
        ("mongodb://127.0.0.1:1/db?tlsCAFile=absent.pem", "option.*tlscafile"),
        ("mongodb:db", "name of a database"),
        ("redis://127.0.0.1:1/threadline", "number of a database"),
        ("redis://127.0.0.1:1/0?colour=red", "options"),
        ("redis:db", "can't be read"),
        ("mysql://127.0.0.1:1/db", "mongodb: or redis:"),
    ],
)
def test_a_wrong_url_is_refused_before_any_connection(url, problem):
    with pytest.raises(SettingError, match=problem):
        open_store(url)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"),
    [("postgresql", "psycopg", "postgres"), ("mongodb", "pymongo", "mongodb"), ("rediss", "redis", "redis")],
)
def test_a_missing_driver_is_named_with_its_extra(scheme, driver, extra):
    code = f"import sys; sys.modules[{driver!r}] = None; from threadline.cli import main; main()"
    env = os.environ | {"THREADLINE_STORE": f"{scheme}://127.0.0.1:1/0"}
    done = subprocess.run([sys.executable, "-c", code, "list"], env=env, capture_output=True, text=True)
    assert done.returncode and f'store needs threadline\'s "{extra}" extra' in done.stderr
    assert "Traceback" not in done.stderr


def test_a_package_adds_a_kind_of_store_by_an_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "ours-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ours\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[threadline.stores]\nours = our_store:opened\n")
    (tmp_path / "our_store.py").write_text(
        "from threadline.edges.store.sql.sqlite import Sqlite\n"
        "def opened(url, check): return Sqlite.from_url(url.removeprefix('ours:'), check)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with closing(open_store(f"ours:{tmp_path / 'ours.db'}")) as store:
        assert store.reserve("s", "p", "q") and (tmp_path / "ours.db").exists()


@pytest.mark.parametrize("store_url", ["postgresql", *OTHER_STORES], indirect=True)
async def test_a_worker_starts_while_the_server_is_down_and_every_process_reconnects(client, running, sid):
    await client.session(sid, jobs).start({"text": "sent before"}, wait=False)
    running.stop()
    running.start()
    assert client.store.head(sid).seq == 0  # on the first try, though its connections are dead

    running.stop()
    try:
        with pytest.raises(StoreUnavailable):
            client.store.head(sid)
        started = worker(jobs)
        await started.__aenter__()
    finally:
        running.start()
    try:
        assert (await client.session(sid).wait()).state["lines"] == ["0 sent before"]
    finally:
        await started.__aexit__(None, None, None)
