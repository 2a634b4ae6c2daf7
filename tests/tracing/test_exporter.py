"""The outbox, between a real store and a real collector."""

import threading
import time
from contextlib import closing

import pytest

from tests.support import until
from tests.tracing.journals import Journal, refunded
from threadline.edges.export import Exporter, exporter, settings
from threadline.edges.export.protobuf import to_protobuf
from threadline.edges.export.sender import open_transport
from threadline.edges.store import open_store, outbox
from threadline.edges.store.layout import CHECKPOINTS, SESSIONS
from threadline.errors import ThreadlineError
from threadline.testing.collector import Collector, decode

EACH_TRANSPORT = pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)


@pytest.fixture
def store(tmp_path):
    with closing(open_store(f"sqlite:{tmp_path}/store.db")) as store:
        yield store


@pytest.fixture
def collector(request, monkeypatch):
    protocol = getattr(request, "param", "http/protobuf")
    monkeypatch.setattr(exporter, "POLL", 0.05)
    with Collector() as collector:
        env = collector.grpc_env if protocol == "grpc" else collector.env
        for name, value in (env | {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}).items():
            monkeypatch.setenv(name, value)
        yield collector


def unsent(store):
    return {id for (id,) in store.db.query("SELECT id FROM sessions WHERE exported < seq")}


async def drain(store):
    async with Exporter.from_env(store).running():
        await until(lambda: not unsent(store))


def copies(spans):
    return sorted(span.data for span in spans)


def expected(*journals):
    return copies(decode(to_protobuf([span for journal in journals for span in journal.spans()], {})))


