"""A finished span, and the options that shape a trace."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from threadline.journal import ids

SCOPE = "threadline"  # with no version, so that an upgrade doesn't change a span that is sent again

Value = str | bool | int | float | tuple[str, ...]
Attributes = Mapping[str, Value]

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class TraceOptions:
    content: bool = False  # put prompts, arguments, results and error messages on spans
    per_turn: bool = False  # one linked trace for each turn, with waits as instants
    redact: Callable[[str], str] | None = None  # gets each text whole. `settings.trace_options` wraps the user's.

    def shown(self, text: str | None) -> str | None:
        """Users' text as a span may have it. It must pass through here before it is cut."""
        if not self.content or text is None:
            return None
        return self.redact(text) if self.redact and text else text

    def trace_id(self, session_trace_id: str, turn: int) -> str:
        """The trace that holds a turn's spans. The first turn is always in the session's own."""
        if self.per_turn and turn > 1:
            return ids.trace_id(session_trace_id, f"turn {turn}")
        return session_trace_id


@dataclass(frozen=True, slots=True)
class SpanEvent:
    name: str
    at: datetime
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SpanLink:
    trace_id: str
    span_id: str
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: Literal["internal", "client"] = "internal"
    start: datetime
    end: datetime
    attributes: Attributes
    error: str | None = None  # the status's description, for a span whose status is an error
    events: tuple[SpanEvent, ...] = ()
    links: tuple[SpanLink, ...] = ()
    checkpoint: int  # the one that produced it

    @property
    def session(self) -> str:
        return str(self.attributes.get("session.id", ""))

    @property
    def role(self) -> str:
        return str(self.attributes.get("threadline.role", ""))

    @property
    def outcome(self) -> str:
        return str(self.attributes.get("threadline.outcome", ""))

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


def label_attributes(labels: Mapping[str, str]) -> dict[str, Value]:
    return {f"threadline.label.{key}": value for key, value in labels.items()}


def root_span_id(trace_id: str) -> str:
    return ids.span_id(trace_id, "root")


def nanoseconds(at: datetime) -> int:
    """Since the epoch, exactly, and within what OTLP can carry."""
    return min(max((at - _EPOCH) // _MICROSECOND * 1000, 0), 2**63 - 1)
