from base64 import b64decode, b64encode

import pytest
from pydantic import BaseModel

from tests.conversations.chat import Chat
from threadline import Agent, Ask, Blocked, Graph, ToolError, tool
from threadline.errors import DefinitionError


def screen(text, ctx):
    if "evil" in text:
        raise Blocked("No.")
    if "crash" in text:
        raise RuntimeError("the screen is down")
    return text.replace("4111", "####") if "4111" in text else None


@tool
def look_up() -> str:
    return "found"


@tool
def which() -> Ask:
    return Ask("Which order?")


def agent(**options):
    return Agent("shop", model="m", tools=[look_up, which], retry=2, **options)


def test_a_blocked_message_never_reaches_the_model_and_the_next_turn_is_as_if_it_had_not_come():
    chat = Chat(agent(check_input=screen), "Hello.")
    chat.say("evil")
    assert (chat.view.status, chat.view.reply, chat.view.blocked, chat.conversation) == ("idle", "No.", True, [])
    chat.say("Card 4111")
    assert chat.requests == [[("user", "Card ####")]] and not chat.view.blocked
    assert chat.streamed() == ["No.", "Hello."]


def test_messages_that_a_cancel_moves_into_the_conversation_are_checked_too():
    chat = Chat(agent(check_input=screen), "Hello.", auto=False)
    for text in ("first", "evil", "4111"):
        chat.say(text)
    chat.send("cancel")
    assert chat.conversation == []
    last = chat.say("last")
    chat.finish()
    assert chat.requests == [[("user", "first"), ("user", "####"), ("user", "last")]]
    assert chat.streamed(last) == ["Hello."]


def test_a_message_that_steers_or_answers_is_checked_and_a_block_leaves_the_turn_going():
    chat = Chat(agent(check_input=screen), [("which", "{}")], "Done.")
    first = chat.say("Hi")
    bad = chat.say("evil")
    assert (chat.turn(bad).reply, chat.turn(bad).blocked, len(chat.view.asks)) == ("No.", True, 1)
    chat.auto = False
    chat.say("Order 4111")
    steer = chat.say("evil too", if_busy="steer")
    chat.finish()
    assert chat.requests[-1][-1] == ("tool", "Order ####") and "evil" not in chat.seen
    assert (chat.streamed(first), chat.streamed(bad), chat.streamed(steer)) == (["Done."], ["No."], ["No."])


def test_the_user_messages_of_a_history_are_checked():
    history = [
        {"role": role, "content": text} for role, text in (("user", "evil"), ("assistant", "?"), ("user", "4111"))
    ]
    chat = Chat(agent(check_input=screen), "Hello.")
    chat.say("Hi", history=history)
    assert chat.requests == [[("assistant", "?"), ("user", "####"), ("user", "Hi")]]


def test_a_message_that_came_while_the_program_was_gone_is_checked_when_it_is_back():
    chat = Chat(shop := agent(check_input=screen))
    chat.session.world.versions[""] = {}
    chat.say("evil")
    assert chat.view.status == "failed"
    chat.deploy(shop).send("resume")
    assert (chat.view.reply, chat.requests) == ("No.", [])


def test_a_handoff_is_no_way_round_the_first_agents_checks():
    def own(text):
        return text.upper()

    billing = Agent("billing", model="m", check_input=own)
    chat = Chat(
        agent(check_input=screen, check_output=screen, handoffs=[billing]),
        [("transfer_to_billing", "{}")],
        "4111",
        "Ok",
    )
    chat.say("Hi")
    chat.say("evil")
    chat.say("card 4111")
    assert chat.streamed() == ["####", "No.", "Ok"] and chat.requests[-1][-1] == ("user", "CARD ####")


def test_a_reply_is_not_shown_anywhere_before_its_check_has_judged_it():
    chat = Chat(agent(check_output=screen), "Your card is 4111.", auto=False)
    chat.say("Hi")
    chat.run("model")
    assert (chat.streamed(), chat.conversation, chat.view.reply) == ([], [("user", "Hi")], None)
    chat.finish()
    assert chat.streamed() == [chat.view.reply] == [chat.conversation[-1][1]] == ["Your card is ####."]


