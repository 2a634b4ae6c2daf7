"""Loopback stand-ins for hosted backends. Each enforces what its maker's pages say, as docs/backends.md lists them.

The pages seldom say which status a broken rule gets. Those here are OTLP's usual ones, unless a comment says otherwise.
"""

import gzip
import ipaddress
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from threadline.testing.collector import decode


def self_signed(tmp_path):
    """A key with its own certificate, which serves as authority, server and client."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    encoding, path = serialization.Encoding.PEM, tmp_path / "test.pem"
    private = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(encoding) + private)
    return path


class Refusal(Exception):
    """An HTTP status, and the rule that was broken."""


def require(holds, status, rule):
    if not holds:
        raise Refusal(status, rule)


class Receiver:
    host = path = ""

    def __init__(self):
        self.spans, self.refusals = [], []

    def post(self, path, headers, body):
        """Returns the status and the reply."""
        try:
            require(path == self.path, 404, "path")
            require(headers["content-type"] == "application/x-protobuf", 415, "content type")
            body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
            self.check(headers, body)
        except Refusal as refusal:
            self.refusals.append(refusal.args[1])
            return refusal.args[0], b""
        self.spans += decode(body)
        return 200, b""

    @contextmanager
    def over_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {key.lower(): value for key, value in self.headers.items()}
                status, reply = receiver.post(self.path, headers, self.rfile.read(int(headers["content-length"])))
                self.send_response(status)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    @contextmanager
    def over_grpc(self, pem):
        def export(body, context):
            headers = {**dict(context.invocation_metadata()), "content-type": "application/x-protobuf"}
            status, reply = self.post(self.path, headers, body)
            if status != 200:
                codes = grpc.StatusCode
                context.abort(codes.UNAUTHENTICATED if status == 401 else codes.INVALID_ARGUMENT, self.refusals[-1])
            return reply

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
        server, text = grpc.server(ThreadPoolExecutor(1), [service]), pem.read_bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(text, text)]))
        server.start()
        try:
            yield f"https://127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


class CloudTrace(Receiver):
    """It is its own token server too. Only the newest token is good."""

    host, path = "telemetry.googleapis.com", "/v1/traces"

    def __init__(self):
        super().__init__()
        self.token, self.issued, self.issuing = None, 0, True

    def post(self, path, headers, body):
        if path != "/token":
            return super().post(path, headers, body)
        if not self.issuing:
            return 400, b'{"error": "invalid_grant"}'
        self.issued += 1
        self.token = f"token-{self.issued}"
        return 200, json.dumps({"access_token": self.token, "expires_in": 3600}).encode()

    def check(self, headers, body):
        require(self.token and headers.get("authorization") == f"Bearer {self.token}", 401, "token")
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            require("gcp.project_id" in {pair.key for pair in group.resource.attributes}, 400, "project")
            spans = [span for scope in group.scope_spans for span in scope.spans]
            events = [event for span in spans for event in span.events]
            holders = [group.resource, *spans, *events, *(link for span in spans for link in span.links)]
            pairs = [pair for holder in holders for pair in holder.attributes]
            require(len(pairs) <= 8192, 400, "attributes in a ResourceSpans")
            require(all(len(holder.attributes) <= 1024 for holder in holders), 400, "attributes")
            require(all(len(pair.key.encode()) <= 512 for pair in pairs), 400, "key size")
            require(all(pair.value.ByteSize() <= 64 * 1024 + 4 for pair in pairs), 400, "value size")  # 4 frame it
            require(all(len(named.name.encode()) <= 1024 for named in spans + events), 400, "name size")
            require(all(len(span.events) <= 256 and len(span.links) <= 128 for span in spans), 400, "events, links")


class LangSmith(Receiver):
    host, path = "api.smith.langchain.com", "/otel/v1/traces"
    max_runs = 25_000  # in a trace
    limited = False  # a rate limit has been reached

    def check(self, headers, body):
        require(headers.get("x-api-key") == "YOUR_KEY", 401, "key")
        require(not self.limited, 429, "rate")  # its documented status
        runs = Counter(span.trace_id for span in self.spans + decode(body))
        require(max(runs.values()) <= self.max_runs, 400, "runs in a trace")
        self.project = headers.get("langsmith-project", "default")


class PromptLayer(Receiver):
    host, path = "api.promptlayer.com", "/v1/traces"
    closed = ()  # traces

    def check(self, headers, body):
        require(headers.get("x-api-key") == "YOUR_KEY", 401, "key")
        require(all(span.trace_id not in self.closed for span in decode(body)), 409, "closed")  # its documented status
