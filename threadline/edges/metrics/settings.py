"""Whether the environment asks for metrics over OTLP. This imports none of OpenTelemetry's packages."""

import os
import re
from dataclasses import dataclass

from threadline.errors import SettingError

_PROTOCOLS = ("http/protobuf", "http/json", "grpc")


@dataclass(frozen=True)
class Wanted:
    grpc: bool  # otherwise protobuf over HTTP, which every receiver of JSON takes too
    timeout: float  # seconds


def wanted() -> Wanted | None:
    """None when no endpoint is set, or export is switched off."""
    exporters = [name.strip() for name in (_get("OTEL_METRICS_EXPORTER") or "otlp").lower().split(",")]
    if not _get(_otlp("ENDPOINT")) or "otlp" not in exporters or _get("OTEL_SDK_DISABLED").lower() == "true":
        return None
    protocol = _get(name := _otlp("PROTOCOL")).lower() or _PROTOCOLS[0]
    if protocol not in _PROTOCOLS:
        raise SettingError(f'{name} is "{_get(name)}". Use one of: {", ".join(_PROTOCOLS)}.')
    if protocol != "grpc" and "METRICS" in (name := _otlp("ENDPOINT")) and not re.match(r"(?i)https?://.", _get(name)):
        raise SettingError(f"{name} is not an http or https URL, such as http://localhost:4318/v1/metrics.")
    timeout = _get(name := _otlp("TIMEOUT")) or "10"
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", timeout):
        raise SettingError(f'{name} is "{timeout}". Give a number of milliseconds, such as 10000.')
    # As for spans: the specification has milliseconds, and Python's SDK seconds.
    return Wanted(protocol == "grpc", (number if (number := float(timeout)) < 1000 else number / 1000) or 10.0)


def _get(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(option: str) -> str:
    specific = f"OTEL_EXPORTER_OTLP_METRICS_{option}"
    return specific if _get(specific) else f"OTEL_EXPORTER_OTLP_{option}"
