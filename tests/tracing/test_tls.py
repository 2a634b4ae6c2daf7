"""Both transports against servers that demand a client certificate."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest

from tests.tracing.receivers import self_signed
from threadline.edges.export import settings
from threadline.edges.export.sender import open_transport


@pytest.fixture
def pem(tmp_path):
    return self_signed(tmp_path)


@contextmanager
def https(pem, page=b""):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            self.wfile.write(page)

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    context.load_cert_chain(pem)
    context.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def grpcs(pem):
    methods = {"Export": grpc.unary_unary_rpc_method_handler(lambda body, context: b"")}
    service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
    server, text = grpc.server(ThreadPoolExecutor(1), [service]), pem.read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(text, text)], text, True))
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


def verdict(port, protocol, pem, *options):
    with pytest.MonkeyPatch.context() as patch:
        values = {"ENDPOINT": f"https://127.0.0.1:{port}", "PROTOCOL": protocol} | dict.fromkeys(options, str(pem))
        for name, value in values.items():
            patch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        with closing(open_transport(settings.destination())) as transport:
            return transport.send(b"").verdict


@pytest.mark.parametrize(("serve", "protocol"), [(https, "http/protobuf"), (grpcs, "grpc")])
def test_the_server_is_verified_and_the_client_identifies_itself(pem, serve, protocol):
    with serve(pem) as port:
        assert verdict(port, protocol, pem, "CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE") == "accepted"
        assert verdict(port, protocol, pem, "CERTIFICATE") == "unavailable"
        assert verdict(port, protocol, pem, "CLIENT_KEY", "CLIENT_CERTIFICATE") == "unavailable"


def test_a_login_page_is_not_an_acceptance(pem):
    with https(pem, b"<html>Sign in</html>") as port:
        options = ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")
        assert verdict(port, "http/protobuf", pem, *options) == "unavailable"
