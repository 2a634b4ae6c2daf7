"""Metrics, as a receiver on loopback gets them."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import requests
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service, metrics_service_pb2_grpc as rpc

from tests.monitoring.programs import asking, fragile
from tests.support import serving, until
from tests.tracing.test_backends import providers  # noqa: F401
from tests.web import stores
from threadline import Agent, Context, tool
from threadline.edges.export.settings import destination
from threadline.edges.metrics import gauges
from threadline.edges.metrics.worker import Metrics
from threadline.edges.store import Store, open_store
from threadline.errors import SettingError, StoreUnavailable
from threadline.journal.entries import Faulted
from threadline.testing import ToolCall


class Receiver(rpc.MetricsServiceServicer):
    """It takes metrics unless `status` says otherwise, and never spans."""

    def __init__(self):
        self.requests, self.headers, self.status, self.refused = [], {}, 200, 0

    def Export(self, request, context):
        self.requests.append(request)
        return service.ExportMetricsServiceResponse()

    def points(self, name):
        """The latest of each worker."""
        latest = {}
        for item in (item for request in list(self.requests) for item in request.resource_metrics):
            latest[attributes(item.resource)["service.instance.id"]] = item
        found = (m for item in latest.values() for scope in item.scope_metrics for m in scope.metrics)
        return [
            p for m in found if m.name == f"threadline.{name}" for p in getattr(m, m.WhichOneof("data")).data_points
        ]

    def values(self, name, **wanted):
        points = (point for point in self.points(name) if set(wanted.values()) <= set(attributes(point).values()))
        return [getattr(point, point.WhichOneof("value")) for point in points]


def attributes(owner):
    return {item.key: item.value.string_value for item in owner.attributes}


@pytest.fixture
def receiver(monkeypatch):
    got = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = got.status if self.path == "/v1/metrics" else 503
            if status == 200:
                got.headers = self.headers
                got.requests.append(service.ExportMetricsServiceRequest.FromString(body))
            got.refused += status == 404
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "100")
        monkeypatch.setattr(gauges, "_FRESH", 0.05)
        yield got
        server.shutdown()


@pytest.fixture
def store(store_url):
    with closing(open_store(store_url)) as opened:
        yield opened


@tool
async def look_up(ctx: Context) -> str:
    """Find the order."""
    return await ctx.llm("Where is it?", model="our-own-model")


desk = Agent("desk", model="gpt-5.4-mini", tools=[look_up])


@pytest.mark.store("postgresql")
async def test_two_workers_count_what_the_journals_hold(env, model, receiver, sid, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "x-team=ops")
    model.script = [ToolCall("look_up", "{}"), "In Oslo.", "It is in Oslo."]
    async with serving(desk, fragile, asking) as client, serving(desk, fragile, asking):
        usage = (await client.session(sid, desk).send("Where is my order?")).usage
        await client.session(f"{sid}-failed", fragile).start({})
        await client.session(f"{sid}-asking", asking).start({})
        await until(lambda: receiver.values("asks.open", program="asking") == [1, 1])
        await until(lambda: sum(receiver.values("steps")) == 4 and sum(receiver.values("failures")) == 1)
        assert min(receiver.values("asks.oldest_age", program="asking")) > 0
        assert receiver.values("asks.oldest_age", program="desk") == [0, 0]
        assert receiver.values("sessions.failed", program="fragile") == [1, 1]
        assert min(receiver.values("export.backlog")) > 0

        def away(*_):
            raise StoreUnavailable("The store is away.")

        with monkeypatch.context() as outage:
            outage.setattr(Store, "append", away)
            await client.session(f"{sid}-asking").answer(value=True, wait=False)
            await until(lambda: receiver.values("holdups", error="StoreUnavailable"))
        await until(lambda: receiver.values("asks.open", program="asking") == [0, 0])
    assert sum(receiver.values("steps", program="desk", kind="model")) == 2
    assert sum(point.count for point in receiver.points("step.duration")) == 4
    assert receiver.values("attempts.failed", step="work", error="ConnectionError") == [1]
    assert sum(receiver.values("attempts.lost")) == 0
    assert sum(receiver.values("tokens", type="input")) == usage.input_tokens > 0
    assert sum(receiver.values("tokens", type="output")) == usage.output_tokens > 0
    assert sum(receiver.values("cost", model="gpt-5.4-mini")) > 0
    assert receiver.values("unpriced_calls", model="our-own-model") == [1]
    assert receiver.headers["x-team"] == "ops"


async def test_a_backend_that_takes_only_traces_costs_one_line(store, receiver, caplog):
    receiver.status = 404
    async with Metrics(store, "queue", ["desk"], exporting=False).running("one"):
        await until(lambda: receiver.refused >= 3)
    (record,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "404" in record.message and "OTEL_METRICS_EXPORTER=none" in record.message


async def test_metrics_wait_for_their_own_credential_provider(store, receiver, providers, monkeypatch, caplog):  # noqa: F811
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "for_another_signal")
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_METRICS_CREDENTIAL_PROVIDER", "gcp_http_credentials")
    sessions, signed = {}, requests.Session()
    signed.headers["authorization"] = "Bearer t"
    providers.http = lambda: sessions["ready"]
    async with Metrics(store, "queue", ["desk"], exporting=False).running("one"):
        await until(lambda: "KeyError: 'ready'" in caplog.text)
        assert receiver.requests == []
        sessions["ready"] = signed
        await until(lambda: receiver.requests)
    assert receiver.headers["authorization"] == "Bearer t"


async def test_lost_attempts_go_over_grpc_as_deltas_when_the_worker_stops(store, monkeypatch):
    got, server = Receiver(), grpc.server(ThreadPoolExecutor(1))
    rpc.add_MetricsServiceServicer_to_server(got, server)
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    )
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    monkeypatch.setattr("threadline.edges.metrics.worker._FLUSH", 60)
    server.start()
    when = {"step": "s1", "attempt": 1, "started_at": "2026-01-01T00:00:00Z", "ended_at": "2026-01-01T00:00:01Z"}
    faults = [{"type": "worker_lost"}, {"type": "worker_lost", "began": False}, {"type": "cancelled"}]
    metrics = Metrics(store, "queue", ["desk"], exporting=False)
    async with metrics.running("one"):
        metrics.committed("desk", [Faulted(**when, fault={"message": "", **fault}) for fault in faults], {})
    server.stop(0).wait()
    assert (got.values("attempts.lost"), got.values("attempts.failed"), got.values("export.backlog")) == ([1], [], [])
    sums = [m.sum for m in got.requests[0].resource_metrics[0].scope_metrics[0].metrics if m.HasField("sum")]
    assert {item.aggregation_temporality for item in sums} == {1}


def test_the_oldest_ask_is_found_without_reading_every_summary(store, monkeypatch):
    late = stores.begin(store, "old-session-new-ask", hours_ago=9).send("Hello").say("Hello")
    late.now += timedelta(hours=8)
    late.send("Refund me").say("", "look_up").finish("look_up", value="paid").say("", "refund")
    for number in range(20):
        stores.waiting(store, f"ticket-{number}", hours_ago=5 - number / 10)
    reads, get = [], store.catalog.get
    monkeypatch.setattr(store.catalog, "get", lambda id: reads.append(id) or get(id))
    monkeypatch.setattr(gauges, "_FRESH", -1)
    source = gauges.Gauges(store, store.head("ticket-0").task_queue, [], exporting=False)
    for _ in range(2):
        reading = source.read()
        assert [found.value for found in reading["asks.open"]] == [21]
        assert [round(found.value / 3600) for found in reading["asks.oldest_age"]] == [5]
        assert reads == ["old-session-new-ask", "ticket-0"]

    def away(*_):
        raise StoreUnavailable("The store is away.")

    monkeypatch.setattr(store.db, "find", away)
    assert {name: found[0].value for name, found in source.read().items()} == {"store.up": 0}


@pytest.mark.parametrize(
    ("name", "value", "refused"),
    [
        ("OTEL_METRICS_EXPORTER", "none", False),
        ("OTEL_SDK_DISABLED", "true", False),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", False),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "udp", True),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "collector", True),
        ("OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "soon", True),
    ],
)
def test_settings_that_send_nothing(receiver, monkeypatch, name, value, refused):
    assert destination("METRICS")
    monkeypatch.setenv(name, value)
    if refused:
        with pytest.raises(SettingError, match=name):
            destination("METRICS")
    else:
        assert destination("METRICS") is None
