"""An OTLP receiver on loopback, for tests of what reaches a tracing backend."""

import base64
import gzip
import json
import socket
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import grpc  # type: ignore[import-untyped, unused-ignore]
from google.protobuf import json_format
from google.protobuf.duration_pb2 import Duration
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
}


@dataclass(frozen=True)
class ReceivedSpan:
    """A span, as a `Collector` received it.

    Attributes:
        trace_id: Its trace's id, in hexadecimal.
        span_id: Its id, in hexadecimal.
        parent_id: Its parent's id.
        name: Its name.
        start: When it began, in nanoseconds since the epoch.
        end: When it ended, likewise.
        attributes: Its attributes.
        error: The status's description, where the status is an error.
        events: Each event's name and attributes.
        links: Each link's trace id and span id.
        resource: The attributes of its resource.
        data: The span as protobuf, to compare copies by.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int
    end: int
    attributes: dict[str, Any]
    error: str | None
    events: list[tuple[str, dict[str, Any]]]
    links: list[tuple[str, str]]
    resource: dict[str, Any]
    data: bytes


@dataclass(frozen=True)
class Request:
    protocol: str
    headers: dict[str, str]
    body: bytes
    spans: list[ReceivedSpan]
    status: int  # what it was answered with


class Collector:
    """Receives spans over HTTP and gRPC while it is entered. Give a worker `env` or `grpc_env`.

    Attributes:
        spans: Every copy of a span that was accepted.
        requests: Every request, refused ones too, each with its `protocol`, `headers`, `body`, `spans` and `status`.
    """

    def __init__(self) -> None:
        self.spans: list[ReceivedSpan] = []  # every copy that was accepted
        self.requests: list[Request] = []  # refused ones too
        self._changed = threading.Condition()
        self._http: _HttpServer | None = None
        self._grpc: grpc.Server | None = None
        self._port = self._grpc_port = 0
        self.answer(200)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def env(self) -> dict[str, str]:
        """The variables that have a worker export here over HTTP."""
        return _env(self._port, "http/protobuf")

    @property
    def grpc_env(self) -> dict[str, str]:
        """The variables that have a worker export here over gRPC."""
        return _env(self._grpc_port, "grpc")

    def start(self) -> None:
        """Listen. After `stop`, on the same ports as before."""
        if self._http:
            return
        self._http = _HttpServer(self._port, self)
        self._port = self._http.server_address[1]
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        methods = {"Export": grpc.unary_unary_rpc_method_handler(self._export)}
        handler = grpc.method_handlers_generic_handler(service.DESCRIPTOR.package + ".TraceService", methods)
        self._grpc = grpc.server(ThreadPoolExecutor(4), [handler], options=[("grpc.so_reuseport", 0)])
        self._grpc_port = self._grpc.add_insecure_port(f"127.0.0.1:{self._grpc_port}")
        self._grpc.start()

    def stop(self) -> None:
        """Refuse connections, and cut those that are open. What was received is kept."""
        if self._http:
            self._http.stop()
        if self._grpc:
            self._grpc.stop(None).wait()
        self._http = self._grpc = None

    def answer(
        self,
        status: int | Callable[[list[ReceivedSpan]], int],
        *,
        retry_after: int | None = None,
        rejected: int = 0,
    ) -> None:
        """Say how to answer from now on. Only a 200 keeps the spans.

        Args:
            status: An HTTP status, or a function that chooses one for each request's spans. gRPC gets its equivalent.
            retry_after: The seconds that a refusal asks the sender to wait.
            rejected: How many spans of each request a 200 rejects, as a partial success.
        """
        self._status, self._retry_after, self._rejected = status, retry_after, rejected

    def session(self, id: str) -> list[ReceivedSpan]:
        """One copy of each span in a session's traces, those of its tools' own libraries included."""
        spans = list(self.spans)
        traces = {span.trace_id for span in spans if span.attributes.get("session.id") == id}
        return list({span.span_id: span for span in spans if span.trace_id in traces}.values())

    def wait(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """Block until a condition holds.

        Args:
            condition: It is checked after each request.
            timeout: In seconds.

        Raises:
            TimeoutError: It didn't hold in time.
        """
        with self._changed:
            if not self._changed.wait_for(condition, timeout):
                raise TimeoutError(
                    f"The condition didn't hold within {timeout} s. The collector has had "
                    f"{len(self.requests)} requests and has accepted {len(self.spans)} spans."
                )

    def wait_for(self, span_ids: Iterable[str], timeout: float = 60) -> None:
        """Block until all of these spans have been accepted.

        Args:
            span_ids: Their ids.
            timeout: In seconds.

        Raises:
            TimeoutError: They didn't all come in time.
        """
        wanted = set(span_ids)
        self.wait(lambda: wanted <= {span.span_id for span in self.spans}, timeout)

    def _receive(self, protocol: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        spans = decode(json.loads(body) if protocol == "http/json" else body)
        status = self._status(spans) if callable(self._status) else self._status
        with self._changed:
            self.requests.append(Request(protocol, headers, body, spans, status))
            if status == 200:
                self.spans += spans[self._rejected :]
            self._changed.notify_all()
        reply = service.ExportTraceServiceResponse()
        if status == 200 and self._rejected:
            reply.partial_success.rejected_spans = min(self._rejected, len(spans))
            reply.partial_success.error_message = "the test asked for it"
        if protocol == "http/json":
            return status, json_format.MessageToJson(reply).encode()
        return status, reply.SerializeToString()

    def _export(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        status, reply = self._receive("grpc", {k: str(v) for k, v in context.invocation_metadata()}, body)
        if status != 200:
            if self._retry_after is not None:
                details = status_pb2.Status()
                delay = Duration(seconds=self._retry_after)
                details.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=delay))
                context.set_trailing_metadata((("grpc-status-details-bin", details.SerializeToString()),))
            text = "received message larger than max" if status == 413 else f"status {status}"
            context.abort(_GRPC_CODES.get(status, grpc.StatusCode.UNAVAILABLE), text)
        return reply


def _env(port: int, protocol: str) -> dict[str, str]:
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }


class _HttpServer(ThreadingHTTPServer):
    def __init__(self, port: int, collector: Collector) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.collector = collector
        self.connections: set[socket.socket] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # tests kill the workers that are sending
            super().handle()

    def do_POST(self) -> None:
        headers = {key.lower(): value for key, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError
        if headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        content_type = headers.get("content-type", "")
        collector, status, reply = self.server.collector, 404, b""
        if self.path == "/v1/traces":
            status, reply = collector._receive(
                "http/json" if "json" in content_type else "http/protobuf", headers, body
            )
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(reply)))
        if 300 <= status < 400:
            self.send_header("Location", "/login")
        if collector._retry_after is not None:
            self.send_header("Retry-After", str(collector._retry_after))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def decode(request: bytes | dict[str, Any]) -> list[ReceivedSpan]:
    """The spans in an OTLP request: protobuf, or OTLP/JSON as `threadline trace --json` prints it."""
    message = service.ExportTraceServiceRequest()
    if isinstance(request, bytes):
        message.ParseFromString(request)
    else:
        json_format.ParseDict(_with_base64_ids(request), message)
    spans = []
    for group in message.resource_spans:
        resource = _attributes(group.resource.attributes)
        spans += [_span(span, resource) for scope in group.scope_spans for span in scope.spans]
    return spans


def _with_base64_ids(node: Any, key: str = "") -> Any:
    if isinstance(node, dict):
        return {name: _with_base64_ids(item, name) for name, item in node.items()}
    if isinstance(node, list):
        return [_with_base64_ids(item) for item in node]
    if key in ("traceId", "spanId", "parentSpanId"):
        return base64.b64encode(bytes.fromhex(node)).decode()
    return node


def _span(span: trace_pb2.Span, resource: dict[str, Any]) -> ReceivedSpan:
    return ReceivedSpan(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        name=span.name,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        attributes=_attributes(span.attributes),
        error=span.status.message if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
        events=[(event.name, _attributes(event.attributes)) for event in span.events],
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        resource=resource,
        data=span.SerializeToString(),
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return tuple(map(_value, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)
