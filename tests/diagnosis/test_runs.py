"""Running the detectors over a store: what is read again, users' detectors, groups, and the tracing backend."""

import asyncio
import socket

import pytest

from tests.diagnosis.support import alter, looping, places
from tests.support import cli, cli_json
from tests.tracing.journals import Journal
from threadline.diagnosis.patterns import find_patterns, group, reporting
from threadline.edges.export import redactor, settings
from threadline.errors import DefinitionError, NotFound
from threadline.testing import Collector


async def reads(client, **options):
    """How many journals a run reads."""
    totals = [0]
    await find_patterns(client, on_progress=lambda done, total: totals.append(total), **options)
    return totals[-1]


@pytest.mark.all_stores
async def test_a_second_run_reads_only_what_changed_and_finds_the_same(offline):
    journals = [Journal(f"s{number}", store=offline.store).chat() for number in range(5)]
    looping(journals[0])
    first = await find_patterns(offline)
    assert await reads(offline) == 0 and await find_patterns(offline) == first
    looping(journals[1])
    journals[0].chat()
    assert await reads(offline) == 2
    (found,) = group(await find_patterns(offline))
    assert (found.kind, found.step, found.count, found.sessions) == ("loop", "look_up", 2, ["s0", "s1"])
    assert found.first_seen == first[0].at


@pytest.mark.all_stores
async def test_tampering_after_a_run_is_seen_by_id_or_rescan_and_clears_when_mended(offline):
    for name in "ab":
        Journal(name, store=offline.store).chat()
    assert await places(offline) == []
    for name in "ab":
        alter(offline.store, name, 1, "Hello", "Howdy")
    assert await places(offline, "a") == [("state_corruption", "a", "1")]
    assert len(await places(offline, rescan=True)) == 2
    alter(offline.store, "a", 1, "Howdy", "Hello")
    assert await places(offline) == [("state_corruption", "b", "1")]
    with pytest.raises(NotFound):
        await find_patterns(offline, "nobody")


def mentions(word):
    def detect(journal):
        for event in journal.events:
            if event.entry.type == "received" and word in event.entry.message.content:
                yield journal.finding("mention", event, f"The user said {word}.", word=word)

    return detect


async def test_a_users_detector_runs_once_a_journal_until_it_changes(offline):
    Journal("s", store=offline.store).chat(text="I want a lawyer").chat(text="or the press")
    assert await places(offline, detectors=[mentions("lawyer")]) == [("mention", "s", "1")]
    assert await places(offline) == []
    assert await reads(offline, detectors=[mentions("lawyer")]) == 0
    assert await places(offline, detectors=[mentions("press")]) == [("mention", "s", "3")]
    assert len(await places(offline, detectors=[mentions("press"), mentions("lawyer")])) == 2
    with pytest.raises(DefinitionError, match='failed on session "s": ZeroDivisionError'):
        await find_patterns(offline, detectors=[lambda journal: 1 / 0])


APP = """
from tests.tracing.journals import support
from threadline.diagnosis.patterns import detector

@detector
def echo(journal):
    yield journal.finding("echo", journal.events[-1], journal.state.reply)
"""


async def test_the_command_groups_filters_and_runs_an_applications_detectors_and_text_stays_text(offline, tmp_path):
    looping(Journal("s", store=offline.store)).chat(text="[red]\x1b[2J")
    (tmp_path / "app.py").write_text(APP)
    shown, groups, wrong = await asyncio.gather(
        cli("patterns", "--app", tmp_path / "app.py"),
        cli_json("patterns", "--groups", "--kind", "loop"),
        cli("patterns", "--stuck-after", "soon"),
    )
    assert "1 loop" in shown.stdout and "1 echo" in shown.stdout and r"[red]\x1b[2J" in shown.stdout
    assert [(found["kind"], found["count"], found["sessions"]) for found in groups] == [("loop", 1, ["s"])]
    assert wrong.returncode == 1 and wrong.stderr.count("\n") == 1


@pytest.fixture
def collector(monkeypatch):
    with Collector() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


async def test_a_finding_becomes_one_span_in_its_trace_with_content_only_on_opt_in(offline, collector, monkeypatch):
    journal = looping(Journal("s", store=offline.store))
    for options in ({}, {}, {"session": "s"}, {"rescan": True}):
        await find_patterns(offline, **options)
    (span,) = collector.spans
    root = journal.spans()[0]
    assert (span.name, span.trace_id, span.parent_id) == ("pattern loop", root.trace_id, root.span_id)
    assert b"lost in the post" not in collector.requests[0].body

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    looping(journal)
    await find_patterns(offline)
    assert (
        len(collector.spans) == 2 and "lost in the post" in collector.spans[1].attributes["threadline.pattern.summary"]
    )

    redactor.require_redaction(offline.store)
    looping(Journal("bare", store=offline.store).signal("message", text="Hi", labels={"tenant": "acme"}).say("Hi"))
    await find_patterns(offline)
    offline.tracing = settings.trace_options(lambda text: text.replace("post", "####"))
    looping(Journal("masked", store=offline.store))
    await find_patterns(offline)
    bare, masked = (span.attributes for span in collector.spans[2:])
    assert bare["threadline.label.tenant"] == "acme" and "threadline.pattern.summary" not in bare
    assert "lost in the ####" in masked["threadline.pattern.summary"] and "the post" not in str(masked)


@pytest.mark.all_stores
async def test_a_backend_that_is_down_silent_or_choosy_loses_nothing(offline, collector, monkeypatch, caplog):
    waiting = Journal("waiting", store=offline.store).send().say("", "refund")
    for name in "abc":
        looping(Journal(name, store=offline.store))
    collector.stop()
    assert len(await find_patterns(offline, now=waiting.now.replace(year=2031))) == 4
    assert "4 findings haven't reached" in caplog.text
    waiting.signal("reject", ask="a1")

    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        patch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
        patch.setattr(reporting, "PATIENCE", 0.1)
        assert len(await find_patterns(offline)) == 3

    collector.start()
    collector.answer(lambda spans: 400 if any(span.attributes["session.id"] == "b" for span in spans) else 200)
    await find_patterns(offline)
    assert len(collector.spans) == 3
    collector.answer(200)
    await find_patterns(offline)
    assert sorted(span.attributes["session.id"] for span in collector.spans) == ["a", "b", "c", "waiting"]
