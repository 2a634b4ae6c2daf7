"""Spans as an OTLP protobuf request, built directly: going through the SDK's span objects costs far more."""

from collections.abc import Iterable

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from threadline.journal.values import clean
from threadline.logic.spans.otlp_json import INT64
from threadline.logic.spans.span import SCOPE, Attributes, Span, Value, nanoseconds

_KINDS = {"internal": trace_pb2.Span.SPAN_KIND_INTERNAL, "client": trace_pb2.Span.SPAN_KIND_CLIENT}


def to_protobuf(spans: Iterable[Span], resource: Attributes) -> bytes:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    _add(group.resource.attributes, resource)
    scope = group.scope_spans.add()
    scope.scope.name = SCOPE
    for span in spans:
        message = scope.spans.add(
            trace_id=bytes.fromhex(span.trace_id),
            span_id=bytes.fromhex(span.span_id),
            parent_span_id=bytes.fromhex(span.parent_id or ""),
            name=clean(span.name),
            kind=_KINDS[span.kind],
            start_time_unix_nano=nanoseconds(span.start),
            end_time_unix_nano=nanoseconds(span.end),
        )
        _add(message.attributes, span.attributes)
        for event in span.events:
            added = message.events.add(time_unix_nano=nanoseconds(event.at), name=clean(event.name))
            _add(added.attributes, event.attributes)
        for link in span.links:
            linked = message.links.add(trace_id=bytes.fromhex(link.trace_id), span_id=bytes.fromhex(link.span_id))
            _add(linked.attributes, link.attributes)
        message.status.SetInParent()
        if span.error is not None:
            message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
            message.status.message = clean(span.error)
    return request.SerializeToString()


def _add(target: "RepeatedCompositeFieldContainer[KeyValue]", attributes: Attributes) -> None:
    for key, value in attributes.items():
        pair = target.add()
        pair.key = clean(key)
        _set(pair.value, value)


def _set(target: AnyValue, value: Value) -> None:
    if isinstance(value, str):
        target.string_value = clean(value)
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and value in INT64:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, tuple | list):
        target.array_value.SetInParent()
        for item in value:
            _set(target.array_value.values.add(), item)
    else:
        target.string_value = clean(str(value))
