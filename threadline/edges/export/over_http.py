"""OTLP over HTTP."""

import gzip
from typing import Any

import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from threadline.edges.export.credentials import provided
from threadline.edges.export.settings import Destination
from threadline.edges.export.transport import Answer, Verdict, accepted
from threadline.edges.retry_after import retry_after

_VERDICTS: dict[int, Verdict] = {400: "refused", 409: "refused", 413: "refused", 422: "refused", 500: "failed"}


class HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._to = destination
        provider = destination.credential_provider
        # A provider may give other exporters the same session, so nothing is set on it.
        self._session = provided(provider, requests.Session) if provider else requests.Session()
        self._headers = {"user-agent": "threadline", **destination.headers}
        json = destination.protocol == "http/json"
        self._headers["content-type"] = "application/json" if json else "application/x-protobuf"
        if destination.gzip:
            self._headers["content-encoding"] = "gzip"
        self._options: dict[str, Any] = {"timeout": destination.timeout, "verify": destination.certificate}
        if (provider or "authorization" in destination.headers) and not self._session.auth:
            self._options["auth"] = lambda request: request  # or a ~/.netrc would replace the header
        if destination.client_certificate and destination.client_key:
            self._options["cert"] = (destination.client_certificate, destination.client_key)

    def send(self, body: bytes) -> Answer:
        try:
            response = self._session.post(
                self._to.endpoint,
                data=gzip.compress(body, 3, mtime=0) if self._to.gzip else body,
                headers=dict(self._headers),
                allow_redirects=False,
                **self._options,
            )
        except Exception as error:  # a provider's session raises errors of its own when it can't get a token
            return Answer("unavailable", _cause(error))
        status, content_type = response.status_code, response.headers.get("content-type", "")
        if not 200 <= status < 300:
            return Answer(_VERDICTS.get(status, "unavailable"), f"HTTP {status}", retry_after(response.headers) or 0.0)
        if "html" in content_type and response.content.lstrip().startswith(b"<"):
            return Answer("unavailable", "it answered with a web page, so it is not an OTLP endpoint")
        reply = ExportTraceServiceResponse()
        try:
            if "json" in content_type:
                json_format.Parse(response.content, reply, ignore_unknown_fields=True)
            else:
                reply.ParseFromString(response.content)
        except (
            json_format.ParseError,
            DecodeError,
            ValueError,
        ):  # some backends answer in a form of their own
            return Answer("accepted")
        return accepted(reply.partial_success.rejected_spans, reply.partial_success.error_message)

    def close(self) -> None:
        self._session.close()


def _cause(error: BaseException) -> str:
    """The innermost error. The outer ones quote the URL, which can hold a secret."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    name = type(error).__name__
    return name if isinstance(error, requests.RequestException) else f"{name}: {error}"
