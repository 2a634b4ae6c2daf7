"""What a message does when it comes in the middle of a turn, and a session that opens with a conversation."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.conversations.chat import Chat
from threadline import Agent, Approval, Ask, ToolError, tool


@tool
def look_up(order: str = "A1") -> dict:
    if order != "A1":
        raise ToolError("no such order")
    return {"total": 5}


@tool(approval=True)
def pay() -> str:
    return "paid"


@tool
def which() -> Ask:
    return Ask("Which order?", deadline=timedelta(hours=1))


@tool
def ask_staff() -> Ask:
    return Ask("Is it fraud?", approval=Approval())


shop = Agent("shop", model="m", tools=[look_up, pay, which, ask_staff])
LOOK_UP, PAY, WHICH = ("look_up", "{}"), ("pay", "{}"), ("which", "{}")


def test_a_message_that_steers_goes_before_the_next_model_call_and_shares_the_turn():
    chat = Chat(shop, [LOOK_UP], "Both.", "Later.", auto=False)
    first = chat.say("One")
    chat.run("model")
    queued, steer = chat.say("Queued"), chat.say("Two", if_busy="steer")
    chat.finish()
    assert [content for _, content in chat.requests[1]] == ["One", "", '{"total":5}', "Two"]
    assert [chat.turn(id).reply for id in (first, steer, queued)] == ["Both.", "Both.", "Later."]
    assert chat.streamed(steer) == ["Both."]


def test_a_message_that_is_too_late_to_steer_gets_the_next_turn():
    chat = Chat(shop, "First.", "Second.", auto=False)
    first, steer = chat.say("One"), chat.say("Two", if_busy="steer")
    chat.finish()
    assert (chat.turn(first).reply, chat.turn(steer).reply) == ("First.", "Second.")


def test_a_message_steers_a_model_call_that_is_tried_again():
    chat = Chat(shop, "Both.", auto=False)
    chat.say("One")
    chat.say("Two", if_busy="steer")
    chat.kill("model")
    chat.finish()
    assert chat.requests == [[("user", "One"), ("user", "Two")]]


def test_an_interrupted_reply_keeps_what_was_streamed_and_earlier_messages_stay():
    chat = Chat(shop, "New answer.", auto=False)
    first, queued = chat.say("One"), chat.say("Two")
    chat.session.send("message", text="Stop", if_busy="interrupt")
    chat.session.inbox[0] = replace(chat.session.inbox[0], streamed={chat.attempt("model").step: "The ans"})
    chat.session.advance()
    chat.finish()
    assert chat.requests == [[("user", "One"), ("assistant", "The ans"), ("user", "Two"), ("user", "Stop")]]
    assert (chat.turn(first).cancelled, chat.turn(first).reply, chat.turn(queued).cancelled) == (True, "The ans", True)
    assert (chat.streamed(first), chat.view.reply) == (["The ans"], "New answer.")


def test_an_interruption_withdraws_an_approval_and_the_call_never_runs():
    chat = Chat(shop, [PAY], "Not paid.")
    chat.say("Pay")
    chat.say("No, don't", if_busy="interrupt")
    assert chat.view.asks == [] and "did not run" in chat.requests[-1][-2][1]


def test_an_interruption_waits_for_a_tool_that_has_begun_and_starts_no_other():
    chat = Chat(shop, [PAY, PAY], "Paid once.", auto=False)
    chat.say("Pay")
    chat.run("model")
    chat.decide("approve", ask="a1")
    chat.say("Stop", if_busy="interrupt")
    chat.decide("approve", ask="a2")
    chat.finish()
    assert [content for _, content in chat.requests[-1][-3:]] == [
        "paid",
        "This call was cancelled and did not run.",
        "Stop",
    ]


def test_an_interruption_doesnt_take_away_the_question_of_what_a_cut_off_payment_did():
    chat = Chat(shop, [PAY], "It went through.", auto=False)
    chat.say("Pay")
    chat.run("model")
    chat.decide("approve")
    chat.kill("pay")
    chat.say("Stop", if_busy="interrupt")
    assert [ask.kind for ask in chat.view.asks] == ["unknown_outcome"]
    chat.decide("answer", value="paid")
    chat.finish()
    assert chat.requests[-1][-2:] == [("tool", "paid"), ("user", "Stop")]


def test_an_interruption_gets_past_a_failed_turn():
    chat = Chat(shop, "Hello.", auto=False)
    chat.say("One")
    chat.session.fail(chat.attempt("model"), "fatal")
    chat.say("Two", if_busy="interrupt")
    assert chat.finish().view.reply == "Hello."


@pytest.mark.parametrize("if_busy", ["queue", "steer", "interrupt"])
def test_the_next_message_answers_a_tools_question(if_busy):
    chat = Chat(shop, [WHICH], "A1 it is.")
    first = chat.say("Refund")
    assert chat.view.asks[0].by_message
    answer = chat.say("A1", if_busy=if_busy)
    assert chat.requests[-1] == [("user", "Refund"), ("assistant", ""), ("tool", "A1")]
    assert chat.turn(first) is chat.turn(answer) and chat.turn(answer).reply == "A1 it is."


def test_a_message_that_was_sent_before_the_question_or_after_its_deadline_doesnt_answer_it():
    chat = Chat(shop, [WHICH], "No answer.", "Second.", "Third.", auto=False)
    chat.say("Refund")
    chat.say("Early")
    assert chat.finish().view.status == "waiting"
    chat.session.world.now += timedelta(hours=2)
    chat.say("Late")
    chat.finish()
    assert "deadline" in chat.requests[1][-1][1] and chat.requests[-1][-1] == ("user", "Late")


def test_a_customer_cant_answer_what_is_asked_of_staff():
    chat = Chat(shop, [("ask_staff", "{}"), PAY])
    chat.say("Refund")
    chat.say("yes")
    assert (len(chat.view.asks), chat.view.queued) == (2, 1)


def test_two_questions_take_two_messages_in_order_and_images_follow_the_results():
    chat = Chat(shop, [WHICH, WHICH], "Thanks.")
    chat.say("Refund")
    chat.say("A1", images=["https://shop.example/a.png"])
    chat.say("B2")
    assert chat.requests[-1][-3:] == [("tool", "A1"), ("tool", "B2"), ("user", "")]
    assert chat.values["messages"][-2]["images"] == ["https://shop.example/a.png"]


def test_a_session_opens_with_a_conversation_and_only_once():
    call = {"id": "c1", "type": "function", "function": {"name": "old_tool", "arguments": "{}"}}
    history = [
        {"role": "system", "content": "Old instructions."},
        {"role": "user", "content": "Earlier"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "old result"},
    ]
    chat = Chat(shop, "Hello again.")
    chat.say("Now", history=history)
    assert [content for _, content in chat.requests[0]] == ["Earlier", "", "old result", "Now"]
    assert "has a conversation already" in chat.send("message", text="More", history=history)
    assert "malformed" in chat.send("message", text="More", if_busy="now")


def test_every_call_ends_with_one_event_that_has_its_arguments_and_result():
    calls = [LOOK_UP, ("look_up", '{"order": "Z"}'), ("nothing", "{}"), PAY, WHICH]
    chat = Chat(shop, calls, "Done.")
    chat.say("Hi")
    chat.decide("reject", ask="a1")
    chat.say("A1")
    ends = {event.call_id: event for event in chat.events() if event.phase == "finished" and event.call_id}
    assert sum(event.phase == "finished" and event.kind == "tool" for event in chat.events()) == 5
    assert [ends[f"c{i}"].content for i in range(5)] == [content for _, content in chat.requests[-1][-5:]]
    assert [ends[f"c{i}"].error for i in range(5)] == [False, True, True, True, False]
    assert (ends["c0"].result, ends["c1"].arguments) == ({"total": 5}, {"order": "Z"})
    assert [event.call_id for event in chat.events() if event.type == "ask"] == ["c3", "c4"]


def test_after_an_interruption_the_model_is_told_what_an_inner_agent_had_done():
    outer = Agent("outer", model="m", tools=[shop])
    chat = Chat(outer, [("shop", '{"request": "Pay"}')], [LOOK_UP], [PAY, PAY], "Paid already.")
    chat.say("Pay")
    chat.decide("approve", ask="a1")
    chat.say("Stop", if_busy="interrupt")
    told = chat.requests[-1][-2][1]
    assert 'look_up with {}, and got: {"total":5}' in told and told.count("pay with {}, and got: paid") == 1


def test_a_fork_doesnt_tell_the_model_that_a_payment_which_was_running_did_not_run():
    chat = Chat(shop, [PAY], auto=False)
    chat.say("Pay")
    chat.run("model")
    chat.decide("approve")
    chat.say("Stop", if_busy="interrupt")
    assert "may or may not" in chat.fork().values["messages"][-2]["content"]


def test_a_message_that_steers_doesnt_overtake_an_interruption_that_waited_for_a_tool():
    chat = Chat(shop, [LOOK_UP], "Both.", auto=False)
    chat.say("One")
    chat.run("model")
    chat.say("Stop", if_busy="interrupt")
    chat.say("Later", if_busy="steer")
    chat.session.fail(chat.attempt("look_up"), "fatal")
    assert [content for _, content in chat.finish().requests[-1][-2:]] == ["Stop", "Later"]