@pytest.mark.parametrize("collector", ["http/protobuf", "http/json", "grpc"], indirect=True)
async def test_sessions_go_in_one_request_with_the_settings_applied(store, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=open%20sesame")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    journals = [refunded(f"ticket-{n}", store) for n in range(5)]
    await drain(store)
    [request] = collector.requests
    assert (request.protocol, request.headers["x-api-key"]) == (
        settings.destination().protocol,
        "open sesame",
    )
    assert copies(collector.spans) == expected(*journals)
    assert collector.spans[0].resource == {"service.name": "shop"}


@EACH_TRANSPORT
@pytest.mark.parametrize("status", [302, 401, 403, 404, 429, 503])
async def test_a_batch_that_was_not_accepted_is_sent_again_as_the_same_bytes(store, collector, status):
    journals = [refunded("one", store), refunded("two", store)]
    collector.answer(lambda spans: 200 if collector.requests else status)
    await drain(store)
    first, second = collector.requests
    assert first.body == second.body and copies(collector.spans) == expected(*journals)


@EACH_TRANSPORT
async def test_nothing_is_lost_while_the_collector_is_down(store, collector, caplog):
    journal = Journal(store=store).chat()
    async with Exporter.from_env(store).running():
        await until(lambda: not unsent(store))
        collector.stop()
        journal.chat(3)
        await until(lambda: "Spans can't be sent" in caplog.text)
        collector.start()
        await until(lambda: not unsent(store))
    assert copies(collector.spans) == expected(journal)


@EACH_TRANSPORT
def test_the_delay_that_a_backend_asks_for_is_read(collector):
    collector.answer(429, retry_after=7)
    with closing(open_transport(settings.destination())) as transport:
        answer = transport.send(b"")
    assert (answer.verdict, answer.retry_after) == ("unavailable", 7)


async def test_a_retry_is_never_sooner_than_the_backend_asked(store, collector):
    times = []
    collector.answer(lambda spans: times.append(time.monotonic()) or (503, 200)[len(times) > 1], retry_after=1)
    refunded(store=store)
    await drain(store)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("collector", ["http/protobuf", "http/json", "grpc"], indirect=True)
async def test_a_partial_success_is_reported_and_not_retried(store, collector, caplog):
    collector.answer(200, rejected=2)
    refunded(store=store)
    await drain(store)
    assert len(collector.requests) == 1 and "left out 2 spans" in caplog.text


@EACH_TRANSPORT
async def test_a_batch_that_is_too_large_is_split(store, collector):
    collector.answer(lambda spans: 413 if len(spans) > 3 else 200)
    journals = [refunded(f"ticket-{n}", store) for n in range(3)]
    await drain(store)
    assert copies(collector.spans) == expected(*journals)


@EACH_TRANSPORT
async def test_one_refused_span_costs_only_itself(store, collector, caplog):
    journals = [refunded(f"ticket-{n}", store) for n in range(3)]
    bad = journals[1].spans()[3].span_id
    collector.answer(lambda spans: 400 if any(span.span_id == bad for span in spans) else 200)
    await drain(store)
    others = {span.span_id for journal in journals for span in journal.spans()} - {bad}
    assert sorted(span.span_id for span in collector.spans) == sorted(others)
    assert f'Span {bad} of session "ticket-1" is skipped' in caplog.text


@pytest.mark.parametrize("status", [400, 500])
async def test_a_backend_that_refuses_everything_for_a_while_loses_nothing(store, collector, status):
    journals = [refunded("one", store), refunded("two", store)]
    collector.answer(lambda spans: status if len(collector.requests) < 70 else 200)
    await drain(store)
    assert copies(collector.spans) == expected(*journals)


async def test_a_session_that_breaks_the_backend_is_kept_and_blocks_no_other(store, collector):
    refunded("a-bad-one", store)
    collector.answer(lambda spans: 500 if spans[0].attributes["session.id"] == "a-bad-one" else 200)
    journals = [refunded("early", store)]
    async with Exporter.from_env(store).running():
        await until(lambda: unsent(store) == {"a-bad-one"})
        journals.append(refunded("late", store))
        await until(lambda: unsent(store) == {"a-bad-one"})
    assert copies(collector.spans) == expected(*journals)


async def test_a_damaged_journal_blocks_no_other(store, collector, caplog):
    refunded("damaged", store)
    journal = refunded("sound", store)
    store.db.write([CHECKPOINTS.where(session="damaged", seq=3).delete()])
    async with Exporter.from_env(store).running():
        await until(lambda: unsent(store) == {"damaged"})
    assert copies(collector.spans) == expected(journal) and "threadline rebuild damaged" in caplog.text


async def test_another_worker_goes_on_where_the_last_stopped(store, collector):
    journal = Journal(store=store).send().say("", "refund")
    await drain(store)
    journal.signal("approve", ask="a1").finish().say("Done.")
    fork = journal.fork("fork", at=2)
    await drain(store)
    assert copies(collector.spans) == expected(journal, fork)


async def test_a_backlog_goes_in_bounded_batches_with_a_small_cache(store, collector, monkeypatch):
    for name, value in {"BATCH": 40, "SESSIONS": 4, "CACHED": 5}.items():
        monkeypatch.setattr(exporter, name, value)
    journals = [Journal(f"ticket-{n}", store=store).chat(60 if n == 3 else 2) for n in range(14)]
    await drain(store)
    assert copies(collector.spans) == expected(*journals)
    assert max(len(request.spans) for request in collector.requests) <= 44


async def test_workers_share_the_work_without_sending_a_span_twice(store, collector):
    workers = [Exporter.from_env(store) for _ in range(3)]
    journals = [Journal(f"ticket-{n}", store=store) for n in range(20)]
    async with workers[0].running(), workers[1].running(), workers[2].running():
        for number, journal in enumerate(journals * 4):
            journal.chat()
            workers[number % 3].nudge()
        await until(lambda: not unsent(store))
    assert copies(collector.spans) == expected(*journals)


async def test_a_dead_workers_lease_is_taken_over(store, collector, monkeypatch):
    monkeypatch.setattr(outbox, "LEASE", 0.3)
    journal = refunded(store=store)
    assert outbox.Outbox(store.db).claim("", 10)
    await drain(store)
    assert copies(collector.spans) == expected(journal)


async def test_a_slow_backend_keeps_the_lease_alive_and_does_not_hold_up_stopping(store, collector, monkeypatch):
    monkeypatch.setattr(exporter, "LEASE", 0.1)
    monkeypatch.setattr(exporter, "FLUSH", 0.1)
    reached, released = threading.Event(), threading.Event()
    collector.answer(lambda spans: reached.set() or (released.wait(60) and 200))
    refunded(store=store)
    async with Exporter.from_env(store).running():
        await until(reached.is_set)
        lease = store.db.query("SELECT lease_until FROM sessions")
        await until(lambda: store.db.query("SELECT lease_until FROM sessions") > lease)
    assert unsent(store) == {"ticket"}
    released.set()
    await until(lambda: not unsent(store))


async def test_stopping_sends_what_is_left(store, collector, monkeypatch):
    monkeypatch.setattr(exporter, "POLL", 600)
    async with Exporter.from_env(store).running():
        journal = refunded(store=store)
    assert copies(collector.spans) == expected(journal)


async def test_an_id_that_is_deleted_and_used_again_gets_its_new_trace(store, collector):
    first = Journal(store=store).chat()
    async with Exporter.from_env(store).running():
        await until(lambda: not unsent(store))
        store.db.write([SESSIONS.where().delete(), CHECKPOINTS.where().delete()])
        second = Journal(store=store).advance(seconds=60).chat(3)
        await until(lambda: not unsent(store))
    assert copies(collector.spans) == expected(first, second)


@EACH_TRANSPORT
def test_a_command_can_send_spans_once_and_is_told_if_they_did_not_arrive(store, collector):
    journal = refunded()
    Exporter.from_env(store).send(journal.spans())
    assert copies(collector.spans) == expected(journal)
    collector.answer(401)
    with pytest.raises(ThreadlineError, match=r"HTTP 401|UNAUTHENTICATED"):
        Exporter.from_env(store).send(journal.spans())
