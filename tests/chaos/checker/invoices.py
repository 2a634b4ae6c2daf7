"""Rules about `payables`. The bank forgives a repeated call, so they judge the steps' runs as well as its books."""

from collections.abc import Iterator
from typing import Any

from tests.chaos.checker.asks import SLACK
from tests.chaos.checker.evidence import Evidence
from tests.chaos.ledger import Execution
from tests.chaos.story import SETTLE_WITHIN

APPROVAL_ABOVE = 10_000


def _runs(evidence: Evidence, step: str, invoice: str) -> list[Execution]:
    return evidence.by_ref.get(f"{step}-{invoice}", [])


def _results(evidence: Evidence) -> dict[str, dict[str, Any]]:
    """A session that was cancelled has none."""
    return {payment["id"]: payment for payment in evidence.state.get("payments", ())}


def paid_or_released(evidence: Evidence) -> Iterator[str]:
    batch, end, results = evidence.story.batch, evidence.story.end, _results(evidence)
    if not (batch and end):
        return
    if end.status == "done" and list(results) != list(batch.amounts):
        yield f"its results are for {list(results)}, and its invoices are {list(batch.amounts)}"
    for invoice, amount in batch.amounts.items():
        books = [(hold.amount, hold.status) for hold in evidence.holds if hold.invoice == invoice]
        if books not in ([(amount, "paid")], [(amount, "released")]) and (books or end.status == "done"):
            yield f"{invoice} is for {amount}, and the bank's holds for it are {books}"
        paid, released = (len({run.key for run in _runs(evidence, step, invoice)}) for step in ("pay", "release_hold"))
        if max(paid, released) > 1:
            yield f"{invoice} was sent {paid} times and released {released} times, not counting retries"
        if result := results.get(invoice):
            if books != [(amount, result["status"])]:
                yield f"{invoice} ended as {result['status']}, and the bank has {books}"
            if released and result["receipt"] and result["receipt"]["settled"]:
                yield f"{invoice} was settled, and its release ran with no cancel"


def two_approvers(evidence: Evidence) -> Iterator[str]:
    if not (batch := evidence.story.batch):
        return
    for invoice in (invoice for invoice, amount in batch.amounts.items() if amount > APPROVAL_ABOVE):
        for run in _runs(evidence, "pay", invoice):
            votes = (vote for vote in batch.votes.get(invoice, ()) if vote.sent < run.began)
            people = {vote.by.strip().lower() for vote in votes if vote.approves and "finance" in vote.roles}
            if len(people) < 2:
                yield f"{invoice} was sent for {run.amount}, approved only by {sorted(people)}"


def events_kept(evidence: Evidence) -> Iterator[str]:
    """A wait opens after its step has returned, which bounds its deadline."""
    story = evidence.story
    if not (story.batch and story.end):
        return
    kept = [event.value for event in story.end.events]
    for invoice, result in _results(evidence).items():
        event, receipt = story.batch.events.get(invoice), result["receipt"]
        if receipt and (not event or receipt != event.value):
            yield f"{invoice} has the receipt {receipt}, and the bank sent {event}"
        if event and (copies := kept.count(event.value) + bool(receipt)) > 1:
            yield f"the event for {invoice} counted {copies} times"
        returns = [run.returned for run in _runs(evidence, "pay", invoice) if run.returned]
        in_time = event and returns and event.accepted < min(returns) + SETTLE_WITHIN - SLACK
        if in_time and not receipt and not evidence.moved:
            yield f"the event for {invoice} was in time, and lost to the deadline"


def coverage(cases: list[Evidence]) -> dict[str, int]:
    batches = [(evidence, evidence.story.batch) for evidence in cases if evidence.story.batch]
    holds = [hold for evidence in cases for hold in evidence.holds]
    return {
        "payables sessions": len(batches),
        "payables sessions cancelled": sum(bool(e.story.end and e.story.end.status == "cancelled") for e, _ in batches),
        "invoices paid": sum(hold.status == "paid" for hold in holds),
        "invoices paid above the limit": sum(h.status == "paid" and h.amount > APPROVAL_ABOVE for h in holds),
        "invoices released": sum(hold.status == "released" for hold in holds),
        "approvals and rejections of invoices": sum(len(votes) for _, b in batches for votes in b.votes.values()),
        "bank events": sum(len(batch.events) for _, batch in batches),
        "bank events that came early": sum(
            any(run.returned and event.accepted < run.returned for run in _runs(evidence, "pay", invoice))
            for evidence, batch in batches
            for invoice, event in batch.events.items()
        ),
    }
