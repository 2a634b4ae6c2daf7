"""A framework's own tool is given no `Context`, and a ledger has to say which attempt at which step wrote to it."""

from opentelemetry import trace

from threadline import Context
from threadline.edges.steps.hosting.calls import CURRENT
from threadline.journal.ids import idempotency_key


def current() -> Context:
    services = CURRENT.get()[1]
    attempt, trace_id = services.attempt, f"{trace.get_current_span().get_span_context().trace_id:032x}"
    return Context(attempt.session, idempotency_key(trace_id, attempt.step), attempt.number, {}, services)
