"""Compare, replay and patterns, over sessions with handoffs, checks and messages that come in mid-turn."""

import pytest

from tests.conversations.chat import Chat
from tests.conversations.walks import interrupt, replay, screen, team, walk
from tests.diagnosis.processes import findings
from tests.engine.driver import readers
from threadline import Agent
from threadline.diagnosis.compare import compare_journals
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.patterns.legs import legs
from threadline.diagnosis.replay.rerun import Rerun
from threadline.journal.records import Call, Message

TO_BILLING, TO_TRIAGE, LOOK_UP = ("transfer_to_billing", "{}"), ("transfer_to_triage", "{}"), ("look_up", "{}")


@pytest.mark.parametrize("seed", [*range(10), 12, 26, 64, 109, 180, 1301])
def test_an_unchanged_program_gives_the_model_the_same_requests_and_no_others(seed):
    """The later seeds have two interruptions at once, an edit, images in an answer, and a fork."""
    chat = walk(seed)
    answered = {(end.step, end.attempt) for end in chat.entries("finished")}
    calls = {call.step: call for call in readers.prompts(chat.journal) if (call.step, call.attempt) in answered}
    rerun, requests = replay(chat)
    assert (rerun.result().outcome, rerun.result().divergence) == ("same", None)
    assert requests == [(call.agent, call.messages) for call in calls.values()]


def test_a_replay_keeps_an_interrupted_reply_and_doesnt_make_its_call():
    chat = Chat(team(), "New answer.", auto=False)
    chat.say("One")
    interrupt(chat, "Stop", "The ans")
    rerun, [(_, messages)] = replay(chat.finish())
    assert [message.content for message in messages] == ["One", "The ans", "Stop"]
    assert (rerun.result().outcome, rerun.result().model_calls) == ("same", 1)


def test_a_removed_check_or_handoff_is_a_divergence():
    chat = Chat(team(check_output=screen), [TO_BILLING], "Card 4111")
    chat.say("Hi")
    unchecked = replay(chat, team(), strict=False)[0].result().divergence
    assert "has a verdict of check_output (replaced: Card ####), and the replay has nothing more" in unchecked.summary
    alone = replay(chat, Agent("triage", model="t"))[0].result().divergence
    assert "has a handoff to billing, and the replay has a result of transfer_to_billing (Error" in alone.summary


def test_the_verdict_of_another_function_is_not_used():
    chat = Chat(team(check_input=screen))
    chat.say("evil")
    assert Rerun(chat.journal, chat.program, True, ()).next_call() is None
    assert Rerun(chat.journal, team(check_input=lambda text: None), True, ()).next_call().name == "check_input"


def test_words_beside_a_call_dont_take_the_verdict_of_a_later_reply():
    chat = Chat(team(check_output=screen), [LOOK_UP], "evil")
    chat.say("Hi")
    reply, calls = chat.entries("finished")[0].reply, [Call(id="c", name="look_up", arguments="{}")]
    rerun = Rerun(chat.journal, chat.program, False, ())
    rerun.take(
        rerun.next_call(),
        reply=reply.model_copy(update={"message": Message(role="assistant", content="4111", tool_calls=calls)}),
    )
    rerun.take(rerun.next_call(), value="####")
    rerun.take(rerun.next_call(), reply=reply.model_copy(update={"message": Message(role="assistant", content="Bad.")}))
    assert rerun.next_call() is None and rerun.result().outcome == "same" and rerun.state.reply == "No."


def test_compare_has_each_message_where_it_took_effect():
    chat = Chat(team(check_input=screen), [TO_BILLING], [("which", "{}")], "Done.", auto=False)
    chat.say("Hi", history=[{"role": "assistant", "content": "Welcome."}])
    chat.say("Later")
    chat.say("evil", if_busy="steer")
    chat.say("4111", if_busy="steer")
    chat.finish().say("A1")
    chat.run("check_input")
    interrupt(chat, "Stop", "Half")
    other = Chat(team(), "Hello.")
    other.say("Hi")
    comparison = compare_journals("a", chat.journal, "b", other.journal)
    assert [(row.left.kind, row.left.text or row.left.name) for row in comparison.rows if row.left] == [
        *[("history", "Welcome."), ("user", "Hi"), ("user", "evil"), ("verdict", "blocked: No."), ("user", "4111")],
        *[("verdict", "replaced: ####"), ("call", "{}"), ("handoff", "billing")],
        *[("result", "The billing agent has the conversation now."), ("call", "{}"), ("ask", "Which order?")],
        *[("decision", '{"value":"A1"}'), ("result", "A1"), ("user", "A1"), ("assistant", "Half"), ("user", "Later")],
        *[("cancel", "A new message interrupted it."), ("user", "Stop")],
    ]
    assert [(found.left, found.right) for found in comparison.state if found.field == "agent"] == [("billing", None)]


def test_agents_that_pass_a_conversation_back_and_forth_in_one_turn_are_a_loop():
    chat = Chat(team(), *[[TO_BILLING], [TO_TRIAGE]] * 5, "Sorry.")
    chat.say("Hi")
    [found] = findings(chat)
    assert found.kind == "loop" and "billing handed the conversation to triage at checkpoints" in found.summary


def test_handoffs_in_each_turn_blocks_and_calls_that_a_message_asks_for_again_are_no_findings():
    async def reports(text, ctx):
        await ctx.once("report", lambda: None, idempotent=False)
        return screen(text)

    chat = Chat(team(check_input=reports), *[[TO_BILLING], "Billing.", [TO_TRIAGE], "Triage."] * 4)
    for number in range(8):
        chat.say(f"Hi {number}")
        chat.say(f"evil {number}")
    assert findings(chat) == []
    woken_by = [leg.woken_by for leg in legs(Journal("s", "triage", chat.journal))]
    assert woken_by == ["message", "message to billing"] * 4

    chat = Chat(team(), *[[LOOK_UP]] * 4, "Still the same.", auto=False)
    chat.say("Where is it?")
    for _ in range(4):
        chat.run("model")
        chat.say("Look again", if_busy="steer")
        chat.run("look_up")
    assert findings(chat.finish()) == []


def test_a_check_that_a_deploy_adds_is_a_changed_definition():
    chat = Chat(team(), "Hello.", "Hello.")
    chat.say("Hi")
    chat.deploy(Agent("triage", model="t", check_input=screen)).say("Hi")
    [found] = findings(chat)
    assert "check_input screen was added" in found.summary and "transfer_to_billing was removed" in found.summary
