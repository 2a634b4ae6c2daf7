"""Long waits, with the clock handed to the pure logic."""

from datetime import UTC, datetime, timedelta

from threadline import Agent, tool
from threadline.journal.entries import Finished
from threadline.journal.records import Call, Message, Reply, Usage
from threadline.logic.engine.decide import Moment, decide, next_wake
from threadline.logic.engine.facts import Outcome, Signal
from threadline.logic.state import State

START = datetime(2030, 1, 1, tzinfo=UTC)


def day(number):
    return START + timedelta(days=number)


class Paused:
    """A session that has asked to pay on day 0."""

    def __init__(self, **options):
        @tool(approval=True, **options)
        def pay() -> str: ...

        self.state, self.agent = State(), Agent("a", model="m", tools=[pay])
        self.at(0, Signal("m", "message", {"text": "Pay"}, START))
        asks = Message(role="assistant", tool_calls=[Call(id="c", name="pay", arguments="")])
        reply = Reply(message=asks, usage=Usage(), model="m", provider="p")
        self.at(0, Outcome(Finished(step="s1", attempt=1, started_at=START, ended_at=START, reply=reply)))

    def at(self, number, *facts, drained=True):
        checkpoint = decide(
            self.state, self.agent, facts, Moment("s", "a", "r", day(number), drained=drained)
        ).checkpoint
        if checkpoint:
            self.state.close(checkpoint, "hash")
        return checkpoint.entries if checkpoint else []

    @property
    def running(self):
        return [step.name for step in self.state.steps.values() if step.running]


def decision(name, sent, received):
    """`sent` is by the sender's clock, and `received` by the server's."""
    return Signal(name, name, {"ask": "a1", "at": day(sent).isoformat()}, day(received))


def test_an_ask_with_no_deadline_sets_no_timer_and_is_as_good_a_year_later():
    session = Paused()
    assert next_wake(session.state, START) is None and session.at(30) == []
    session.at(365, decision("approve", 365, 365))
    assert session.running == ["pay"]


def test_a_decision_sent_in_time_beats_a_deadline_that_passed_with_no_worker():
    session = Paused(deadline=timedelta(days=30), default="approve")
    assert next_wake(session.state, START) == day(30)
    assert session.at(40, drained=False) == []
    session.at(40, decision("reject", 45, 29))
    assert session.running == ["model"]


def test_a_decision_sent_late_loses_to_the_deadline():
    session = Paused(deadline=timedelta(days=30))
    written = session.at(40, decision("approve", 29, 31))
    assert [entry.expired for entry in written if entry.type == "decided"] == [True]
    assert any(entry.type == "ignored" for entry in written) and session.running == ["model"]


def test_a_decision_counts_only_with_its_own_asks_seal_or_if_it_is_not_older_than_the_ask():
    session = Paused()
    seal = session.state.asks["a1"].seal
    stale = [
        Signal("1", "approve", {"ask": "a1", "id": "1:seal=another"}, day(1)),
        Signal("2", "approve", {"ask": "a1", "at": day(-1).isoformat()}, day(1)),
        Signal("3", "approve", {"ask": "a1"}, day(-1)),
    ]
    assert [entry.type for entry in session.at(1, *stale)] == ["ignored"] * 3

    from_a_slow_clock = {"ask": "a1", "id": f"4:seal={seal}", "at": day(-1).isoformat()}
    session.at(1, Signal("4", "approve", from_a_slow_clock, day(1)))
    assert session.running == ["pay"]
