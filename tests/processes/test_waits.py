"""`Wait`, `Sleep` and `notify`, from graph steps, tools and items."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from tests.processes.rig import Run
from threadline import Abort, Agent, Ask, Graph, Sleep, Wait, tool
from threadline.logic.engine import events


class Receipt(BaseModel):
    ref: str


class Payment(BaseModel):
    receipt: Receipt | None = None
    ended: bool = False


def pausing(pause):
    graph = Graph("pay", Payment)
    graph.step(name="send")(lambda s: pause)
    graph.step(name="end", after="send")(lambda s: {"ended": True})
    return graph


def settling(**options):
    return pausing(Wait("bank.settled", into="receipt", **options))


def test_an_event_answers_its_wait_which_is_no_ask():
    run = Run(settling()).start()
    (wait,) = run.view.waits
    assert (run.view.status, run.view.asks, wait.event, wait.step) == ("waiting", [], "bank.settled", "send")
    assert "has no ask" in run.decide("answer", ask=wait.id, value={"ref": "forged"})
    run.notify("bank.settled", {"ref": "r1"})
    assert (run.view.status, run.values) == ("done", {"receipt": {"ref": "r1"}, "ended": True})
    assert len(run.entries("attempted")) == 2


@pytest.mark.parametrize("before_start", [False, True])
def test_an_event_that_comes_early_is_kept(before_start):
    run = Run(settling(), auto=False)
    if not before_start:
        run.start()
    for ref in ("r1", "r1", "r2"):
        run.notify("bank.settled", {"ref": ref}, message_id=ref)
    if before_start:
        run.start()
    assert [event.value["ref"] for event in run.view.events] == ["r1", "r2"]
    assert run.finish().values["receipt"] == {"ref": "r1"} and len(run.view.events) == 1


def test_an_event_that_doesnt_fit_is_refused_and_the_wait_goes_on():
    run = Run(settling(), auto=False).start()
    run.notify("bank.settled", {"early": 1}, message_id="m1")
    run.finish()
    assert "ref" in run.entries("event_refused")[0].reason and run.entries("notified")[0].value == {"early": 1}
    assert 'The event "bank.settled" can\'t go in "receipt"' in run.notify("bank.settled", 5, message_id="m2")
    assert run.entries("notified")[1].value == 5
    assert run.notify("bank.settled", {"ref": "r2"}, message_id="m1") is None
    assert run.finish().values["receipt"] == {"ref": "r2"}


def test_a_message_id_names_one_event_of_one_name_in_a_fork_too():
    run = Run(pausing(Sleep(60))).start()
    run.notify("paid:r1", message_id="7")
    run.notify("paid", message_id="r1:7")
    assert "malformed" in run.notify("paid", message_id="")
    (fork := run.fork()).notify("paid", message_id="r1:7")
    assert [event.event for event in fork.view.events] == ["paid:r1", "paid"]


def test_a_refused_event_is_in_the_journal_though_its_sender_asked_for_a_receipt(monkeypatch):
    monkeypatch.setattr(events, "MAX_KEPT", 0)
    assert "was not kept" in Run(settling()).start().notify("other", receipt=True)


def test_a_time_that_has_passed_is_no_error():
    assert Run(pausing(Sleep(timedelta(days=-1)))).start().view.waits[0].deadline == datetime(2030, 1, 1, tzinfo=UTC)


def test_a_flood_is_refused_at_the_limit_and_keeps_no_awaited_event_out(monkeypatch):
    monkeypatch.setattr(events, "MAX_KEPT_OF_A_NAME", 2)
    monkeypatch.setattr(events, "MAX_KEPT", 3)
    run = Run(settling()).start()
    refusals = [run.notify(name) for name in "aaabc"]
    assert [refusal is None for refusal in refusals] == [True, True, False, True, False]
    assert "2 events of that name" in refusals[2] and "keeps 3 events" in refusals[4]
    run.notify("bank.settled", {"ref": "r1"})
    assert (run.view.status, [event.event for event in run.view.events]) == ("done", ["a", "a", "b"])


@pytest.mark.parametrize("name", ["", " x", "x" * 201, "a\nb"])
def test_an_event_needs_a_name(name):
    assert "can't name an event" in Run(settling()).start().notify(name)
    assert "can't name an event" in Run(pausing(Wait(name))).start().view.error


def test_at_the_deadline_a_wait_takes_its_default_or_cancels_the_run():
    with_default, without = (Run(settling(deadline=60, **options)).start() for options in ({"default": None}, {}))
    for run in (with_default, without):
        run.later(seconds=59)
        assert run.view.status == "waiting"
        run.later(seconds=1)
    assert (with_default.view.status, with_default.values) == ("done", {"receipt": None, "ended": True})
    assert without.view.status == "cancelled" and "didn't come" in without.entries("cancelled")[0].reason


def test_an_event_after_the_deadline_doesnt_answer_though_no_timer_has_fired():
    run = Run(settling(deadline=60, default=None)).start()
    run.session.world.now += timedelta(seconds=61)
    run.notify("bank.settled", {"ref": "late"})
    assert (run.values["receipt"], run.view.events[0].value) == (None, {"ref": "late"})


@pytest.mark.parametrize("until", [timedelta(days=3), datetime(2030, 1, 4, tzinfo=UTC)])
def test_a_sleep_ends_at_its_time_in_a_fork_too(until):
    run = Run(pausing(Sleep(until))).start()
    run.later(days=2)
    fork = run.fork()
    assert run.view.waits[0].deadline == fork.view.waits[0].deadline == datetime(2030, 1, 4, tzinfo=UTC)
    run.later(days=1)
    fork.later(days=0)
    assert run.view.status == fork.view.status == "done"


@pytest.mark.parametrize(("until", "problem"), [(datetime(2031, 1, 1), "time zone"), ("1d", "timedelta")])
def test_a_sleep_that_has_no_certain_end_fails_its_step(until, problem):
    assert problem in Run(pausing(Sleep(until))).start().view.error


def with_tool(returned):
    calls = []

    @tool
    def act():
        calls.append(1)
        return returned

    def model(messages):
        return messages[-1].content if messages[-1].role == "tool" else [("act", "{}")]

    run = Run(Agent("clerk", model="m", tools=[act]), model)
    run.send("message", text="Go")
    return run, calls


@pytest.mark.parametrize(
    ("returned", "then", "told"),
    [
        (Ask("Which?"), lambda run: run.decide("answer", value={"size": 2}), '{"size":2}'),
        (Ask("Go on?"), lambda run: run.decide("approve"), "true"),
        (Ask("Go on?"), lambda run: run.decide("reject", reason="Too dear."), "A person rejected it. Too dear."),
        (Ask("Go on?", deadline=5), lambda run: run.later(seconds=5), "Nobody decided before the deadline."),
        (Wait("done"), lambda run: run.notify("done", "shipped"), "shipped"),
        (Wait("done", deadline=5, default="no news"), lambda run: run.later(seconds=5), "no news"),
        (Sleep(5), lambda run: run.later(seconds=5), "It waited until 2030-01-01T00:00:05+00:00."),
    ],
)
def test_a_tools_pause_gives_its_result_and_it_runs_once_even_across_a_fork(returned, then, told):
    run, calls = with_tool(returned)
    assert run.view.status == "waiting"
    for branch in (run.fork(), run):
        then(branch)
        assert (branch.view.status, branch.view.reply, calls) == ("idle", told, [1])


def test_a_tool_has_no_field_to_write_to():
    assert "which are for a graph's step" in with_tool(Ask("Which?", into="size"))[0].view.reply


def test_a_cancel_or_an_abort_leaves_the_conversation_valid():
    waiting, aborted = with_tool(Wait("done"))[0], with_tool(Abort("No stock"))[0]
    waiting.send("cancel")
    for run, told in ((waiting, "cancelled after it began"), (aborted, "Aborted: No stock")):
        assert (run.view.status, run.view.waits) == ("cancelled", []) and told in run.values["messages"][-1]["content"]