def test_the_calls_of_a_blocked_reply_dont_run_and_the_conversation_has_what_the_customer_got():
    chat = Chat(agent(check_output=screen), [("look_up", "{}")], ["evil plan", ("look_up", "{}")], "Fine.")
    chat.say("Hi")
    assert (chat.view.reply, chat.view.blocked) == ("No.", True)
    chat.say("Again")
    assert [content for _, content in chat.requests[-1]] == ["Hi", "", "found", "No.", "Again"]
    assert chat.streamed() == ["No.", "Fine."]


@pytest.mark.parametrize("option", ["check_input", "check_output"])
def test_a_check_that_fails_lets_nothing_through_and_a_cancel_clears_the_way(option):
    script = ["crash"] if option == "check_output" else []
    chat = Chat(agent(**{option: screen}), *script, "Hello.")
    chat.say("crash" if option == "check_input" else "Hi")
    assert chat.view.status == "failed" and f"{option} of agent" in chat.view.error and chat.streamed() == []
    chat.send("cancel")
    chat.say("Hi")
    assert chat.view.reply == "Hello." and "crash" not in chat.seen


def test_a_held_message_goes_on_when_a_deploy_mends_or_removes_its_check():
    chat = Chat(agent(check_input=screen), "Hello.")
    chat.say("crash")
    chat.deploy(agent()).send("resume")
    assert chat.view.reply == "Hello."


@pytest.mark.parametrize("verdict", [False, True, Blocked("No.")])
def test_a_check_that_returns_something_else_than_text_passes_nothing(verdict):
    chat = Chat(agent(check_input=lambda text: verdict))
    chat.say("Hi")
    assert "must return text or None, or raise Blocked" in chat.view.error and chat.requests == []


def test_a_message_of_which_its_check_leaves_nothing_is_blocked():
    chat = Chat(agent(check_input=lambda text: ""))
    chat.say("4111")
    assert chat.view.blocked and chat.requests == []


def test_an_inner_agents_refusal_is_its_answer_unless_that_has_a_type():
    class Case(BaseModel):
        answer: dict = {}

    inner = Agent("inner", model="m", check_input=screen, output=Case)
    chat = Chat(Agent("outer", model="m", tools=[inner]), [("inner", '{"request": "evil"}')], "Sorry.")
    chat.say("Hi")
    assert chat.requests[-1][-1] == ("tool", "No.") and chat.streamed() == ["Sorry."]

    graph = Graph("case", Case)
    graph.agent(inner, prompt=lambda state: "evil", into="answer", start=True)
    assert 'blocked agent "inner"' in Chat(graph).start().view.error


def test_a_check_that_cant_be_called_is_refused_when_it_is_declared():
    for wrong in ("screen", lambda: None, lambda a, b, c: None):
        with pytest.raises(DefinitionError, match="check_output"):
            agent(check_output=wrong)
    chat = Chat(agent(check_input=lambda text, limit=2: text[:limit]), "Ok")
    chat.say("Hello")
    assert chat.seen == "He"


@pytest.mark.parametrize(
    ("handler", "told"),
    [
        (lambda error, ctx: f"{type(error).__name__} in {ctx.session_id}", "KeyError in s"),
        (lambda error: None, "Error: KeyError: 'db-host-7'"),
        (lambda error: 1 / 0, "Error: the tool failed."),
    ],
)
def test_on_tool_error_says_what_the_model_is_told_once_the_attempts_are_used_up(handler, told):
    @tool(retry=2)
    def broken() -> str:
        raise KeyError("db-host-7")

    @tool
    def refuses() -> str:
        raise ToolError("no such order")

    chat = Chat(
        Agent("shop", model="m", tools=[broken, refuses], on_tool_error=handler),
        [("broken", "{}"), ("refuses", "{}")],
        "Sorry.",
    )
    chat.say("Hi")
    assert chat.requests[-1][-2:] == [("tool", told), ("tool", "Error: no such order")]
    assert ["db-host-7" in entry.fault.message for entry in chat.entries("faulted")] == [True, True]


