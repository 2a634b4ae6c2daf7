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
    """Something that happened at one moment of a span.

    Attributes:
        name: Its name.
        at: When.
        attributes: Its OpenTelemetry attributes.
    """

    name: str
    at: datetime
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SpanLink:
    """A link to another span, perhaps of another trace.

    Attributes:
        trace_id: The other span's trace.
        span_id: The other span's id.
        attributes: Its OpenTelemetry attributes.
    """

    trace_id: str
    span_id: str
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    """One span of a session's trace.

    Attributes:
        trace_id: Its trace's id, in hexadecimal.
        span_id: Its id, in hexadecimal.
        parent_id: Its parent's id.
        name: Its name.
        kind: Its OpenTelemetry kind.
        start: When it began.
        end: When it ended.
        attributes: Its OpenTelemetry attributes.
        error: The status's description, for a span whose status is an error.
        events: What happened during it.
        links: The spans that it links to.
        checkpoint: The number of the checkpoint that produced it.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: Literal["internal", "client"] = "internal"
    start: datetime
    end: datetime
    attributes: Attributes
    error: str | None = None
    events: tuple[SpanEvent, ...] = ()
    links: tuple[SpanLink, ...] = ()
    checkpoint: int

    @property
    def session(self) -> str:
        """Its `session.id` attribute."""
        return str(self.attributes.get("session.id", ""))

    @property
    def role(self) -> str:
        """Its `threadline.role` attribute, which says what sort of span it is."""
        return str(self.attributes.get("threadline.role", ""))

    @property
    def outcome(self) -> str:
        """Its `threadline.outcome` attribute, which says how it ended."""
        return str(self.attributes.get("threadline.outcome", ""))

    @property
    def seconds(self) -> float:
        """How long it lasted."""
        return (self.end - self.start).total_seconds()


def label_attributes(labels: Mapping[str, str]) -> dict[str, Value]:
    return {f"threadline.label.{key}": value for key, value in labels.items()}


def root_span_id(trace_id: str) -> str:
    return ids.span_id(trace_id, "root")


def nanoseconds(at: datetime) -> int:
    """Since the epoch, exactly, and within what OTLP can carry."""
    return min(max((at - _EPOCH) // _MICROSECOND * 1000, 0), 2**63 - 1)
