"""Stores of any size, written by the real engine with no server."""

from datetime import UTC, datetime, timedelta

from tests.tracing.journals import Journal, jokes
from threadline.journal.entries import Question
from threadline.logic.state import State


def begin(store, id, hours_ago=0.5, **options):
    journal = Journal(id, store=store, **options)
    journal.now = datetime.now(UTC) - timedelta(hours=hours_ago)
    return journal


def waiting(store, id, text="Please refund my order.", result="paid", labels=None, **options):
    journal = begin(store, id, **options).signal("message", text=text, labels=labels or {}).say("", "look_up")
    return journal.finish("look_up", value=result).say("", "refund")


def crowd(store, count, labels=lambda number: {}):
    """Sessions, of which one in five waits for an approval."""
    for number in range(count):
        id, hours_ago = f"ticket-{number:05}", 0.5 + (count - number) / 3600
        if number % 5:
            journal = begin(store, id, hours_ago).signal(
                "message", text=f"Where is order {number}?", labels=labels(number)
            )
            journal.say("It is on its way.")
        else:
            waiting(store, id, labels=labels(number), hours_ago=hours_ago)


def long_chat(store, id, steps):
    """Turns of five steps: three model calls and two reads."""
    journal = begin(store, id, hours_ago=2)
    for turn in range(steps // 5):
        journal.send(f"Question {turn}")
        for order in (f"{turn}a", f"{turn}b"):
            journal.say("", ("look_up", {"order": order})).finish("look_up", value={"order": order, "note": "x" * 200})
        journal.say(f"Answer {turn}")
    return journal


def save(store, chat):
    state = State()
    for checkpoint, encoded in zip(chat.journal, chat.session.stored, strict=True):
        state.add(checkpoint)
        assert store.append(state, checkpoint, encoded, "queue")


def asking_joke(store, id):
    journal = begin(store, id, hours_ago=1, program=jokes).signal("start", input={})
    return journal.finish(value={}, question=Question(text="Is it funny?", into="verdict"))


def joke(store, id, text):
    return begin(store, id, program=jokes).signal("start", input={"text": "draft"}).finish(value={"text": text})
