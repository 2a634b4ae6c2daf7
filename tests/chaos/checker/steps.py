"""Rules about steps: how often they run, when they are taken for lost, and what becomes of their results."""

import json
from collections.abc import Iterator

from tests.chaos.checker.evidence import Evidence
from tests.chaos.ledger import Execution


def finished_once(evidence: Evidence) -> Iterator[str]:
    # An end that only the store had goes with it, and that attempt's span then comes again as cut off.
    succeeded = {s.span_id for s in evidence.spans} - {s.span_id for s in evidence.spans if s.error is not None}
    for ref, runs in evidence.by_ref.items():
        if len({run.key for run in runs}) > 1:
            yield f"{ref} ran under several idempotency keys"
        if len({run.attempt for run in runs}) < len(runs):
            yield f"an attempt at {ref} ran twice"
        if any(run.span in succeeded and other.attempt > run.attempt for run in runs for other in runs):
            yield f"{ref} ran again after it had finished"
    # Every reply and result is unique, so one that was made again would show as a rewritten conversation.
    longest = max(evidence.requests, key=len, default=[])
    if any(request != longest[: len(request)] for request in evidence.requests):
        yield "the model was sent two versions of the conversation"


def _repeated_effects(evidence: Evidence) -> Iterator[str]:
    for ref, runs in evidence.by_ref.items():
        if runs[0].effect and len(runs) > 1 + evidence.story.reruns.get(ref, 0):
            yield f"{ref} took effect {len(runs)} times, with {evidence.story.reruns.get(ref, 0)} reruns allowed"


def effects_once(evidence: Evidence) -> Iterator[str]:
    if not evidence.rewound:
        yield from _repeated_effects(evidence)


def restored_once(evidence: Evidence) -> Iterator[str]:
    if evidence.rewound:
        yield from _repeated_effects(evidence)


def _outlived(evidence: Evidence, run: Execution) -> float | None:
    """By when its end must have been recorded, if its worker lived until then and the store kept all its commits."""
    timeline = evidence.timeline
    by = timeline.reported_by(run.returned or run.began)
    return by if timeline.lives[run.worker].ended > by and not timeline.any("rewind", run.began, by) else None


def must_not_be_lost(evidence: Evidence, run: Execution) -> bool:
    """A reset ends the run that an attempt belongs to, and an outage can take a worker's lock or its answer."""
    timeline, by = evidence.timeline, _outlived(evidence, run)
    since = run.began - 5  # an attempt is handed out a while before it begins
    return bool(
        by and not timeline.any("outage", since, by) and not timeline.any("reset", since, by, evidence.story.id)
    )


def only_busy(evidence: Evidence) -> Iterator[str]:
    lost = {span.span_id for span in evidence.spans if span.attributes.get("error.type") == "worker_lost"}
    for run in evidence.executions:
        if run.span in lost and must_not_be_lost(evidence, run):
            yield f"{run.ref} attempt {run.attempt} was taken for lost, and {run.worker} was alive"


def results_kept(evidence: Evidence) -> Iterator[str]:
    """The span is the attempt's own, or that of a late result."""
    for run in evidence.executions:
        if not (run.effect and run.amount and run.returned):
            continue
        amounts = {
            json.loads(span.attributes["gen_ai.tool.call.arguments"])["amount"]
            for span in evidence.spans
            if span.attributes.get("gen_ai.tool.call.result") == run.token
            and (span.span_id == run.span or span.name.startswith("late result"))
        }
        if amounts - {run.amount}:
            yield f"{run.token} paid {run.amount}, and the record says {amounts}"
        elif not amounts and _outlived(evidence, run):
            yield f"{run.token} paid {run.amount} and returned, and the record lacks that"
