"""The airline check is worth something only if it can fail."""

import importlib
from types import SimpleNamespace

import pytest

from tests.support import ROOT

CALL = {"id": "c", "type": "function", "function": {"name": "cancel_reservation", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "Cancel it"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "Cancelled"},
]
EVENTS = [("model", 1, 11), ("approved", 2, 15), ("began", 2, 21), ("did", 2, 22), ("model", 3, 31)]
SPANS = [("root", 0), ("chat gpt-4o", 10), ("execute_tool cancel_reservation", 20), ("chat gpt-4o", 30)]


@pytest.fixture
def problems(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/checks")
    airline = importlib.import_module("airline")

    def check(events=EVENTS, spans=SPANS, **last_span):
        conversation = airline.Conversation("s", MESSAGES)
        logged = [airline.Event("s", what, position, at=at) for what, position, at in events]
        common = {"trace_id": "t", "error": None}
        received = [
            SimpleNamespace(name=name, span_id=f"{at}", parent_id=(at and "0") or None, start=at, end=at + 5, **common)
            for name, at in spans
        ]
        vars(received[-1]).update(last_span)
        steps = airline.step_problems(conversation, logged)
        return "; ".join([*steps, *airline.trace_problems(conversation, logged, received)])

    return check


def test_a_faithful_run_has_no_problems(problems):
    assert problems() == ""
    assert problems(start=25, end=30) == ""  # by a worker whose clock is behind


@pytest.mark.parametrize(
    ("flaw", "says"),
    [
        ({"events": [*EVENTS, ("model", 1, 40)]}, "after a later one"),
        ({"events": [*EVENTS, ("model", 3, 40)]}, "ran again after it had finished"),
        ({"events": [*EVENTS, ("model", 3, 32)]}, "ran 2 times"),
        ({"events": [*EVENTS, ("did", 2, 23)]}, "done once"),
        ({"events": [EVENTS[0], *EVENTS[2:]]}, "must be approved"),
        ({"events": EVENTS[:-1]}, "not the recorded ones"),
        ({"spans": SPANS[:-1]}, "has no span"),
        ({"spans": [*SPANS, ("chat gpt-4o", 50)]}, "the recording lacks"),
        ({"trace_id": "another"}, "not one trace"),
        ({"parent_id": "lost"}, "lack their parents"),
    ],
)
def test_each_broken_promise_is_found(problems, flaw, says):
    assert says in problems(**flaw)
