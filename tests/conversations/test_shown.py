"""A conversation in `history`, the trace, the page's story, the terminal and the diagram."""

import json
from types import SimpleNamespace

import pytest
from rich.console import Console

from tests.conversations.chat import Chat
from tests.conversations.walks import eventful, screen, team, walk
from tests.engine.driver import readers
from threadline.cli import render, waterfall
from threadline.logic.diagram import mermaid
from threadline.web.story import Story
from threadline.web.talk import pending

TO_BILLING = ("transfer_to_billing", "{}")


@pytest.fixture(scope="module")
def chat():
    return eventful()


def story(chat):
    told = Story()
    for checkpoint in chat.journal:
        told.add(checkpoint)
    return told


def messages(chat):
    lines = [line for line in story(chat).places.session.lines if line.message and line.message.role != "tool"]
    return [(line.speaker, line.message.content, line.label) for line in lines if line.message.content]


def test_history_tells_what_became_of_each_message(chat):
    events = [event for checkpoint in readers.history(chat.journal) for event in checkpoint.events]
    wanted = [
        "a history of 1 message was imported by dana",
        "message held for check_input: evil",
        'check_input blocked "evil", saying "No."',
        'check_input replaced "Refund 4111" with "Refund ####"',
        'check_output passed "One moment."',
        "triage handed the conversation to billing",
        "message queued to answer ask a1: A1",
        "message answers ask a1: A1",
        "message queued to steer: Quickly",
        "message steers the turn: Quickly",
        "message queued to interrupt: Stop",
        "the reply was interrupted, and what had been streamed is kept",
        "interrupted by a message from dana",
    ]
    assert [event for event in events if event in wanted] == wanted


def test_the_trace_has_verdicts_handoffs_and_agents_and_no_error(chat):
    spans = readers.trace(chat.journal)
    verdicts = [(s.name, found) for s in spans if (found := s.attributes.get("threadline.check.verdict"))]
    assert verdicts[:3] == [("check_input", "blocked"), ("check_input", "replaced"), ("check_output", "passed")]
    [handoff] = [span.attributes for span in spans if span.name == "handoff to billing"]
    assert (handoff["threadline.handoff.from"], handoff["threadline.handoff.to"]) == ("triage", "billing")
    agents = {span.name: span.attributes["gen_ai.agent.name"] for span in spans if span.role in ("attempt", "settled")}
    assert [agents[name] for name in ("chat t", "chat b", "execute_tool which")] == ["triage", "billing", "billing"]
    assert [span.outcome for span in spans if span.name == "message joined"] == ["answer", "steered"]
    assert [span.outcome for span in spans if span.role == "leg"][-2:] == ["interrupted", "ok"]
    assert not any(span.error for span in spans)


@pytest.mark.parametrize("seed", [0, 1, 12, 26, 64, 180])
def test_spans_have_text_only_on_request_and_then_all_that_the_model_was_given(seed):
    journal = walk(seed).journal
    assert "secret" not in repr(readers.trace(journal))
    spans = {
        (span.attributes["threadline.step"], span.attributes["threadline.attempt"]): span.attributes
        for span in readers.trace_with_content(journal)
        if span.name.startswith("chat")
    }
    exported = set()
    for call in readers.prompts(journal):
        if span := spans.get((call.step, call.attempt)):
            new, out = (json.loads(span.get(f"gen_ai.{side}.messages", "[]")) for side in ("input", "output"))
            assert len(new) == len(call.messages) - span["threadline.input.offset"]
            exported |= {part.get("content") for message in new + out for part in message["parts"]}
            assert {m.content for m in call.messages if m.content and m.role != "tool"} <= exported


def test_a_message_after_a_reply_that_was_dropped_unchecked_is_new_to_the_model():
    chat = Chat(team(check_output=screen), "Dropped.", "Hello.", auto=False)
    chat.say("One")
    chat.run("model")
    assert [(message.content, why) for message, why in pending(chat.state)] == [("Dropped.", "being checked")]
    chat.send("cancel")
    chat.say("Two")
    last = [span for span in readers.trace_with_content(chat.finish().journal) if span.name == "chat t"][-1]
    assert json.loads(last.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Two"}]}
    ]
    assert messages(chat)[1] == ("triage", "Dropped.", "dropped unchecked")


def test_the_page_has_who_spoke_and_the_messages_that_the_state_lacks(chat):
    assert messages(chat) == [
        ("Assistant", "Welcome.", "imported"),
        ("User", "evil", "blocked by check_input"),
        ("triage", "No.", "from check_input"),
        ("User", "Refund 4111", "replaced by check_input"),
        ("User", "Refund ####", ""),
        ("triage", "One moment.", ""),
        ("billing", "Which order?", "question a1, from which"),
        ("User", "A1", "answers a1"),
        ("billing", "Card 4111 is refunded.", "replaced by check_output"),
        ("billing", "Card #### is refunded.", "from check_output"),
        ("User", "More", ""),
        ("User", "Quickly", "steers the turn"),
        ("billing", "Half", "interrupted"),
        ("User", "Stop", ""),
        ("billing", "Bye.", ""),
    ]


def test_an_edit_of_the_messages_leaves_each_reply_with_its_agent():
    chat = Chat(team(), ["One moment.", TO_BILLING], "Billing here.")
    chat.say("Hi")
    assert chat.send("edit", set={"messages": chat.values["messages"], "agent": "triage"}) is None
    assert [speaker for speaker, *_ in messages(chat)] == ["User", "triage", "billing"]
    assert story(chat).places.session.lines[-1].text == "The conversation was moved from billing to triage"


def test_the_terminal_names_the_agent_the_block_and_the_way_to_answer(capsys):
    chat = Chat(team(check_input=screen), [TO_BILLING], [("which", "{}")])
    for text in ("evil", "Refund"):
        chat.say(text)
        render.session(chat.view)
    Console(width=120).print(waterfall.render(readers.trace(chat.journal)))
    shown = " ".join(capsys.readouterr().out.split())
    for part in ("A check blocked", "now with billing", "threadline send s TEXT", "billing: chat b", "from triage"):
        assert part in shown


async def test_live_output_has_the_handoff_and_only_checked_text(chat, capsys):
    async def stream():
        for event in chat.events():
            yield event

    assert await render.live(SimpleNamespace(stream=stream))
    shown = capsys.readouterr().out
    assert "One moment.\n→ billing has the conversation\n" in shown and "Card ####" in shown and "4111" not in shown


def test_the_diagram_has_each_agent_of_a_team_once():
    lines = [line.strip() for line in mermaid(team(check_input=screen).definition).splitlines()]
    assert [line for line in lines if "handoff" in line] == [
        "model -->|handoff| a1_model",
        "a1_model -->|handoff| model",
    ]
    assert {'a1_model["billing"]', 'model -.-|check_input| check_input{{"screen"}}'} <= set(lines)
    assert not any("transfer_to" in line for line in lines)
