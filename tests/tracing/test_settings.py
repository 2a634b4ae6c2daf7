import os
import subprocess
import sys

import pytest

from threadline.edges.export import Exporter, settings
from threadline.errors import SettingError
from threadline.logic.spans import TraceOptions


@pytest.fixture
def given(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def given(**values):
        for name, value in values.items():
            monkeypatch.setenv(name if name.startswith(("OTEL", "THR")) else f"OTEL_EXPORTER_OTLP_{name}", value)

    return given


@pytest.mark.parametrize(
    ("values", "endpoint", "secure"),
    [
        ({"ENDPOINT": "http://host:4318"}, "http://host:4318/v1/traces", False),
        ({"ENDPOINT": "https://host/otel/"}, "https://host/otel/v1/traces", True),
        ({"ENDPOINT": "http://other", "TRACES_ENDPOINT": "http://host/in"}, "http://host/in", False),
        ({"ENDPOINT": "http://host:4317", "PROTOCOL": "grpc"}, "host:4317", False),
        ({"ENDPOINT": "host:4317", "PROTOCOL": "http/json", "TRACES_PROTOCOL": "grpc"}, "host:4317", True),
        ({"ENDPOINT": "host:4317", "PROTOCOL": "grpc", "INSECURE": "true"}, "host:4317", False),
        ({"ENDPOINT": "https://host", "PROTOCOL": "grpc", "INSECURE": "true"}, "host", True),
    ],
)
def test_the_endpoint_is_found_as_the_specification_says(given, values, endpoint, secure):
    given(**values)
    assert (settings.destination().endpoint, settings.destination().secure) == (endpoint, secure)


@pytest.mark.parametrize(
    "values",
    [
        {"ENDPOINT": ""},
        {"ENDPOINT": "http://host", "OTEL_SDK_DISABLED": "TRUE"},
        {"ENDPOINT": "http://host", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_there_is_no_exporter_unless_one_is_wanted(given, values):
    given(**values)
    assert Exporter.from_env(None) is None


def test_values_are_decoded_and_secrets_are_never_shown(given):
    given(ENDPOINT="https://me:s3cret@host?key=s3cret", HEADERS="Authorization=Basic%20s3cret==, b = c d,")
    given(TIMEOUT="2500", OTEL_RESOURCE_ATTRIBUTES="service.name=a,team=x%2Cy", OTEL_SERVICE_NAME="shop")
    found = settings.destination()
    assert (found.headers, found.timeout) == ({"authorization": "Basic s3cret==", "b": "c d"}, 2.5)
    assert str(found) == "https://host/v1/traces" and "s3cret" not in repr(found)
    assert settings.resource_attributes() == {"service.name": "shop", "team": "x,y"}


def test_content_and_per_turn_traces_are_off_until_asked_for(given):
    assert settings.trace_options() == TraceOptions()
    given(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY", THREADLINE_TRACE_PER="turn")
    assert settings.trace_options() == TraceOptions(content=True, per_turn=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "host:4318"),
        ("ENDPOINT", "http://host:s3cret"),
        ("PROTOCOL", "udp"),
        ("TIMEOUT", "10s"),
        ("COMPRESSION", "zip"),
        ("HEADERS", "Bearer s3cret"),
        ("HEADERS", "key=s3cret%0Amore"),
        ("CERTIFICATE", "missing.pem"),
        ("CLIENT_KEY", __file__),
    ],
)
def test_a_bad_setting_is_named(given, name, value):
    given(**{"ENDPOINT": "http://host", name: value})
    with pytest.raises(SettingError, match=f"OTEL_EXPORTER_OTLP_{name}") as raised:
        settings.destination()
    assert "s3cret" not in str(raised.value)


def test_reading_a_trace_loads_no_exporting_package():
    code = (
        "import sys, threadline.edges.export.settings, threadline.cli.waterfall;"
        "print(sorted({'opentelemetry', 'grpc', 'requests', 'google.protobuf'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(("value", "seconds"), [("", 10), ("2.5", 2.5), ("120", 120), ("1000", 1), ("0", None)])
def test_a_timeout_is_read_in_the_unit_that_makes_sense(given, value, seconds):
    given(ENDPOINT="http://127.0.0.1:4318", TIMEOUT=value)
    assert settings.destination().timeout == seconds
