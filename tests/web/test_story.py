"""The lines of a conversation through edits, with no browser."""

import random

from tests.tracing.journals import refunded
from threadline.logic import views
from threadline.web.story import Story


def lines(journal):
    story = Story()
    for checkpoint in journal.checkpoints:
        story.add(checkpoint)
    return story.places.session.lines


def test_after_any_edit_the_lines_are_the_new_messages_and_all_the_old_notes():
    chance = random.Random(0)
    journal = refunded().chat(3)
    notes = [line.text for line in lines(journal) if not line.message]
    assert any(note.startswith("Approved by dana") for note in notes)
    for number in range(20):
        messages = views.values(journal.state)["messages"]
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([0, *range(5, len(messages) + 1)])  # a call must keep its result
            written = [{"role": "user", "content": f"{number}.{n}"} for n in range(chance.randrange(3))]
            if not any("tool_calls" in said or said["role"] == "tool" for said in messages[max(at - 1, 0) : at + 2]):
                messages[at : at + chance.randrange(3)] = written
        told = lines(journal.signal("edit", set={"messages": messages}))
        assert [line.message.content for line in told if line.message] == [said["content"] for said in messages]
        assert [line.text for line in told if line.text in notes and not line.message] == notes
