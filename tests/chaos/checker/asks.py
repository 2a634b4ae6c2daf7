"""Rules about asks: what runs without approval, which decision settles which ask, and deadlines."""

from collections.abc import Iterator
from datetime import datetime

from tests.chaos.app import DEADLINE, NOBODY
from tests.chaos.checker.evidence import Evidence

SLACK = 0.25  # seconds by which a worker's reading of the server's clock may be out


def approved(evidence: Evidence) -> Iterator[str]:
    for run in evidence.executions:
        if run.effect and run.amount and run.amount not in evidence.story.approved.get(run.ref, ()):
            yield f"{run.ref} paid {run.amount}, which nobody approved"


def own_rule(evidence: Evidence) -> Iterator[str]:
    stories = filter(None, (evidence.story, evidence.story.source))
    allowed = {(ref, amount) for story in stories for ref, amounts in story.approved.items() for amount in amounts}
    for run in evidence.executions:
        if run.guarded and (run.ref, run.amount) not in allowed:
            yield f"{run.ref} ran unapproved on release {run.release}, whose rule asks for approval"


def own_ask(evidence: Evidence) -> Iterator[str]:
    meant = {decision.by: ask for ask, decision in evidence.story.decisions.items()}
    for wait in evidence.waits:
        ask, by = wait["threadline.ask.id"], wait.get("threadline.by", "")
        if by.startswith("person") and meant.get(by) != (ask, datetime.fromisoformat(wait["threadline.ask.at"])):
            yield f"ask {ask} was settled by the decision of {by}, which was for another"


def deadlines(evidence: Evidence) -> Iterator[str]:
    """The ask opened after `make` returned and before a person saw it, which bounds its deadline on both sides."""
    if (taken_by := evidence.state.get("taken_by")) is None:
        return
    decisions = {decision.by: decision for decision in evidence.story.decisions.values()}
    earliest = min(run.returned for run in evidence.by_ref["make"] if run.returned) + DEADLINE - SLACK
    if taken_by in decisions:
        if (late := decisions[taken_by].sent - decisions[taken_by].seen - DEADLINE) > SLACK:
            yield f"a decision counted that was sent at least {late:.1f} s after the deadline"
    elif taken_by != NOBODY:
        yield f"it was taken by {taken_by!r}, which is nobody's answer"
    elif (early := earliest - min(run.began for run in evidence.by_ref["close"])) > 0:
        yield f"the deadline fired at least {early:.1f} s early"
    elif any(decision.accepted < earliest for decision in decisions.values()) and not evidence.moved:
        yield "a decision that was in time lost to the deadline"
