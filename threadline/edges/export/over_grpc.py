"""OTLP over gRPC."""

import logging
from contextlib import suppress
from pathlib import Path

import grpc  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from threadline.edges.export.credentials import provided
from threadline.edges.export.settings import Destination
from threadline.edges.export.transport import Answer, Verdict, accepted

log = logging.getLogger("threadline.export")

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_VERDICTS: dict[str, Verdict] = {"INVALID_ARGUMENT": "refused", "INTERNAL": "failed", "UNKNOWN": "failed"}
_OPTIONS = [("grpc.primary_user_agent", "threadline"), ("grpc.use_local_subchannel_pool", 1)]


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self._to = destination
        self._channel: grpc.Channel | None = None
        self._credentials: grpc.ChannelCredentials | None = None
        if (provider := destination.credential_provider) and destination.secure:
            self._credentials = provided(provider, grpc.ChannelCredentials)
        elif provider:
            log.warning('The credential provider "%s" is not used: gRPC needs an https endpoint for it.', provider)

    def send(self, body: bytes) -> Answer:
        self._channel = self._channel or self._connect()
        export = self._channel.unary_unary(_METHOD, response_deserializer=ExportTraceServiceResponse.FromString)
        try:
            reply = export(body, timeout=self._to.timeout, metadata=tuple(self._to.headers.items()))
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than max" in details  # else a rate limit
            if code == "UNAVAILABLE":  # a channel's own backoff grows to two minutes, and would add to ours
                self.close()
            verdict = "refused" if too_large else _VERDICTS.get(code, "unavailable")
            return Answer(verdict, f"gRPC {code} {details[:300]!r}", _retry_delay(error))
        return accepted(reply.partial_success.rejected_spans, reply.partial_success.error_message)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _connect(self) -> grpc.Channel:
        to = self._to
        compression = grpc.Compression.Gzip if to.gzip else None
        if not to.secure:
            return grpc.insecure_channel(to.endpoint, _OPTIONS, compression)
        if self._credentials:
            return grpc.secure_channel(to.endpoint, self._credentials, _OPTIONS, compression)
        files = (to.certificate, to.client_key, to.client_certificate)
        credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        return grpc.secure_channel(to.endpoint, credentials, _OPTIONS, compression)


def _retry_delay(error: grpc.RpcError) -> float:
    info = error_details_pb2.RetryInfo()
    if details := dict(error.trailing_metadata() or ()).get("grpc-status-details-bin"):
        with suppress(DecodeError):
            for detail in status_pb2.Status.FromString(details).details:
                detail.Unpack(info)
    return float(info.retry_delay.ToTimedelta().total_seconds())
