"""The recipes of docs/backends.md, each against a stand-in for its backend."""

import re
import sys
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import grpc
import pytest
import requests

from tests.support import ROOT, until
from tests.tracing.journals import Journal, named, refunded
from tests.tracing.receivers import CloudTrace, LangSmith, PromptLayer, self_signed
from tests.tracing.test_exporter import copies, drain, unsent
from threadline.edges.export import Exporter, exporter, settings
from threadline.edges.export.protobuf import to_protobuf
from threadline.edges.store import open_store
from threadline.errors import SettingError
from threadline.logic.spans import trace
from threadline.testing.collector import Collector, decode

ENDPOINT = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"


@pytest.fixture
def store(tmp_path):
    with closing(open_store(f"sqlite:{tmp_path}/store.db")) as store:
        yield store


@pytest.fixture
def follow(monkeypatch):
    """Set a recipe's variables. Only the scheme and the host are changed."""
    monkeypatch.setattr(exporter, "POLL", 0.02)
    monkeypatch.setattr(exporter, "_backoff", lambda failures, longest: 0.02)

    def follow(heading, receiver, address, blocks=1):
        section = (ROOT / "docs/backends.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:blocks])
        env = dict(re.findall(r"^export (\w+)=(\S+)$", script, re.MULTILINE))
        origin = f"https://{receiver.host}"
        assert env[ENDPOINT].startswith(f"{origin}/")
        env[ENDPOINT] = address + env[ENDPOINT].removeprefix(origin)
        env |= {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY", "OTEL_BSP_SCHEDULE_DELAY": "10"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)

    return follow


@pytest.fixture
def providers(tmp_path, monkeypatch):
    """Entry points with the names of Google's. A test says what they do."""
    info = tmp_path / "stand_in-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: stand-in\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\n"
        "gcp_http_credentials = stand_in:http\ngcp_grpc_credentials = stand_in:grpc\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "stand_in", module := SimpleNamespace())
    return module


def expected(*journals):
    spans = [span for journal in journals for span in trace(journal.checkpoints, settings.trace_options())]
    return copies(decode(to_protobuf(spans, {})))


def bulky(store):
    """Text that takes six bytes a character as JSON or four as UTF-8, and more attributes than one group may have."""
    labels = {f"key{n}": "😀" * 200 for n in range(16)}
    long = Journal("long", store=store).signal("message", text="\1" * 20_000, labels=labels)
    calls = [("😀" * 300, {"order": "😀" * 1000})] * 32
    return long.say("😀" * 20_000, *calls).say("😀" * 20_000).chat(110)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_cloud_trace_gets_every_span_within_its_limits_while_tokens_expire(
    protocol, store, follow, providers, tmp_path, caplog
):
    pytest.importorskip("google.auth")
    from google.auth.transport.grpc import AuthMetadataPlugin
    from google.auth.transport.requests import AuthorizedSession, Request
    from google.oauth2.credentials import Credentials

    google, pem = CloudTrace(), self_signed(tmp_path)
    with google.over_http() as http, google.over_grpc(pem) as secure:
        user = Credentials(None, refresh_token="r", token_uri=f"{http}/token", client_id="c", client_secret="s")
        providers.http = lambda: AuthorizedSession(user)
        providers.grpc = lambda: grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials(pem.read_bytes()),
            grpc.metadata_call_credentials(AuthMetadataPlugin(user, Request())),
        )
        follow("Google Cloud Trace", google, *((http, 1) if protocol == "http" else (secure, 2)))
        assert settings.destination().protocol.startswith(protocol)
        journals = [bulky(store)]
        async with Exporter.from_env(store).running():
            await until(lambda: not unsent(store))
            assert sum(len(span.attributes) for span in google.spans) > 8192 and google.issued == 1

            google.token, user.expiry, google.issuing = None, datetime(2000, 1, 1), False
            journals.append(refunded(store=store))
            await until(lambda: "Spans can't be sent" in caplog.text)
            google.issuing = True
            await until(lambda: not unsent(store))
    assert (google.refusals, google.issued) == ([], 2)
    assert copies(google.spans) == expected(*journals)
    assert "characters left out]" in named(google.spans, "chat big")[0].attributes["gen_ai.input.messages"]


def test_a_provider_that_cannot_work_stops_the_worker_at_its_start(store, providers, monkeypatch):
    def refusal(name):
        monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", name)
        with pytest.raises(SettingError) as raised:
            Exporter.from_env(store)
        return str(raised.value)

    monkeypatch.setenv(ENDPOINT, "http://127.0.0.1:9/v1/traces")
    providers.grpc = grpc.ssl_channel_credentials
    assert re.search('"gcp" is not installed .*gcp_http_credentials', refusal("gcp"))
    assert "can't be imported" in refusal("gcp_http_credentials")
    assert "gave a ChannelCredentials, and this protocol needs a Session" in refusal("gcp_grpc_credentials")
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "own")
    assert settings.destination().credential_provider == "own"


async def test_spans_wait_for_a_provider_that_fails_at_first(store, providers, follow, monkeypatch, caplog):
    sessions, journal = {}, refunded(store=store)
    providers.http = lambda: sessions["ready"]
    with Collector() as collector:
        monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "gcp_http_credentials")
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        async with Exporter.from_env(store).running():
            await until(lambda: re.search("Spans can't be sent .*KeyError: 'ready'", caplog.text))
            assert collector.requests == []
            sessions["ready"] = requests.Session()
            await until(lambda: not unsent(store))
    assert copies(collector.spans) == expected(journal)


async def test_langsmith_gets_a_session_that_is_longer_than_a_trace_may_be(store, follow, caplog):
    langsmith = LangSmith()
    langsmith.max_runs, langsmith.limited = 12, True  # 25,000 spans would take the test too long to make
    with langsmith.over_http() as address:
        follow("LangSmith", langsmith, address)
        journal = refunded(store=store).chat(10)
        async with Exporter.from_env(store).running():
            await until(lambda: langsmith.refusals)
            langsmith.limited = False
            await until(lambda: not unsent(store))
            assert copies(langsmith.spans) == expected(journal) and set(langsmith.refusals) == {"rate"}

            journal.send().say("", *["look_up"] * 12)
            while journal.running()[0].name != "model":
                journal.finish(value="paid")
            journal.say("Done.")
            await until(lambda: journal.chat() and "is skipped" in caplog.text)
    assert langsmith.project == "YOUR_PROJECT"
    assert {span.attributes["langsmith.metadata.thread_id"] for span in langsmith.spans} == {"ticket"}


async def test_promptlayer_gets_model_calls_and_a_closed_trace_blocks_no_other(store, follow, monkeypatch, caplog):
    promptlayer = PromptLayer()
    with promptlayer.over_http() as address:
        follow("PromptLayer", promptlayer, address)
        journals = [refunded(store=store), Journal("closed", store=store).chat()]
        with monkeypatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "X-API-KEY=wrong")
            async with Exporter.from_env(store).running():
                await until(lambda: "HTTP 401" in caplog.text)
        await drain(store)
        assert copies(promptlayer.spans) == expected(*journals)

        promptlayer.closed = [journals[1].state.trace_id]
        journals[1].chat()
        async with Exporter.from_env(store).running():
            await until(lambda: journals[0].chat() and "closed" not in unsent(store))
    assert 'of session "closed" is skipped' in caplog.text and "HTTP 409" in caplog.text
    read = ["request.model", "provider.name", "operation.name", "usage.input_tokens", "input.messages"]
    assert {f"gen_ai.{name}" for name in read} <= named(promptlayer.spans, "chat big")[0].attributes.keys()
