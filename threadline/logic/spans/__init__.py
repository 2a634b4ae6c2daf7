"""Spans, as a pure function of the journal. docs/tracing.md describes them."""

from threadline.logic.spans.otlp_json import to_otlp_json
from threadline.logic.spans.span import Span, SpanEvent, SpanLink, TraceOptions, root_span_id
from threadline.logic.spans.tracer import Tracer, trace

__all__ = ["Span", "SpanEvent", "SpanLink", "TraceOptions", "Tracer", "root_span_id", "to_otlp_json", "trace"]
