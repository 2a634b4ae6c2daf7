"""A finding as a span in its session's trace."""

from collections.abc import Mapping

from threadline.diagnosis.findings import Finding
from threadline.journal import ids
from threadline.journal.values import dumps
from threadline.logic.spans import Span, TraceOptions, root_span_id
from threadline.logic.spans.builder import label
from threadline.logic.spans.content import clip
from threadline.logic.spans.span import label_attributes


def finding_span(finding: Finding, trace_id: str, labels: Mapping[str, str], options: TraceOptions) -> Span:
    """The summary and the evidence quote arguments and results, so they need the opt-in."""
    attributes = {
        "session.id": finding.session,
        "gen_ai.conversation.id": finding.session,
        "threadline.role": "pattern",
        "threadline.program": finding.program,
        "threadline.version": finding.version,
        "threadline.pattern.kind": label(finding.kind),
        "threadline.pattern.checkpoint": finding.checkpoint,
        "threadline.pattern.step": label(finding.step or ""),
        "threadline.pattern.summary": clip(options.shown(finding.summary) or ""),
        "threadline.pattern.evidence": clip(options.shown(dumps(finding.evidence)) or ""),
        **label_attributes(labels),
    }
    return Span(
        trace_id=trace_id,
        span_id=ids.span_id(trace_id, "pattern", finding.id),
        parent_id=root_span_id(trace_id),
        name=f"pattern {label(finding.kind)}",
        start=finding.at,
        end=finding.at,
        attributes={name: value for name, value in attributes.items() if value},
        checkpoint=int(finding.checkpoint),
    )
