"""The trace, history, prompts, stream and terminal, for hosted sessions."""

import json

import pytest

from tests.hosts import desk as d
from tests.hosts.tiny import tiny
from threadline import Rules
from threadline.cli import render, waterfall
from threadline.errors import ForkWarning
from threadline.journal.records import Call, Definition, Message, StepSpec, ToolSpec
from threadline.logic import views
from threadline.logic.diagram import mermaid
from threadline.logic.misfits import looks_wrong
from threadline.logic.sent import described
from threadline.logic.spans import TraceOptions, to_otlp_json, trace
from threadline.logic.spans.content import _Show
from threadline.logic.state import fold
from threadline.logic.streaming import StreamReader
from threadline.testing import local

CONTENT = TraceOptions(content=True)


@pytest.fixture
async def client():
    async with local(*d.PROGRAMS) as opened:
        yield opened


@pytest.fixture
async def paid(client):
    session = client.session("s", "desk")
    await session.send("Pay card 4111")
    await session.approve(by="dana")
    return session


def tree(spans):
    by_id = {span.span_id: span for span in spans}
    return [(by_id[span.parent_id].name, span.name, span.outcome) for span in spans if span.role == "attempt"]


async def streamed(session, cursor="1.0.0.0"):
    return StreamReader(cursor, None).take(session.id, await session.checkpoints(), None)


def texts(events):
    return [event.text for event in events if event.type == "text"]


# The trace


async def test_calls_stand_under_the_step_or_the_tool_that_made_them(paid):
    spans = await paid.trace()
    assert tree(spans) == [
        ("step desk", "chat gpt-4o-mini", "ok"),
        ("invoke_agent desk", "step desk", "ok"),
        ("execute_tool delegate", "chat gpt-4o-mini", "ok"),
        ("step act", "execute_tool delegate", "waiting"),
        ("invoke_agent desk", "step act", "waiting"),
        ("execute_tool delegate", "execute_tool pay", "ok"),
        ("step act", "execute_tool delegate", "ok"),
        ("invoke_agent desk", "step act", "ok"),
        ("step conclude", "chat gpt-4o-mini", "ok"),
        ("invoke_agent desk", "step conclude", "ok"),
    ]
    assert len({span.trace_id for span in spans}) == 1 and len({span.span_id for span in spans}) == len(spans)
    assert not any(span.error or span.events for span in spans)
    chats = [span for span in spans if span.name.startswith("chat")]
    assert [span.attributes["gen_ai.agent.name"] for span in chats] == ["clerk", "payer", "clerk"]


async def test_usage_is_on_each_model_call_and_once_in_its_leg(paid):
    spans = await paid.trace()
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 30
    totals = [(span.role, total) for span in spans if (total := span.attributes.get("threadline.total.input_tokens"))]
    assert totals == [("leg", 20), ("leg", 10)]


async def test_a_model_call_shows_what_is_new_to_its_agent(paid):
    spans = trace(await paid.checkpoints(), CONTENT)
    first, _, last = (span.attributes for span in spans if span.name.startswith("chat"))
    assert "Pay card 4111" in first["gen_ai.input.messages"] and "Be brief." in first["gen_ai.system_instructions"]
    assert [message["role"] for message in json.loads(last["gen_ai.input.messages"])] == ["tool"]
    assert (last["threadline.input.offset"], "It is paid." in last["gen_ai.output.messages"]) == (2, True)


async def test_content_is_opt_in_and_redacted_and_never_the_frameworks_own(paid):
    def exported(options):
        return json.dumps(to_otlp_json(trace(journal, options), {}))

    journal = await paid.checkpoints()
    assert d.SAVED_ONLY not in exported(CONTENT) and "card 4111" in exported(CONTENT)
    for options in (TraceOptions(), TraceOptions(content=True, redact=lambda text: text.replace("card", "***"))):
        assert "card" not in exported(options)


async def test_a_pause_has_a_mark_and_a_wait(client):
    session = client.session("s", "letter")
    await session.start({"amount": 3})
    await session.approve()
    spans = await session.trace()
    by_id = {span.span_id: span for span in spans}
    pause, wait = (span for span in spans if span.name.endswith("review"))
    assert (pause.name, by_id[pause.parent_id].outcome, wait.name) == (
        "pause review",
        "waiting",
        "wait question review",
    )


async def test_a_call_past_its_time_is_an_error_under_its_step():
    async def stuck(scope, values):
        await scope.call("hang")

    async with local(tiny(stuck, tools=[d.hang], rules={"hang": Rules(timeout=0.05)})) as client:
        await client.session("s", "tiny").start({})
        assert tree(await client.session("s").trace())[0] == ("step tiny", "execute_tool hang", "failed")


async def test_a_handoff_and_a_guardrail_show_everywhere(client):
    session = client.session("s", "guarded")
    await session.send("a")
    spans, events = await session.trace(), await streamed(session)
    assert [span.attributes["threadline.handoff.from"] for span in spans if "handoff" in span.name] == ["echo"]
    assert [span.name for span in spans if span.attributes.get("threadline.check.verdict")] == ["step conclude"]
    assert [(event.type, event.text) for event in events if event.type != "step"] == [
        ("text", "It is paid."),
        ("handoff", ""),
        ("reset", ""),
        ("text", "I can't say."),
    ]
    assert [line for item in await session.history() for line in item.events][1:] == [
        "echo handed the conversation to conclude",
        "a guardrail blocked the message or its reply",
    ]


def test_calls_past_the_limit_of_a_message_are_counted():
    message = Message(role="assistant", tool_calls=[Call(id=str(n), name="pay", arguments="{}") for n in range(40)])
    [shown] = json.loads(_Show(CONTENT).messages([message]))
    assert (len(shown["parts"]), shown["parts"][-1]["content"]) == (33, "[tool calls left out: 8]")


