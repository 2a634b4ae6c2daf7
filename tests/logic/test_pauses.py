"""Deadlines on a graph's questions, and clearing breakpoints."""

import pytest
from pydantic import create_model

from tests.tracing.journals import DAY, Journal, support
from threadline import Graph
from threadline.journal.entries import Question


def asked(annotation, **question):
    graph = Graph("g", create_model("State", ok=(annotation, True)))
    graph.step(name="ask")(lambda state: None)
    journal = Journal(program=graph)
    journal.signal("start")
    journal.finish(value={}, question=Question(text="?", into="ok", deadline=60, **question))
    return journal


@pytest.mark.parametrize("annotation", [bool, bool | None, int])
@pytest.mark.parametrize("late_approval", [False, True])
def test_a_question_that_expires_with_no_default_cancels_and_writes_nothing(annotation, late_approval):
    journal = asked(annotation)
    journal.signal("approve", ask="a1", after=DAY) if late_approval else journal.advance(seconds=DAY)
    assert (journal.state.status, journal.state.values) == ("cancelled", {"ok": True})


def test_a_default_and_a_persons_rejection_still_answer_a_bool():
    expired = asked(bool, has_default=True, default=False).advance(seconds=DAY)
    for journal in (expired, asked(bool).signal("reject", ask="a1")):
        assert (journal.state.status, journal.state.values) == ("done", {"ok": False})


@pytest.mark.parametrize("signal", [{"name": "message", "text": "Hello"}, {"name": "resume"}])
@pytest.mark.parametrize(
    ("given", "left"),
    [
        ({}, (["model"], ["refund"])),
        ({"pause_before": []}, ([], ["refund"])),
        ({"pause_after": []}, (["model"], [])),
        ({"pause_before": [], "pause_after": []}, ([], [])),
        ({"pause_before": ["look_up"]}, (["look_up"], [])),
    ],
)
def test_an_empty_list_clears_breakpoints_and_none_keeps_them(signal, given, left):
    journal = Journal(program=support).signal("message", text="Hi", pause_before=["model"], pause_after=["refund"])
    breakpoints = journal.signal(**signal, **given).state.breakpoints
    assert (breakpoints.before, breakpoints.after) == left