def test_an_answer_that_came_in_time_beats_the_deadline_however_long_its_check_takes():
    @tool
    def confirm() -> Ask:
        return Ask("Cancel the order?", deadline=60, default="yes")

    chat = Chat(Agent("shop", model="m", tools=[confirm], check_input=screen), [("confirm", "{}")], "Kept.")
    chat.say("Hi")
    chat.auto = False
    chat.say("evil")
    chat.say("NO")
    assert chat.session.wake is None
    chat.later(hours=1)
    chat.session.advance()
    assert chat.fork().finish().values["messages"][-2]["content"] == "NO"


def test_an_answer_and_its_images_go_to_the_inner_agent_that_asked_through_its_own_check():
    inner = Agent("inner", model="m", tools=[which], check_input=screen)
    chat = Chat(
        Agent("outer", model="m", tools=[inner]), [("inner", '{"request": "x"}')], [("which", "{}")], "In.", "Out."
    )
    chat.say("Hi")
    chat.say("evil")
    chat.say("4111", images=["https://shop.example/a.png"])
    assert chat.requests[2][-2:] == [("tool", "####"), ("user", "")] and chat.requests[3][-1] == ("tool", "In.")


def test_a_text_file_is_checked_and_a_message_with_only_a_file_is_kept():
    def attached(media_type, data):
        file = {"file_data": f"data:{media_type};base64,{b64encode(data).decode()}", "filename": "f"}
        return {"role": "user", "content": [{"type": "file", "file": file}]}

    chat = Chat(agent(check_input=screen), "Hello.")
    history = [attached("text/plain", b"evil"), attached("text/csv", b"a,4111"), attached("application/pdf", b"%PDF-")]
    chat.say("Hi", history=history)
    kept = [b64decode(file.data) for message in chat.state.threads[""].messages for file in message.files]
    assert kept == [b"a,####", b"%PDF-"]


def test_an_escape_in_a_typed_answer_hides_nothing_from_the_check():
    class Note(BaseModel):
        text: str

    chat = Chat(agent(check_output=screen, output=Note), r'{"text": "\"4\u0031\u00311\"\n"}', r'{"text": "\u0065vil"}')
    chat.say("Hi")
    assert chat.view.output == {"text": '"####"\n'}
    chat.say("More")
    assert (chat.view.blocked, chat.view.output) == (True, None)


def test_the_conversation_cant_be_edited_round_a_held_reply():
    chat = Chat(agent(check_output=screen), ["Looking.", ("look_up", "{}")])
    chat.say("Look", pause_after=["model"])
    assert "waits for its check" in chat.send("edit", set={"messages": [{"role": "user", "content": "Don't"}]})


def test_an_edit_that_ends_the_turn_waits_for_the_check_of_a_message_that_steers():
    chat = Chat(agent(check_input=screen), [("look_up", "{}")], "Second.", auto=False)
    chat.say("Hi")
    chat.run("check_input")
    chat.say("More", if_busy="steer")
    chat.run("model")
    chat.run("look_up")
    ended = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Bye."}]
    assert chat.fork(set={"messages": ended}).finish().view.reply == "Second."


def test_an_edit_reaches_an_agent_step_that_has_only_been_checked():
    class Case(BaseModel):
        topic: str = "one"
        answer: str = ""

    graph = Graph("case", Case)
    graph.agent(agent(check_input=screen), prompt=lambda state: state.topic, into="answer", start=True)
    chat = Chat(graph, "Done.").start(pause_before=["model"])
    chat.send("edit", set={"topic": ""})
    chat.send("resume", pause_before=[])
    assert (chat.requests, chat.values["answer"]) == ([[("user", "")]], "Done.")


def test_interruptions_lose_no_message_while_the_check_is_down_and_its_error_stays_out_of_the_stream():
    def down(text):
        raise ConnectionError(f"could not judge {text}")

    chat = Chat(agent(check_input=down), "Hello.")
    for text in ("one", "two", "three"):
        chat.say(text, if_busy="interrupt")
    chat.deploy(agent(check_input=screen)).send("resume")
    assert chat.seen == "one two three"
    assert {event.text for event in chat.events() if event.phase == "failed"} == {"The check failed."}