# History and prompts


async def test_history_tells_each_change_and_no_pause_as_a_fault(paid):
    history = await paid.history()
    assert [(change.writer, change.field) for item in history for change in item.changes] == [
        ("input", "messages"),
        ("desk", "messages"),
        ("delegate", "messages"),
        ("act", "state"),
        ("conclude", "messages"),
    ]
    assert [line for item in history for line in item.events][1:] == [
        'ask a1: Run pay with {"card":"4111","amount":9}? It is over the limit. '
        "It is called inside delegate, whose own code then runs again.",
        "ask a1 approved by dana",
        'pay {"card":"4111","amount":9} returned: paid 9',
    ]


async def test_the_changes_in_history_add_up_to_the_conversation_at_every_checkpoint(client):
    parrot, desk = client.session("p", "parrot"), client.session("d", "desk")
    for text in "abc":
        await parrot.send(text)
    await parrot.edit({"messages": [{"role": "user", "content": "z"}]})
    await desk.send("Pay")
    await desk.cancel()
    await desk.edit({"state": {"paid": 7}})
    for session in (parrot, desk):
        messages, journal = [], await session.checkpoints()
        for item in await session.history():
            for change in (change for change in item.changes if change.field == "messages"):
                messages = change.value if change.op == "set" else messages + change.value
            assert messages == views.values(fold(journal[: int(item.id)]))["messages"]
    edits = [
        span.attributes["threadline.fields"]
        for s in (parrot, desk)
        for span in await s.trace()
        if span.name == "edited"
    ]
    assert edits == [("messages",), ("state",)]


async def test_prompts_are_the_requests_that_the_framework_made(paid):
    first, inner, last = await paid.prompts()
    assert (first.agent, inner.agent, last.model) == ("clerk", "payer", "gpt-4o-mini")
    assert (last.instructions, last.tools) == ("Be brief.", ["pay"])
    assert [message.content for message in last.messages] == ["Pay card 4111", "One moment.", "paid 9"]


# The stream


async def test_the_stream_has_each_spoken_text_once_and_no_failure(paid):
    events = await streamed(paid)
    assert texts(events) == ["One moment.", "It is paid."]
    assert "failed" not in [event.phase for event in events]
    [outer] = {event.step for event in events if event.name == "delegate"}
    assert {event.parent for event in events if event.name == "pay" or event.agent == "payer"} == {outer}


async def test_a_reply_that_no_model_spoke_is_sent_at_the_end_of_its_turn(client):
    session = client.session("s", "parrot")
    await session.send("a")
    await session.send("a")
    assert texts(await streamed(session)) == ["You said a."] * 2


@pytest.mark.parametrize("program", ["desk", "parrot", "guarded"])
async def test_a_stream_goes_on_from_any_cursor(client, program):
    session = client.session("s", program)
    if (await session.send("a")).asks:
        await session.cancel()
    events = await streamed(session)
    for index, event in enumerate(events):
        rest = await streamed(session, event.cursor)
        assert texts(rest) == texts(events[index + 1 :])
        assert all(later in rest for later in events[index + 1 :])


async def test_a_cancel_ends_the_calls_that_were_open(client):
    session = client.session("s", "desk")
    await session.send("Pay")
    await session.cancel()
    assert [(event.name, event.phase, event.error) for event in (await streamed(session))[-2:]] == [
        ("delegate", "finished", True),
        ("pay", "finished", True),
    ]


# The terminal, forks and the rest


async def test_the_terminal_shows_a_hint_and_prints_a_reply_once(client, capsys):
    render.console.cache_clear()
    session = client.session("s", "desk")
    render.session(await session.send("Pay"))
    assert "It is over the limit." in capsys.readouterr().out
    await session.approve(wait=False)
    assert await render.live(session)
    assert capsys.readouterr().out.splitlines() == ["· delegate", "· pay", "It is paid."]
    render.console().print(waterfall.render(await session.trace()))
    drawn = capsys.readouterr().out
    assert "payer: chat" in drawn and "36 tokens" in drawn and "failed" not in drawn


async def test_a_fork_warns_of_the_calls_with_effects_and_has_a_trace_of_its_own(paid):
    waiting = next(item.id for item in await paid.history() if item.status == "waiting")
    with pytest.warns(ForkWarning, match="has already run delegate, pay after"):
        fork = await paid.fork("f", at=waiting)
    await fork.approve()
    assert ("execute_tool delegate", "execute_tool pay", "ok") in tree(await fork.trace())


async def test_a_change_to_a_fixed_call_looks_wrong(client):
    session = client.session("s", "letter")
    await session.start({"amount": 3})
    [ask] = (await session.approve()).asks
    state, stamp = fold(await session.checkpoints()), {"id": "x", "by": "dana", "at": client.now}
    assert looks_wrong(state, ask, described("approve", stamp | {"arguments": {"amount": 1}}, ask.seal))
    assert not looks_wrong(state, ask, described("approve", stamp, ask.seal))


def test_a_diagram_has_the_frameworks_steps_and_the_gates_of_its_tools():
    steps = [StepSpec(name="model", start=True, goes_to=["tools"]), StepSpec(name="tools")]
    tools = [ToolSpec(name="pay", description="", parameters={}, approval="always")]
    drawn = mermaid(Definition(name="desk", kind="agent", host="tiny", steps=steps, tools=tools))
    assert "n0 -.-> n1" in drawn and "host <-.->|approval| t0" in drawn
    assert 'n0["pay"]' in mermaid(d.letter.definition)
