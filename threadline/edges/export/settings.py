"""Settings for spans and metrics, as the OpenTelemetry specification has them. This imports none of its packages."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from threadline.edges.export.redactor import Redactor
from threadline.errors import DefinitionError, SettingError
from threadline.logic.spans import TraceOptions

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_HEADER_NAME = re.compile(r"[0-9a-z!#$%&'*+.^_`|~-]+")
_GRPC_HEADER_NAME = re.compile(r"[0-9a-z._-]+(?<!-bin)")
_HEADER_VALUE = re.compile(r"[ -~]*")

Signal = Literal["TRACES", "METRICS"]


@dataclass(frozen=True)
class Destination:
    """Where spans or metrics go, and how."""

    protocol: str
    endpoint: str = field(repr=False)  # a URL for HTTP, host and port for gRPC
    secure: bool
    headers: dict[str, str] = field(repr=False)
    timeout: float | None  # seconds
    gzip: bool
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    credential_provider: str | None = None  # the name of its entry point

    def __str__(self) -> str:
        """The endpoint without the parts of a URL that can hold a secret."""
        return re.sub(r"(?<=//)[^/]*@|[?#].*", "", self.endpoint)


def check_redact(redact: Callable[[str], str] | None) -> Callable[[str], str] | None:
    if redact is not None and (not callable(redact) or inspect.iscoroutinefunction(redact)):
        raise DefinitionError("`redact` must be a function from text to text, and not async.")
    return redact


def trace_options(redact: Callable[[str], str] | None = None) -> TraceOptions:
    content = _choice(_CONTENT, "no_content", "span_only", "span_and_event", "event_only", "true", "false")
    return TraceOptions(
        content=content in ("span_only", "span_and_event", "true"),
        per_turn=_choice("THREADLINE_TRACE_PER", "session", "turn") == "turn",
        redact=None if redact is None else Redactor(redact),
    )


def resource_attributes() -> dict[str, str]:
    """Nothing about this process or host is added, so that every worker sends the same bytes for a span."""
    attributes = {"service.name": "threadline", **_pairs("OTEL_RESOURCE_ATTRIBUTES")}
    if name := _get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = name
    return attributes


def schedule_delay() -> float:
    """How many seconds the exporter gathers checkpoints before it sends them."""
    return _seconds("OTEL_BSP_SCHEDULE_DELAY", 0.5)


def _credential_provider(protocol: str, signal: Signal) -> str | None:
    """The name to give `credentials.provided`, if one is set."""
    prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if protocol == 'grpc' else 'HTTP'}"
    return _get(f"{prefix}_{signal}_CREDENTIAL_PROVIDER") or _get(f"{prefix}_CREDENTIAL_PROVIDER") or None


def destination(signal: Signal = "TRACES") -> Destination | None:
    """None when no endpoint is set, or export is switched off."""
    exporters = [name.strip() for name in (_get(f"OTEL_{signal}_EXPORTER") or "otlp").lower().split(",")]
    name = _otlp("ENDPOINT", signal)
    if not _get(name) or "otlp" not in exporters or _get("OTEL_SDK_DISABLED").lower() == "true":
        return None
    protocol = _choice(_otlp("PROTOCOL", signal), "http/protobuf", "http/json", "grpc")
    endpoint, secure = _endpoint(name, protocol, signal)
    found = Destination(
        protocol=protocol,
        endpoint=endpoint,
        secure=secure,
        headers=_headers(_otlp("HEADERS", signal), protocol),
        timeout=_timeout(_otlp("TIMEOUT", signal)) or None,
        gzip=_choice(_otlp("COMPRESSION", signal), "none", "gzip") == "gzip",
        certificate=_file(_otlp("CERTIFICATE", signal)),
        client_certificate=_file(_otlp("CLIENT_CERTIFICATE", signal)),
        client_key=_file(_otlp("CLIENT_KEY", signal)),
        credential_provider=_credential_provider(protocol, signal),
    )
    if bool(found.client_key) != bool(found.client_certificate):
        raise SettingError(
            f"Set both {_otlp('CLIENT_KEY', signal)} and {_otlp('CLIENT_CERTIFICATE', signal)}, or neither."
        )
    return found


def _get(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp(option: str, signal: Signal) -> str:
    """The name of the variable that decides an option: the signal's own, if it is set."""
    specific = f"OTEL_EXPORTER_OTLP_{signal}_{option}"
    return specific if _get(specific) else f"OTEL_EXPORTER_OTLP_{option}"


def _choice(name: str, default: str, *others: str) -> str:
    value = _get(name).lower() or default
    if value not in (default, *others):
        raise SettingError(f'{name} is "{_get(name)}". Use one of: {", ".join((default, *others))}.')
    return value


def _seconds(name: str, default: float) -> float:
    if not (value := _get(name)):
        return default
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise SettingError(f'{name} is "{value}". Give a whole number of milliseconds.')
    return int(value) / 1000


def _timeout(name: str) -> float:
    """In seconds. The specification has milliseconds and Python's SDK seconds, and waiting too long loses no span."""
    value = _get(name) or "10"
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value):
        raise SettingError(f'{name} is "{value}". Give a number of milliseconds, such as 10000.')
    return number if (number := float(value)) < 1000 else number / 1000


def _file(name: str) -> str | None:
    path = _get(name)
    if path and not (Path(path).is_file() and os.access(path, os.R_OK)):
        raise SettingError(f'{name} is "{path}", which is not a file that can be read.')
    return path or None


def _pairs(name: str) -> dict[str, str]:
    pairs = {}
    for number, item in enumerate(filter(str.strip, _get(name).split(",")), 1):
        key, equals, value = item.partition("=")
        if not equals or not key.strip():  # the item isn't quoted, because it may be a secret
            raise SettingError(f"Item {number} of {name} is not key=value. Write a comma in a value as %2C.")
        pairs[unquote(key).strip()] = unquote(value).strip()
    return pairs


def _headers(name: str, protocol: str) -> dict[str, str]:
    headers = {key.lower(): value for key, value in _pairs(name).items()}
    names = _GRPC_HEADER_NAME if protocol == "grpc" else _HEADER_NAME
    for number, (key, value) in enumerate(headers.items(), 1):
        if not names.fullmatch(key) or not _HEADER_VALUE.fullmatch(value):
            raise SettingError(f"Item {number} of {name} has characters that a header can't hold.")
    return headers


def _endpoint(name: str, protocol: str, signal: Signal) -> tuple[str, bool]:
    value = _get(name)
    if protocol == "grpc" and "://" not in value:
        insecure = _choice(_otlp("INSECURE", signal), "false", "true") == "true"
        value = f"{'http' if insecure else 'https'}://{value}"
    try:
        url = urlsplit(value)
        valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    if not valid or not value.isprintable() or " " in value:
        example = "http://localhost:4317" if protocol == "grpc" else "http://localhost:4318"
        raise SettingError(f"{name} is not an http or https URL, such as {example}.")
    secure = url.scheme == "https"
    if protocol == "grpc":
        return url.netloc.rpartition("@")[2], secure
    if f"_{signal}_" not in name:
        url = url._replace(path=f"{url.path.rstrip('/')}/v1/{signal.lower()}")
    return url.geturl(), secure
