"""What a session's page is made from, with no browser."""

import random

from tests.diagnosis.processes import mapping
from tests.processes.rig import Run
from tests.tracing.journals import Journal, refunded
from threadline import Agent, Approval, tool
from threadline.logic import views
from threadline.web.places import Standing
from threadline.web.readings import Reading
from threadline.web.story import Story
from threadline.web.waterfall import Waterfall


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


def test_the_count_of_kills_covers_a_maps_items():
    run = Run(mapping(lambda n: n), auto=False).start({"rows": [1, 2]})
    run.kill(run.attempt("all"))
    reading = Reading()
    for checkpoint in run.journal:
        reading.story.add(checkpoint)
        reading.checkpoints.append(checkpoint)
    places = reading.story.places
    drawn = [
        Waterfall(reading.traces(), place, Standing(reading.story.state, places), len(run.journal), 0)
        for place in (places.session, *places.session.inner[0].inner)
    ]
    assert [(shown.killed, shown.killed_in_items) for shown in drawn] == [(1, 1), (1, 0), (0, 0)]


def test_a_notes_tag_holds_for_every_name_in_it():
    @tool(approval=Approval(count=2))
    def pay() -> str:
        return "Paid."

    for first in (True, False):
        journal = Journal("ticket", Agent("clerk", model="m", tools=[pay])).send().say("", ("pay", {}))
        journal.signal("approve", ask="a1", by="lee", verified=first)
        journal.signal("approve", ask="a1", by="dana", verified=True)
        assert [line.verified for line in lines(journal) if "lee" in line.text] == [first] + [True] * first
