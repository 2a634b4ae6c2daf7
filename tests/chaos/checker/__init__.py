"""The promises, checked against the tools' ledger, the model's and the collector's records, and what people did.

It reads no journal. From threadline it takes only what a user is shown: each session's view, stream and memories.
"""

from collections import Counter
from dataclasses import dataclass

from tests.chaos.checker import asks, invoices, record, releases, steps
from tests.chaos.checker.evidence import Evidence
from tests.chaos.hosted import FRAMEWORKS
from threadline.testing.collector import ReceivedSpan

RULES = {
    "finished-once": steps.finished_once,
    "effects-once": steps.effects_once,
    "restored-once": steps.restored_once,
    "calls-once": steps.calls_once,
    "only-busy": steps.only_busy,
    "results-kept": steps.results_kept,
    "approved": asks.approved,
    "own-rule": asks.own_rule,
    "own-ask": asks.own_ask,
    "deadlines": asks.deadlines,
    "paid-or-released": invoices.paid_or_released,
    "two-approvers": invoices.two_approvers,
    "events-kept": invoices.events_kept,
    "fields-kept": releases.fields_kept,
    "handed-back": releases.handed_back,
    "messages": record.messages,
    "trace": record.trace,
    "state": record.state,
    "memory": record.memory,
    "stream": record.stream,
}


@dataclass(frozen=True)
class Violation:
    rule: str
    session: str
    detail: str


def check(cases: list[Evidence]) -> list[Violation]:
    found = [Violation(name, e.story.name, detail) for e in cases for name, rule in RULES.items() for detail in rule(e)]
    uses = {(run.key, run.story, run.ref) for evidence in cases for run in evidence.executions}
    owners = Counter(key for key, *_ in uses)
    return found + [Violation("finished-once", "", f"key {key} is shared") for key, n in owners.items() if n > 1]


def _has_joined(span: ReceivedSpan) -> bool:
    own = f"{span.attributes.get('threadline.step')}.{span.attributes.get('threadline.attempt')}"
    return span.attributes.get("threadline.batch", own) != own


def coverage(cases: list[Evidence]) -> dict[str, int]:
    """How much the rules had to judge."""
    runs = [(evidence, run) for evidence in cases for run in evidence.executions]
    spans = {span.span_id: span for evidence in cases for span in evidence.spans}.values()
    waits = [wait for evidence in cases for wait in evidence.waits]
    return {
        "sessions": len(cases),
        **{f"sessions hosted on {name}": sum(e.story.program == name for e in cases) for name in FRAMEWORKS},
        "forks": sum(e.story.source is not None for e in cases),
        "sessions alive while the store went back": sum(e.rewound for e in cases),
        "sessions run by two releases": sum(len({run.release for run in e.executions}) > 1 for e in cases),
        "sessions failed by a rollback": sum(
            any("extra_" in f or "offer_" in f for f in e.story.failures) for e in cases
        ),
        "streams read": sum(e.story.streamed is not None and not e.rewound for e in cases),
        "memories": sum(len(e.story.memories) for e in cases),
        "tool and step runs": len(runs),
        "payments by hosted programs": sum(run.effect and e.story.is_hosted for e, run in runs),
        "runs that outlasted a freeze or a hog": sum(
            e.timeline.any("stall", run.began, run.returned, run.worker) for e, run in runs if run.returned
        ),
        "calls stopped by a newer worker's rule": sum(
            s.attributes.get("error.type") == "needs_approval" for s in spans
        ),
        "unknown outcomes": sum(wait["threadline.ask.kind"] == "unknown_outcome" for wait in waits),
        "late results": sum(span.name.startswith("late result") for span in spans),
        "deadlines that fired": sum("threadline.decision.expired" in wait for wait in waits),
        "calls through ctx.once": sum(run.once for _, run in runs),
        **invoices.coverage(cases),
        "attempts that joined a batch": sum(map(_has_joined, spans)),
        "idempotent runs that were lost with a batch's commits": sum(len(e.forgotten) for e in cases),
        "spans": len(spans),
    }
