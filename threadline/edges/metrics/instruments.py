"""The metrics' names and units. docs/monitoring.md says what each means."""

from collections.abc import Iterator, Mapping
from functools import partial

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from threadline.edges.metrics.gauges import Gauges

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_GAUGES: Mapping[str, tuple[str, str]] = {
    "asks.open": ("{ask}", "Asks that wait for a person."),
    "asks.oldest_age": ("s", "How long the oldest open ask has waited."),
    "sessions.failed": ("{session}", "Sessions that have failed, and wait for a resume or a cancel."),
    "export.backlog": ("{checkpoint}", "Checkpoints whose spans the tracing backend has yet to accept."),
    "alerts.pending": ("{alert}", "Alerts that on_failure has yet to take."),
    "store.up": ("", "1 if this worker can read the store, and 0 if not."),
}


class Instruments:
    """A meter keeps its first gauge of a name for good, so workers that share one come and go through `gauges`."""

    def __init__(self, meter: Meter) -> None:
        counter = meter.create_counter
        self.steps = counter("threadline.steps", "{step}", "Attempts that ended with a result.")
        self.failed = counter("threadline.attempts.failed", "{attempt}", "Attempts that raised or timed out.")
        self.lost = counter("threadline.attempts.lost", "{attempt}", "Attempts whose worker was lost.")
        self.failures = counter("threadline.failures", "{failure}", "Times that a session has failed.")
        self.holdups = counter("threadline.holdups", "{try}", "Tries at a decision that could write no checkpoint.")
        self.tokens = counter("threadline.tokens", "{token}", "Tokens of model calls.")
        self.cost = counter("threadline.cost", "{USD}", "The cost of the model calls whose price is known.")
        self.unpriced = counter("threadline.unpriced_calls", "{call}", "Model calls whose price is unknown.")
        self.duration = meter.create_histogram(
            "threadline.step.duration",
            "s",
            "How long the attempts that ended with a result took.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.gauges: list[Gauges] = []
        for name, (unit, description) in _GAUGES.items():
            meter.create_observable_gauge(f"threadline.{name}", [partial(self._observe, name)], unit, description)

    def _observe(self, name: str, options: CallbackOptions) -> Iterator[Observation]:
        for gauges in list(self.gauges):
            yield from gauges.read().get(name, ())
