"""Conversations for the readers' tests. In the seeded random ones, anything can happen at any moment."""

import random
from dataclasses import replace
from datetime import timedelta

from tests.conversations.chat import Chat
from threadline import Agent, Ask, Blocked, tool
from threadline.diagnosis.replay.rerun import Rerun

HISTORY = [
    {"role": "user", "content": "secret evil, earlier"},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "old", "arguments": "{}"}}]},
    {
        "role": "tool",
        "tool_call_id": "c",
        "content": [{"type": "file", "file": {"file_data": "data:text/plain;base64,aGk=", "filename": "a.txt"}}],
    },
    {"role": "user", "content": [{"type": "image_url", "image_url": "https://shop.example/secret.png"}]},
    {"role": "assistant", "content": "secret, and old"},
]


def screen(text):
    if "evil" in text:
        raise Blocked("No.")
    if "crash" in text:
        raise RuntimeError("the screen is down")
    return text.replace("4111", "####")


@tool
def look_up() -> str:
    return "found"


@tool(retry=1)
def broken() -> str:
    raise KeyError("db-host-7")


@tool(approval=True)
def pay() -> str:
    return "paid"


@tool
def which() -> Ask:
    return Ask("Which order?", deadline=timedelta(hours=1))


def team(**options):
    clerk = Agent("clerk", model="c", tools=[look_up, which], retry=1, check_output=options.get("check_output"))
    billing = Agent("billing", model="b", instructions="Bill.", tools=[look_up, pay, which, broken], retry=1)
    tools = [look_up, pay, which, broken, clerk]
    triage = Agent("triage", model="t", instructions="Sort.", tools=tools, handoffs=[billing], retry=1, **options)
    billing.add_handoff(triage)
    return triage


def interrupt(chat, text, streamed):
    chat.session.send("message", text=text, if_busy="interrupt")
    replies = {step.id: streamed for step in chat.state.under_way.values() if step.replies_to_user}
    chat.session.inbox[0] = replace(chat.session.inbox[0], streamed=replies)
    chat.session.advance()


def eventful():
    """A short one with one of everything."""
    program = team(check_input=screen, check_output=screen)
    chat = Chat(
        program, ["One moment.", ("transfer_to_billing", "{}")], [("which", "{}")], "Card 4111 is refunded.", "Bye."
    )
    chat.say("evil", history=[{"role": "assistant", "content": "Welcome."}])
    chat.say("Refund 4111")
    chat.auto = False
    chat.say("A1")
    chat.finish().say("More")
    chat.say("Quickly", if_busy="steer")
    chat.run("check_input")
    chat.run("check_input")
    interrupt(chat, "Stop", "Half")
    return chat.finish()


def walk(seed):
    chance = random.Random(seed)
    guards = {"check_input": screen, "check_output": screen, "on_tool_error": lambda error: "Try later."}
    chat = Chat(team(**{name: guard for name, guard in guards.items() if chance.random() < 0.6}), auto=False)

    def text():
        return (
            f"secret {chance.choice(['hello'] * 12 + ['evil', 'evil', '4111', '4111', 'crash'])} {chance.random():.4f}"
        )

    def model(messages):
        names = ["look_up", "pay", "which", "which", "broken", "clerk", "transfer_to_billing", "transfer_to_triage"]
        calls = chance.sample(names, chance.choice([0, 0, 1, 1, 2]))
        said = [text()] if not calls or chance.random() < 0.3 else []
        return said + [(name, '{"request": "secret"}' if name == "clerk" else "{}") for name in calls]

    chat.model = model
    chat.say(text(), history=HISTORY if chance.random() < 0.3 else [])
    for _ in range(chance.randrange(50)):
        roll, state, attempts = chance.random(), chat.state, chat.session.attempts
        chat.session.world.now += timedelta(seconds=1)
        if roll < 0.06:
            interrupt(chat, text(), chance.choice(["", "secret, half a sen"]))
        elif roll < 0.2:
            images = ["https://shop.example/a.png"] if roll < 0.08 else []
            chat.say(text(), if_busy=chance.choice(["queue", "steer", "steer"]), images=images)
        elif roll < 0.22:
            chat.send("cancel")
        elif roll < 0.25:
            chat.send("edit", set={"agent": chance.choice(["triage", "billing"])})
        elif roll < 0.26:
            chat.session = chat.fork(chance.randint(1, state.seq)).session
        elif attempts and roll < 0.3:
            chat.kill(chance.choice(attempts))
        elif attempts:
            chat.run(chance.choice(attempts))
        elif state.error:
            chat.send(chance.choice(["resume", "cancel"]))
        elif state.asks and roll < 0.7:
            ask = chance.choice(list(state.asks.values()))
            verdict = "reject" if roll < 0.4 else "approve" if ask.kind == "approval" else "answer"
            chat.decide(verdict, ask=ask.id, **({"value": "secret"} if verdict == "answer" else {}))
        elif chat.session.wake and (state.status == "running" or roll < 0.75):
            chat.session.world.now = max(chat.session.world.now, chat.session.wake)
            chat.session.advance()
        else:
            chat.say(text())
    return chat


def replay(chat, program=None, replies=None, strict=True):
    """With a model that says what it said then. Gives the rerun, and each model call's agent and messages."""
    recorded = iter([entry.reply for entry in chat.entries("finished") if entry.reply] if replies is None else replies)
    rerun, requests = Rerun(chat.journal, program or chat.program, strict, ()), []
    while step := rerun.next_call():
        assert step.traits.replies, f"{step.name} would run"
        requests.append((step.planned.agent, rerun.state.threads[step.planned.thread].visible()))
        rerun.take(step, reply=next(recorded))
    return rerun, requests
