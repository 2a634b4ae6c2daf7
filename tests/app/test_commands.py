"""`server`, `worker`, `dev` and `init`, as processes."""

import json
import os
import re
import signal
import socket
import sys
import urllib.request
from contextlib import ExitStack

import pytest

from tests.support import ROOT, cli, cli_json, until
from threadline import connect
from threadline.edges.devserver.processes import Child, free_port, is_listening
from workflows.complaint import Complaint

REFUND = ("send", "ticket-1", "Please refund order A-1001", "--program", "support")


@pytest.fixture
def port(tmp_path, monkeypatch):
    """A newcomer's machine: no server at the address, no data and no key."""
    port = free_port()
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"localhost:{port}")
    monkeypatch.setenv("THREADLINE_HOME", str(tmp_path / "home"))
    return port


@pytest.fixture
def launch(tmp_path_factory):
    with ExitStack() as stack:

        def start(*words, until="ready", cwd=ROOT):
            log = tmp_path_factory.mktemp("log") / "output"
            child = Child([sys.executable, "-m", "threadline", *words], log, cwd=cwd)
            stack.callback(child.kill)
            assert child.wait_until(lambda: until in child.output, 120), child.output
            return child

        yield start


async def ends_cleanly(child, number):
    os.kill(child.pid, number)
    await until(lambda: not child.running)
    assert (child.exit_code, "Traceback" in child.output) == (0, False), child.output


def refusal(done):
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False), done.stderr
    return done.stderr


async def test_a_newcomer_with_no_key_runs_a_refund_across_a_restart_of_dev(port, launch, tmp_path):
    made = await cli_json("init", "shop", cwd=tmp_path)
    assert {"worker.py", "starter.py", "workflows/support.py", "activities/shop.py"} <= set(made["files"])
    support = tmp_path / "shop/workflows/support.py"
    support.write_text(support.read_text().replace('"support"', '"mine"'))

    dev = launch("dev", cwd=tmp_path / "shop")
    assert "scripted stand-in" in dev.output
    pages = re.findall(r"http://\S+", dev.output)
    assert [urllib.request.urlopen(url).status for url in pages] == [200, 200]
    assert (await cli_json(*REFUND[:-1], "mine"))["status"] == "waiting"
    await ends_cleanly(dev, signal.SIGINT)
    assert not is_listening("127.0.0.1", port)

    launch("dev", cwd=tmp_path / "shop")
    assert (await cli_json("approve", "ticket-1"))["reply"] == "Refunded 120.00 on order A-1001."


async def test_a_worker_waits_for_the_server_whose_history_survives_a_kill(port, launch):
    worker = launch("worker", "workflows", until="keeps trying")
    assert "threadline server" in worker.output
    server = launch("server", "--json", until="}")
    assert json.loads(server.output)["address"] == f"localhost:{port}"
    await until(lambda: "Worker ready" in worker.output)
    client = await connect()
    complaint = await client.temporal.start_workflow(Complaint.run, "Refund A-1001", id="c", task_queue="threadline")
    await until(client.approvals)

    server.kill()
    if sys.platform != "linux":
        pytest.skip("only Linux ends the server along with its killed parent")
    await until(lambda: not is_listening("127.0.0.1", port))
    server = launch("server")
    await cli_json("approve", "c-support")
    assert await complaint.result() == "Refunded 120.00 on order A-1001."
    client.close()
    await ends_cleanly(worker, signal.SIGTERM)
    await ends_cleanly(server, signal.SIGTERM)


async def test_dev_uses_a_server_that_already_listens_and_leaves_it_running(env, server, launch):
    dev = launch("dev", "worker.py", "--json", until="}")
    started = json.loads(dev.output)
    assert (started["programs"], "database" in started) == (["support", "jokes", "payables"], False)
    await ends_cleanly(dev, signal.SIGTERM)
    assert server.running


async def test_server_refuses_a_port_that_is_taken(port):
    with socket.create_server(("127.0.0.1", port)):
        assert "the port is taken" in refusal(await cli("server"))


async def test_server_names_a_database_that_it_cannot_read_and_leaves_it(port, tmp_path):
    (tmp_path / "home").mkdir()
    (database := tmp_path / "home/temporal.db").write_text("not a database" * 100)
    assert str(database) in refusal(await cli("server"))
    assert database.read_text() == "not a database" * 100


async def test_server_listens_only_on_this_machine(port, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"0.0.0.0:{port}")
    assert "only on this machine" in refusal(await cli("server"))


@pytest.mark.parametrize(("words", "says"), [(["dev"], "threadline init"), (["worker", "absent.py"], "absent.py")])
async def test_a_bad_app_starts_nothing(port, tmp_path, words, says):
    assert says in refusal(await cli(*words, cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []


async def test_a_worker_refuses_a_store_that_it_cannot_read(env, tmp_path, monkeypatch):
    (store := tmp_path / "store.db").write_text("not a database" * 100)
    monkeypatch.setenv("THREADLINE_STORE", f"sqlite:///{store}")
    assert str(store) in refusal(await cli("worker", ROOT / "worker.py"))


async def test_init_never_overwrites(tmp_path):
    (tmp_path / "starter.py").write_text("mine")
    assert "starter.py" in refusal(await cli("init", tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("starter.py", "mine")]
