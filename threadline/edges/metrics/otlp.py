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
from threadline.edges.export.credentials import NoCredentials, provided
from threadline.edges.export.settings import Destination, resource_attributes
from threadline.errors import SettingError, explain

log = logging.getLogger("threadline.metrics")

_SAID: ContextVar[list[str] | None] = ContextVar("threadline.metrics.said", default=None)
_SDK_LOGGERS = (
    "opentelemetry.exporter.otlp.proto.http.metric_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)


class _Quiet(MetricExporter):
    """The SDK's exporter logs each request that fails, which is every one if the backend takes only traces."""

    def __init__(self, to: Destination) -> None:
        try:
            inner, self._lacks_credentials = _exporter(to, to.credential_provider), False
        except NoCredentials:  # this one only says what to collect, and sends nothing
            inner, self._lacks_credentials = _exporter(to, None), True
        super().__init__(inner._preferred_temporality, inner._preferred_aggregation)
        self._to, self._inner = to, inner
        self.failing = self.stopping = False
        for name in _SDK_LOGGERS:
            logging.getLogger(name).addFilter(_unless_ours)

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **kwargs: Any) -> MetricExportResult:
        if self.failing and self.stopping:
            return MetricExportResult.FAILURE
        said = ["no answer"]
        token = _SAID.set(said)
        try:
            if self._lacks_credentials:
                unused, self._inner = self._inner, _exporter(self._to, self._to.credential_provider)
                self._lacks_credentials = False
                unused.shutdown()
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
    def __init__(self, to: Destination, instance: str) -> None:
        """`instance` keeps this worker's counters apart from another's."""
        try:
            self._exporter = _Quiet(to)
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


def _exporter(to: Destination, provider: str | None) -> MetricExporter:
    """Given no credentials, the SDK would call a provider itself, and let the general variable win."""
    timeout = to.timeout or 10.0
    if to.protocol == "grpc":
        import grpc  # type: ignore[import-untyped, unused-ignore]
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        credentials = None
        if to.credential_provider and to.secure:
            credentials = provided(provider, grpc.ChannelCredentials) if provider else grpc.ssl_channel_credentials()
        return over_grpc.OTLPMetricExporter(timeout=timeout, credentials=credentials)
    import requests
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

    session = provided(provider, requests.Session) if provider else requests.Session()
    return over_http.OTLPMetricExporter(timeout=timeout, session=session)  # protobuf, which receivers of JSON take too
