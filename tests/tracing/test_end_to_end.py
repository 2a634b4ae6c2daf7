"""What a collector gets from real workers on a real server."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support import until
from tests.tracing.journals import named, outline
from threadline.edges.export.protobuf import to_protobuf
from threadline.testing import Collector, call
from threadline.testing.collector import decode

APP = Path(__file__).with_name("app.py")


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


async def delivered(collector, session):
    """The session's spans at the collector, once every copy there is known to equal `session.trace()`."""
    made = decode(to_protobuf(await session.trace(), {}))
    await asyncio.to_thread(collector.wait_for, [span.span_id for span in made])
    received = {span.data for span in collector.spans if span.attributes.get("session.id") == session.id}
    assert received == {span.data for span in made}
    return collector.session(session.id)


async def test_a_killed_and_approved_session_is_one_trace(client, deploy, model, collector, sid):
    model.script = [call("crash"), call("refund"), "Refunded."]
    worker, session = deploy(APP, collector.env), client.session(sid, "support")
    await session.send("Refund me", wait=False)
    await until(lambda: not worker.running)
    worker.start()
    view = await session.wait()
    assert outline(await delivered(collector, session))[-1] == "    chat big"  # whole while it waits
    await session.approve(by="dana")

    spans = await delivered(collector, session)
    assert outline(spans) == [
        "session support",
        "  invoke_agent support [waiting]",
        "    chat big",
        "    execute_tool crash [killed]",
        "    execute_tool crash",
        "    chat big",
        "  wait approval refund [approve]",
        "  invoke_agent support",
        "    execute_tool refund",
        "    chat big",
    ]
    assert {span.trace_id for span in spans} == {view.trace_id}
    assert [(span.name, span.error) for span in spans if span.error] == [("execute_tool crash", "worker_lost")]
    assert named(spans, "wait approval refund")[0].attributes["threadline.by"] == "dana"


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_every_span_arrives_after_the_collector_was_away(client, deploy, model, collector, sid, protocol):
    model.script = [call("refund"), "Refunded."] * 2
    collector.stop()
    worker = deploy(APP, collector.grpc_env if protocol == "grpc" else collector.env)
    during_outage, during_503 = client.session(f"{sid}-1", "support"), client.session(f"{sid}-2", "support")
    await during_outage.send("Refund me")
    assert (await during_outage.approve()).status == "idle"
    await until(lambda: "Spans can't be sent" in worker.log)

    collector.answer(503)
    collector.start()
    await during_503.send("Refund me")
    assert (await during_503.approve()).status == "idle"
    await until(lambda: collector.requests)
    worker.kill()  # whatever it held in memory is gone
    assert not collector.spans

    collector.answer(200)
    worker.start()
    for session in (during_outage, during_503):
        spans = await delivered(collector, session)
        assert len(outline(spans)) == 7 and not any(span.error is not None for span in spans)


async def test_libraries_sub_agents_prompts_and_forks_find_their_places(client, deploy, model, collector, sid):
    model.script = [call("query"), call("fetch"), call("clerk", request="Go"), call("refund"), "Did.", "Done."]
    deploy(APP, collector.env)
    session = client.session(sid, "support")
    await session.send("Refund me")
    await session.fork(f"{sid}-fork")
    await session.approve()
    spans = await delivered(collector, session)
    assert [line for line in outline(spans) if "chat big" not in line] == [
        "session support",
        "  invoke_agent support [waiting]",
        "    execute_tool query",
        "      SELECT orders",
        "    execute_tool fetch",
        "      GET /orders",
        "    invoke_agent clerk [waiting]",
        "      chat small",
        "  wait approval refund [approve]",
        "  invoke_agent support",
        "    invoke_agent clerk",
        "      execute_tool refund",
        "      chat small",
    ]

    forked = await delivered(collector, client.session(f"{sid}-fork"))
    [root], [source] = named(forked, "session support"), named(spans, "session support")
    assert root.links == [(source.trace_id, source.span_id)] and root.trace_id != source.trace_id
    assert outline(forked)[0] == "session support"

    model.script = ["A joke."]
    graph = client.session(f"{sid}-graph", "jokes")
    await graph.start()
    assert outline(await delivered(collector, graph))[1:] == [
        "  invoke_workflow jokes",
        "    step write",
        "      chat small",
    ]


async def test_a_turns_own_trace_holds_its_libraries_spans_and_its_content(
    client, deploy, model, collector, sid, monkeypatch
):
    monkeypatch.setenv("THREADLINE_TRACE_PER", "turn")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    model.script = ["Hello.", call("query"), "One."]
    deploy(APP, collector.env)
    session = client.session(sid, "support")
    await session.send("Hello")
    await session.send("How many?")
    spans = await delivered(collector, session)
    [root], [tool], [own] = (named(spans, name) for name in ("turn support", "execute_tool query", "SELECT orders"))
    assert (own.trace_id, own.parent_id) == (root.trace_id, tool.span_id)
    assert tool.attributes["gen_ai.tool.call.result"] == "One row."
    leg = named(spans, "invoke_agent support")[1]
    assert json.loads(leg.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "How many?"
