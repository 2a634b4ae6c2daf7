"""A meter provider that sends to where the OTEL_ variables say. The SDK reads most of them itself."""

import logging
from contextvars import ContextVar
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.resources import Resource

from threadline.credentials import masked
from threadline.edges.export.settings import resource_attributes
from threadline.edges.metrics.settings import Wanted
from threadline.errors import SettingError, explain

log = logging.getLogger("threadline.metrics")

_SAID: ContextVar[list[str] | None] = ContextVar("threadline.metrics.said", default=None)
_SDK_LOGGERS = (
    "opentelemetry.exporter.otlp.proto.http.metric_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)


class _Quiet(MetricExporter):
    """The SDK's exporter logs each request that fails, which is every one if the backend takes only traces."""

    def __init__(self, inner: MetricExporter) -> None:
        super().__init__(inner._preferred_temporality, inner._preferred_aggregation)
        self._inner = inner
        self.failing = self.stopping = False
        for name in _SDK_LOGGERS:
            logging.getLogger(name).addFilter(_unless_ours)

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> MetricExportResult:
        if self.failing and self.stopping:
            return MetricExportResult.FAILURE
        said = ["no answer"]
        token = _SAID.set(said)
        try:
            result = self._inner.export(metrics_data, timeout_millis)
        except Exception as error:
            result, said = MetricExportResult.FAILURE, [explain(error)]
        finally:
            _SAID.reset(token)
        failed_before, self.failing = self.failing, result is not MetricExportResult.SUCCESS
        if self.failing and not failed_before and not self.stopping:
            log.warning(
                "Metrics can't be sent (%s). Sending goes on, and this is logged once. If the backend takes only "
                "traces, set OTEL_METRICS_EXPORTER=none, or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to another.",
                masked(said[-1]).rstrip("."),
            )
        return result

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        token = _SAID.set([])
        try:
            self._inner.shutdown()
        finally:
            _SAID.reset(token)


def _unless_ours(record: logging.LogRecord) -> bool:
    """The application's own exporters log as before."""
    if (said := _SAID.get()) is not None:
        said.append(record.getMessage())
    return said is None


class Sending:
    def __init__(self, wanted: Wanted, instance: str) -> None:
        """`instance` keeps this worker's counters apart from another's."""
        try:
            self._exporter = _Quiet(_exporter(wanted))
            reader = PeriodicExportingMetricReader(self._exporter)
        except Exception as error:
            raise SettingError(
                f"Metrics can't be set up: {explain(error).rstrip('.')}. "
                "Check the OTEL_ variables, or set OTEL_METRICS_EXPORTER=none."
            ) from None
        resource = Resource({"service.instance.id": instance, **resource_attributes()})
        self.provider = MeterProvider([reader], resource, shutdown_on_exit=False)

    def close(self, patience: float) -> None:
        """Send what is left, unless the last request failed. It blocks."""
        self._exporter.stopping = True
        self.provider.shutdown(patience * 1000)


def _exporter(wanted: Wanted) -> MetricExporter:
    if wanted.grpc:
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter(timeout=wanted.timeout)
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    return over_http.OTLPMetricExporter(timeout=wanted.timeout)
