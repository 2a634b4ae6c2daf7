"""Spans as OTLP/JSON, which differs from protobuf's own JSON in its hex ids and numeric enums."""

import json
import math
from collections.abc import Iterable
from typing import Any

from threadline.journal.values import clean
from threadline.logic.spans.span import SCOPE, Attributes, Span, Value, nanoseconds

KINDS = {"internal": 1, "client": 3}
STATUS_ERROR = 2
INT64 = range(-(2**63), 2**63)


def to_otlp_json(spans: Iterable[Span], resource: Attributes) -> dict[str, Any]:
    """The body of one request to an OTLP/HTTP traces endpoint."""
    scope = {"scope": {"name": SCOPE}, "spans": [_span(span) for span in spans]}
    return {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


def _span(span: Span) -> dict[str, Any]:
    document = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": clean(span.name),
        "kind": KINDS[span.kind],
        "startTimeUnixNano": str(nanoseconds(span.start)),
        "endTimeUnixNano": str(nanoseconds(span.end)),
        "attributes": _attributes(span.attributes),
        "events": [
            {
                "timeUnixNano": str(nanoseconds(event.at)),
                "name": clean(event.name),
                "attributes": _attributes(event.attributes),
            }
            for event in span.events
        ],
        "links": [
            {"traceId": link.trace_id, "spanId": link.span_id, "attributes": _attributes(link.attributes)}
            for link in span.links
        ],
        "status": {} if span.error is None else {"code": STATUS_ERROR, "message": clean(span.error)},
    }
    return {key: value for key, value in document.items() if value not in (None, [])}


def _attributes(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": clean(key), "value": _value(value)} for key, value in attributes.items()]


def _value(value: Value) -> dict[str, Any]:
    match value:
        case bool():
            return {"boolValue": value}
        case int() if value in INT64:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
        case tuple() | list():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"stringValue": clean(str(value))}
