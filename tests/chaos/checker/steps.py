"""Rules about steps: how often they run, when they are taken for lost, and what becomes of their results."""

import json
from collections.abc import Iterator

from tests.chaos.checker.evidence import Evidence
from tests.chaos.ledger import Execution
from tests.chaos.timeline import monotonic_of

_HANDED_OUT = 5.0  # seconds by which an attempt may be older than its function's start


def finished_once(evidence: Evidence) -> Iterator[str]:
    # An end that only the store had goes with it, and that attempt's span then comes again as cut off.
    succeeded = {s.span_id for s in evidence.spans} - {s.span_id for s in evidence.spans if s.error is not None}
    for ref, every in evidence.by_ref.items():
        runs = [run for run in every if run not in evidence.forgotten]
        if len({run.key for run in runs}) > 1:
            yield f"{ref} ran under several idempotency keys"
        if len({run.attempt for run in runs}) < len(runs):
            yield f"an attempt at {ref} ran twice"
        if any(run.span in succeeded and other.attempt > run.attempt for run in runs for other in runs):
            yield f"{ref} ran again after it had finished"
    # Every reply and result is unique, so one that was made again would show as a rewritten conversation.
    longest = max(evidence.remembered_requests, key=len, default=[])
    if any(request != longest[: len(request)] for request in evidence.remembered_requests):
        yield "the model was sent two versions of the conversation"


def _repeated_effects(evidence: Evidence, once: bool = False) -> Iterator[str]:
    for ref, runs in evidence.by_ref.items():
        if (runs[0].once if once else runs[0].effect) and len(runs) > 1 + evidence.story.reruns.get(ref, 0):
            yield f"{ref} took effect {len(runs)} times, with {evidence.story.reruns.get(ref, 0)} reruns allowed"


def effects_once(evidence: Evidence) -> Iterator[str]:
    if not evidence.rewound:
        yield from _repeated_effects(evidence)


def restored_once(evidence: Evidence) -> Iterator[str]:
    if evidence.rewound:
        yield from _repeated_effects(evidence)


def calls_once(evidence: Evidence) -> Iterator[str]:
    return _repeated_effects(evidence, once=True)


def only_busy(evidence: Evidence) -> Iterator[str]:
    """A reset ends the run that an attempt belongs to, and an outage can take a worker's lock or its answer."""
    timeline = evidence.timeline
    lost = {
        s.span_id: monotonic_of(s.end / 1e9) for s in evidence.spans if s.attributes.get("error.type") == "worker_lost"
    }
    for run in (run for run in evidence.executions if run.span in lost):
        during = run.began - _HANDED_OUT, lost[run.span]
        excused = any(timeline.any(kind, *during) for kind in ("outage", "rewind"))
        if (
            lost[run.span] < timeline.lives[run.worker].ended
            and not excused
            and not timeline.any("reset", *during, evidence.story.id)
        ):
            yield f"{run.ref} attempt {run.attempt} was taken for lost, and {run.worker} was alive"


def _had_time(evidence: Evidence, run: Execution, returned: float) -> bool:
    """Whether its worker lived long enough to record its result, in a store that kept its commits."""
    timeline = evidence.timeline
    by = timeline.reported_by(returned)
    return timeline.lives[run.worker].ended > by and not timeline.any("rewind", run.began, by)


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
        elif not amounts and _had_time(evidence, run, run.returned):
            yield f"{run.token} paid {run.amount} and returned, and the record lacks that"
