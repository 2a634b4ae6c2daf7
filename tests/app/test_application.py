"""The example application, run as its user would: `python worker.py` and `python starter.py`."""

import os
import shlex
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest

from activities import bank, shop, stand_in
from tests.support import ROOT, cli_json, until
from threadline import connect
from threadline.edges.devserver.processes import Child, free_port
from threadline.testing import ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(stand_in.reply) as scripted:
        yield scripted


@pytest.fixture(scope="module", autouse=True)
def worker(server, model, tmp_path_factory):
    home = tmp_path_factory.mktemp("app")
    own = {"THREADLINE_HOME": str(home), "THREADLINE_TASK_QUEUE": uuid.uuid4().hex, "OPENAI_MODEL": "chosen"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (server.env | model.env | own).items():
            patch.setenv(name, value)
        process = Child([sys.executable, "worker.py"], home / "worker.log", cwd=ROOT)
        assert process.wait_until(lambda: "Worker ready" in process.output, 90), process.output
        yield
        process.stop()
        assert (process.exit_code, "Traceback" in process.output) == (0, False), process.output


@pytest.fixture(autouse=True)
def _no_refunds_yet():
    with shop.transaction() as db:
        db.execute("DELETE FROM ledger")


def python(*words, **env):
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True, timeout=120)


def starter(*words):
    done = python("starter.py", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refunds():
    return [(refund.order_id, refund.amount) for refund in shop.ledger()]


def test_support_hands_a_question_about_a_charge_to_billing_which_hands_back(sid, model):
    assert starter("send", sid, "What was I charged for A-1001?").startswith("Billing here. You were charged 120.00")
    assert "billing team" in model.requests[-1].instructions
    assert starter("send", sid, "Where is A-1003?").startswith("Order A-1003")
    assert "support team" in model.requests[-1].instructions


def test_a_small_refund_needs_nobody(sid, model):
    assert starter("send", sid, "Refund $50 of A-1001") == "Refunded 50.00 on order A-1001.\n"
    assert refunds() == [("A-1001", 50)]
    assert model.requests[-1].model == "chosen"


def test_a_large_refund_is_paid_only_once_approved(sid):
    assert "Waiting: Run issue_refund" in starter("send", sid, "Refund $50.01 of A-1001")
    assert refunds() == []
    assert "Refunded 50.01" in starter("approve", sid, "--by", "dana")
    again = python("starter.py", "approve", sid)
    assert (again.returncode, again.stderr) == (1, f'Session "{sid}" has no open ask. It is idle.\n')
    assert refunds() == [("A-1001", Decimal("50.01"))]


def test_a_rejected_refund_pays_nothing_and_the_model_learns_why(sid):
    starter("send", sid, "Refund A-1003")
    assert "It is still on its way" in starter("reject", sid, "It is still on its way")
    assert refunds() == []


def test_the_shops_refusal_reaches_the_model(sid):
    assert "only 18.50 left to refund" in starter("send", sid, "Refund $19 of A-1002")
    assert refunds() == []


def test_a_preference_follows_its_customer_to_the_next_ticket_and_nobody_else(sid):
    starter("send", f"{sid}-1", "I prefer email", "--customer", "ada")
    assert "I prefer email" in starter("send", f"{sid}-2", "Where is A-1003?", "--customer", "ada")
    assert starter("send", f"{sid}-3", "Where is A-1003?", "--customer", "bo").endswith("is shipped.\n")


async def test_the_joke_graph_writes_a_joke_and_explains_it(sid, model):
    joke, explanation = starter("joke", sid, "penguin").splitlines()
    assert "penguin" in joke
    assert joke in model.requests[-1].messages[0]["content"]
    assert await cli_json("state", sid) == {"topic": "penguin", "joke": joke, "explanation": explanation}


async def test_invoices_are_paid_by_the_commands_that_the_starter_prints(sid):
    async def follow(printed):
        commands = [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  threadline ")]
        for command in commands:
            await cli_json(*command)
        return sorted(command[0] for command in commands)

    assert await follow(starter("pay", sid, "INV-1=250", "INV-2=12000")) == ["approve", "approve", "notify"]
    assert await follow(starter("status", sid)) == ["notify"]
    assert starter("status", sid) == "INV-1: 250 paid.\nINV-2: 12000 paid.\n"
    assert sorted((hold.amount, hold.status) for hold in bank.holds()) == [(250, "paid"), (12000, "paid")]


async def test_the_plain_workflow_waits_for_its_agent_and_files_the_outcome(sid):
    command = [sys.executable, "starter.py", "complain", sid, "Refund A-1001"]
    client = await connect()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as waiting:
        try:
            await until(client.approvals)
            await client.session(f"{sid}-support").approve(wait=False)
            printed, _ = waiting.communicate(timeout=90)
        finally:
            waiting.kill()
            client.close()
    with shop.transaction() as db:
        [(outcome,)] = db.execute("SELECT outcome FROM complaints WHERE id = ?", [sid])
    assert outcome == printed.splitlines()[-1] == "Refunded 120.00 on order A-1001."


@pytest.mark.parametrize("words", [["worker.py"], ["starter.py", "send", "nobody-home", "Hello"]])
def test_with_no_server_both_scripts_say_how_to_start_one(words):
    done = python(*words, TEMPORAL_ADDRESS=f"127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert "threadline server" in done.stderr
    assert "Traceback" not in done.stderr
