"""One real Temporal server for the run. Each test has its own task queue, store and scripted model."""

import gc
import os
import textwrap
import uuid
from contextlib import ExitStack

import pytest

from tests.mongodb import MongoDB
from tests.postgres import Postgres
from tests.redis_server import Redis
from tests.support import ROOT
from threadline import connect
from threadline.cli import collect_less
from threadline.edges.models import Models
from threadline.testing import ScriptedModel, Server, WorkerProcess

SERVERS = {"postgresql": "postgres", "mongodb": "mongodb", "redis": "redis"}  # each kind of store's fixture
OTHER_STORES = [pytest.param(kind, marks=pytest.mark.other_store) for kind in ("mongodb", "redis")]


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            theirs = name.startswith(("TEMPORAL_", "THREADLINE_", "OPENAI_", "OTEL_"))
            if theirs and name != "THREADLINE_TEMPORAL_CLI" and not name.startswith("THREADLINE_TEST_"):
                patch.delenv(name)
        patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
        patch.setenv("THREADLINE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every test and every library again


def pytest_configure(config):
    collect_less()
    config.addinivalue_line("markers", "fleet: a slow test of several workers side by side, for `make test-fleet`")
    config.addinivalue_line("markers", "all_stores: run the test on each kind of store")
    config.addinivalue_line("markers", "sql_stores: run the test on SQLite and on PostgreSQL")
    config.addinivalue_line("markers", "other_store: a test on MongoDB or Redis, for `make test-stores`")
    config.addinivalue_line("markers", "store(kind): run the test on this store, whatever THREADLINE_TEST_STORE says")


def pytest_generate_tests(metafunc):
    marked, kinds = metafunc.definition.get_closest_marker, ["sqlite", "postgresql"]
    if "store_url" in metafunc.fixturenames and (marked("sql_stores") or marked("all_stores")):
        metafunc.parametrize("store_url", kinds if marked("sql_stores") else [*kinds, *OTHER_STORES], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def mongodb():
    with MongoDB() as running:
        yield running


@pytest.fixture(scope="session")
def redis():
    with Redis() as running:
        yield running


@pytest.fixture
def store_url(request, tmp_path):
    """An empty store. It is SQLite unless a marker or THREADLINE_TEST_STORE says otherwise."""
    marker = request.node.get_closest_marker("store")
    kind = marker.args[0] if marker else getattr(request, "param", os.environ.get("THREADLINE_TEST_STORE") or "sqlite")
    assert kind in ("sqlite", *SERVERS), "THREADLINE_TEST_STORE is sqlite, postgresql, mongodb or redis"
    if kind == "sqlite":
        yield f"sqlite:///{tmp_path / 'home' / 'threadline.db'}"
    else:
        with request.getfixturevalue(SERVERS[kind]).database() as url:
            yield url


@pytest.fixture
def env(server, model, store_url, tmp_path, monkeypatch):
    """Point this process and its children at the server, the model, and a store and task queue of their own."""
    settings = {
        **server.env,
        **model.env,
        "THREADLINE_HOME": str(tmp_path / "home"),
        "THREADLINE_TASK_QUEUE": f"queue-{uuid.uuid4().hex[:8]}",
    }
    if not store_url.startswith("sqlite:"):
        settings["THREADLINE_STORE"] = store_url
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return settings


@pytest.fixture
def sid():
    """A session id that no other test has used on the server."""
    return f"s-{uuid.uuid4().hex[:10]}"


@pytest.fixture
async def client(env):
    connected = await connect()
    yield connected
    connected.close()


@pytest.fixture
def deploy(env, tmp_path):
    """`deploy(source)` starts a worker process for that code, or for a file. All are killed at the end."""
    with ExitStack() as stack:

        def start(app, env=None, cwd=None):
            if isinstance(app, str):
                path = tmp_path / f"app_{uuid.uuid4().hex[:8]}.py"
                path.write_text(textwrap.dedent(app))
                app = path
            process = WorkerProcess(app, env={"PYTHONPATH": str(ROOT), **(env or {})}, cwd=cwd)
            stack.callback(lambda: print(process.log))
            stack.callback(process.kill)
            return process.start()

        yield start


@pytest.fixture
async def models():
    made = Models()
    yield made
    await made.aclose()
