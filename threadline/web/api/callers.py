"""The trace that a request comes from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


@contextmanager
def callers_span(headers: Mapping[str, str]) -> Iterator[None]:
    """Make the span that `traceparent` names the current one, which is what a signal records.

    An instrumented application has made its own span in that trace by now, and that one stays.
    """
    given = trace.get_current_span(TraceContextTextMapPropagator().extract(headers))
    theirs, ours = given.get_span_context(), trace.get_current_span().get_span_context()
    with trace.use_span(given) if theirs.is_valid and theirs.trace_id != ours.trace_id else nullcontext():
        yield
