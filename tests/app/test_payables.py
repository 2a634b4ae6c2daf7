"""The payables graph and its bank, with no server."""

import pytest

from activities import bank
from tests.processes.rig import Run
from workflows.payables import payables

FINANCE = {"roles": ["finance"]}


@pytest.fixture(autouse=True)
def empty_bank(tmp_path, monkeypatch):
    monkeypatch.setenv("THREADLINE_HOME", str(tmp_path))


def listed(**amounts):
    return {"invoices": [{"id": id, "amount": amount} for id, amount in amounts.items()]}


def at_bank():
    return {hold.invoice: hold.status for hold in bank.holds()}


def event(invoice):
    return next(f"bank.settled:{hold.id}" for hold in bank.holds() if hold.invoice == invoice)


def outcomes(run):
    assert run.view.status == "done"
    payments = run.view.state["payments"]
    assert {payment["id"]: payment["status"] for payment in payments} == at_bank()
    return [(payment["status"], payment["problem"]) for payment in payments]


def test_only_an_invoice_above_the_limit_needs_two_people_from_finance():
    run = Run(payables).start(listed(A="10000", B="10000.01"))
    assert run.decide("approve", "dana", **FINANCE) is None
    assert "already" in run.decide("approve", "dana", **FINANCE)
    assert "role finance" in run.decide("approve", "erik")
    assert at_bank() == {"A": "sent", "B": "held"}
    run.decide("approve", "erik", **FINANCE)
    for invoice in "BA":
        run.notify(event(invoice), {"settled": True})
    assert outcomes(run) == [("paid", ""), ("paid", "")]


def test_a_rejection_a_refusal_and_silence_each_release_their_own_hold():
    run = Run(payables).start(listed(A=20_000, B=5, C=5, D=5))
    run.decide("approve", "dana", **FINANCE)
    run.decide("reject", "erik")
    run.notify(event("B"), {"settled": False, "reason": "No such account."})
    run.notify(event("D"), {"settled": True})
    assert at_bank() == {"A": "released", "B": "released", "C": "sent", "D": "paid"}
    run.later(days=3, seconds=1)
    assert outcomes(run) == [
        ("released", ""),
        ("released", "No such account."),
        ("released", "The bank didn't answer in time."),
        ("paid", ""),
    ]


def test_a_payment_that_keeps_failing_is_released(monkeypatch):
    def down(hold):
        raise ConnectionError("the bank is down")

    monkeypatch.setattr(bank, "send", down)
    [(status, problem)] = outcomes(Run(payables).start(listed(A=5)))
    assert status == "released"
    assert "the bank is down" in problem


def test_a_cancel_releases_every_hold_but_those_that_are_paid():
    run = Run(payables).start(listed(A=5, B=5, C=5, D=20_000))
    run.notify(event("A"), {"settled": True})
    bank.settle(event("B").partition(":")[2])  # and its event is still on its way
    run.send("cancel")
    assert run.view.status == "cancelled"
    assert at_bank() == {"A": "paid", "B": "paid", "C": "released", "D": "released"}


def test_a_payment_whose_event_was_lost_ends_as_paid():
    run = Run(payables).start(listed(A=5))
    bank.settle(bank.holds()[0].id)
    run.later(days=4)
    assert outcomes(run) == [("paid", "The bank didn't answer in time.")]


def test_a_retry_after_a_kill_finds_its_hold():
    run = Run(payables, auto=False).start(listed(A=5))
    run.result_of(run.attempt("place_hold"))
    run.kill("place_hold")
    run.finish()
    assert [hold.status for hold in bank.holds()] == ["sent"]


@pytest.mark.parametrize(
    ("input", "said"),
    [
        (listed(A=-5), "greater than 0"),
        (listed(A="0.001"), "decimal places"),
        ({"invoices": listed(A=5)["invoices"] * 2}, "same id"),
    ],
)
def test_wrong_invoices_are_refused_before_any_hold(input, said):
    assert said in Run(payables).send("start", input=input)
    assert bank.holds() == []
