"""TLS and API keys, by the SDK's own settings, through a proxy that demands both."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.storage.helpers import jobs
from tests.tracing.test_tls import pem  # noqa: F401
from threadline import Client
from threadline.errors import ThreadlineError
from threadline.testing import worker


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, channel):
        self._channel = channel

    def service(self, details):
        def forward(request, context):
            if dict(details.invocation_metadata).get("authorization") != "Bearer right-key":
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong API key")
            call = self._channel.unary_unary(details.method).future(request, timeout=min(context.time_remaining(), 70))
            context.add_callback(call.cancel)
            try:
                return call.result()
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(forward)


@pytest.fixture
def remote(env, server, pem, monkeypatch):  # noqa: F811
    data = pem.read_bytes()
    with grpc.insecure_channel(server.address) as channel:
        gateway = grpc.server(ThreadPoolExecutor(64), [Gateway(channel)])
        port = gateway.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(data, data)], data, True))
        gateway.start()
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{port}")
        monkeypatch.setenv("TEMPORAL_API_KEY", "right-key")
        for name in ("SERVER_CA_CERT", "CLIENT_CERT", "CLIENT_KEY"):
            monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(pem))
        yield
        gateway.stop(0).wait()


async def test_a_session_runs_over_mutual_tls_with_an_api_key(remote, sid, monkeypatch):
    async with worker(jobs) as client:
        assert (await client.session(sid, jobs).start({"text": "far away"})).state["lines"] == ["0 far away"]

    monkeypatch.setenv("TEMPORAL_API_KEY", "wrong-key")
    with pytest.raises(ThreadlineError, match="wrong API key") as raised:
        await Client().session(sid).start()
    assert "wrong-key" not in str(raised.value)
