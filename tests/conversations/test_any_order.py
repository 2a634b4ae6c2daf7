"""Messages of every kind, kills, cancels, forks and deploys in random order. The seeds are fixed."""

import random
from collections import Counter
from dataclasses import replace

from tests.conversations.chat import Chat
from tests.engine.driver import CONVERSATION_ENTRY_TYPES
from threadline import Agent, Ask, Blocked, tool
from threadline.journal.records import Message
from threadline.logic.chat_form import check_pairing


def screen(text):
    if "evil" in text:
        raise Blocked("No.")
    if "crash" in text:
        raise RuntimeError("down")
    return text.replace("4111", "####")


@tool
def look_up() -> str:
    return "found"


@tool(approval=True)
def pay() -> str:
    return "paid"


@tool
def which() -> Ask:
    return Ask("Which?", deadline=60)


def team(checks_output, instructions=""):
    common = {"model": "m", "instructions": instructions, "retry": 1}
    tools = [look_up, pay, which, Agent("clerk", tools=[pay, which], check_input=screen, **common)]
    billing = Agent("billing", tools=tools, **common)
    checks = {"check_input": screen, "check_output": screen if checks_output else None}
    triage = Agent("triage", tools=tools, handoffs=[billing], **checks, **common)
    billing.add_handoff(triage)
    return triage


class Story:
    def __init__(self, seed):
        self.random, self.checks_output = random.Random(seed), seed % 2 == 0
        self.chat = Chat(team(self.checks_output), auto=False)
        self.chat.model, self.sent = self.reply, {}

    def text(self):
        return f"<{self.random.randrange(10**9)}> " + self.random.choice(
            ["fine"] * 9 + ["evil", "4111"] * 2 + ["crash"]
        )

    def reply(self, messages):
        check_pairing(enumerate(messages))
        assert messages[-1].role != "assistant"
        given = [m.content for m in messages if m.role != "assistant" or self.checks_output]
        assert [text for text in given if any(word in text for word in ("evil", "4111", "crash"))] == []
        names = ["look_up", "pay", "which", "transfer_to_billing", "transfer_to_triage"]
        calls = [*((name, "{}") for name in names), ("clerk", '{"request": "evil"}'), ("clerk", '{"request": "go"}')]
        text, calls = ("Done.", calls[:3]) if messages[0].content == "go" else (self.text(), calls)
        return [text, *self.random.sample(calls, self.random.choice([0, 0, 1, 1, 3]))]

    def say(self):
        session, text = self.chat.session, self.text()
        session.send("message", text=text, if_busy=self.random.choice(["queue", "steer", "interrupt"]))
        replies = [step.id for step in self.chat.state.under_way.values() if step.replies_to_user]
        streamed = dict.fromkeys([] if self.checks_output else replies, "Half a")
        session.inbox[-1] = replace(session.inbox[-1], streamed=streamed)
        self.sent[session.inbox[-1].id] = text
        session.advance()

    def move(self):
        chat, pick = self.chat, self.random.choice
        move = pick(
            ["say"] * 5 + ["run"] * 12 + ["decide"] * 2 + ["kill", "cancel", "resume", "later", "deploy", "fork"]
        )
        if move == "say" or not chat.journal:
            self.say()
        elif move in ("run", "kill") and chat.session.attempts:
            getattr(chat, move)(pick(chat.session.attempts))
        elif move == "decide" and chat.view.asks:
            chat.decide(pick(["approve", "reject"]), ask=pick(chat.view.asks).id)
        elif move in ("cancel", "resume"):
            chat.send(move)
        elif move == "later":
            chat.later(seconds=40)
        elif move == "deploy":
            chat.deploy(team(self.checks_output, self.text()))
        elif move == "fork":
            chat.session = chat.fork().session

    def end(self):
        chat = self.chat
        while chat.finish().view.status in ("waiting", "failed"):
            chat.decide("reject", ask=chat.view.asks[0].id) if chat.view.status == "waiting" else chat.send("cancel")
        assert chat.view.status in ("idle", "cancelled") and not chat.state.inbox and not chat.state.urgent
        assert all(turn.ended for turn in chat.state.senders.by_signal.values())
        check_pairing(enumerate(Message(**message) for message in chat.values["messages"]))
        if self.checks_output:
            assert not any(word in text for text in chat.streamed() for word in ("evil", "4111", "crash"))
        kept = [text for _, text in chat.conversation] + [h.message.content for h in chat.state.threads[""].held]
        answers = [entry.value for entry in chat.entries("decided")]  # those to the inner agent stay in its thread
        for text in self.sent.values():
            copies = sum(text.split()[0] in content for content in kept)
            is_elsewhere = text.endswith(("evil", "crash")) or screen(text) in answers
            assert copies == 1 or (copies == 0 and is_elsewhere), text


def test_no_message_is_lost_or_doubled_and_none_gets_round_its_check():
    reached = Counter()
    for seed in range(40):
        story = Story(seed)
        for _ in range(50):
            story.move()
        story.end()
        reached.update(entry.type for checkpoint in story.chat.journal for entry in checkpoint.entries)
    assert reached.keys() >= CONVERSATION_ENTRY_TYPES
