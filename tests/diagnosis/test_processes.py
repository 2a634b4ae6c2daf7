"""Maps, subgraphs, waits, undos, approvers and `ctx.once`, in replay, compare, patterns and the fork warning."""

from datetime import timedelta

import pytest

from tests.diagnosis import processes as p
from tests.diagnosis.processes import Batch, Row, findings, mapping, replay
from tests.processes.rig import Run
from threadline import Abort, Agent, Approval, Ask, Goto, Graph, Sleep, Wait, tool
from threadline.diagnosis.compare import compare_journals
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.patterns import legs, waits
from threadline.errors import ToolError
from threadline.logic import forks


@pytest.fixture(scope="module")
def finished():
    return p.walk(0, mishaps=False)


def compared(a, b):
    return compare_journals("a", a.journal, "b", b.journal)


def journal(run):
    return Journal(run.state.session, run.program.name, run.journal)


def holding(**options):
    """A map of graphs whose first step has an undo, and whose second waits."""
    row = Graph("row", Row)
    row.step(name="hold", undo=lambda s: {"log": ["released"]}, **options)(lambda s: {"log": ["held"]})
    row.step(name="wait", after="hold")(lambda s: Wait(f"go:{s.n}"))
    return mapping(row, input=lambda n: {"n": n})


# Replay


@pytest.mark.parametrize("seed", [1, 2, 3, 6, 27])
def test_a_process_with_mishaps_replays_the_same_with_no_effect_and_no_finding(seed):
    run = p.walk(seed)
    p.effects.clear()
    result = replay(run, p.process(concurrency=seed))
    assert (result.outcome, result.divergence, p.effects, findings(run)) == ("same", None, [], [])


def refuses_three(n):
    assert n != 3, "no threes"
    return {"n": n}


@pytest.mark.parametrize(
    ("change", "place", "words"),
    [
        ({"over": lambda s: s.rows[:-1]}, "", "the replay has the step all (4 items)"),
        ({"over": lambda s: [0, 1, 9, 3, 4]}, "all[2]", "an item of all (9) in all[2]"),
        ({"input": lambda n: {"n": n, "ok": n == 3}}, "all[3]", "a change to ok (set true) in all[3]"),
        ({"input": refuses_three}, "all[3]", "no threes"),
        ({"row": p.paying(on_error=None)}, "all[1]", "the step tell in all[1]"),
        ({"agent": p.reviewer(Approval(count=3, roles=["finance"]))}, "review[0]", '"approvers":3'),
    ],
)
def test_a_change_is_found_and_named_with_its_place(finished, change, place, words):
    found = replay(finished, p.process(**change)).divergence
    assert found.place == place
    assert words in found.summary


def test_a_handler_that_has_gone_is_a_divergence():
    def program(on_error):
        row = Graph("row", Row)
        row.step(name="pay", idempotent=False, on_error=on_error)(lambda s: 1 / s.n and None)
        row.step(name="tell", start=False, after=() if on_error else "pay")(lambda s: None)
        return mapping(row)

    run = Run(program("tell")).start({"rows": [{"n": 0}]})
    run.decide("reject")
    assert (run.view.status, replay(run).outcome) == ("done", "same")
    found = replay(run, program(None)).divergence
    assert (found.place, "today it stops" in found.summary) == ("all[0]", True)


def test_a_vote_is_judged_by_todays_escalation():
    def program(after):
        approval = Approval(roles=["finance"], escalate_after=after, escalate_to=["cfo"])
        return mapping(p.reviewer(approval))

    run = Run(program(3600), p.model).start({"rows": [2]})
    run.later(hours=2)
    assert run.decide("approve", ask="a1", roles=["cfo"]) is None
    assert replay(run).outcome == "same"
    found = replay(run, program(timedelta(days=1))).divergence
    assert (found.place, "needs an approver with the role finance" in found.summary) == ("all[0]", True)


def test_a_failed_item_that_was_mended_by_an_edit_replays_the_same():
    run = Run(mapping(lambda n: 6 // n, retry=1, concurrency=1)).start({"rows": [0, 2, 3]})
    assert (run.view.status, replay(run).outcome) == ("failed", "same")
    assert run.send("edit", set={"rows": [1, 2, 3]}) is run.send("resume") is None
    assert (run.values["results"], replay(run).outcome) == ([6, 3, 2], "same")


def test_an_id_that_an_inner_state_makes_for_itself_is_no_divergence():
    run = Run(mapping(p.paying(p.Stamped))).start({"rows": [{"n": 4}, {"n": 5}]})
    assert (run.view.status, replay(run).outcome) == ("done", "same")


def test_what_follows_from_a_models_wording_is_judged_only_if_strict():
    graph = Graph("batch", Batch)
    graph.map(Agent("writer", model="m"), over=lambda s: s.rows, into="notes", name="write")
    graph.map(lambda note: len(note), over=lambda s: s.notes, into="results", name="count", after="write")
    run = Run(graph, lambda messages: "One way").start({"rows": [1, 2]})
    loose, strict = (replay(run, model=lambda messages: "Another", strict=strict) for strict in (False, True))
    assert (loose.outcome, loose.model_calls, strict.divergence.place) == ("same", 2, "write[0]")


# Compare


def test_runs_whose_items_and_events_came_in_another_order_do_not_differ(finished):
    other = p.walk(1, mishaps=False)
    assert [entry.place for entry in journal(other).events] != [entry.place for entry in journal(finished).events]
    comparison = compared(finished, other)
    assert (comparison.divergence, comparison.state) == (None, [])
    assert {"item", "once", "undo", "abort", "vote", "wait", "event"} <= {row.left.kind for row in comparison.rows}
    assert [comparison.left.calls[name] for name in ("items of all", "reserve", "undo hold")] == [5, 5, 1]


def test_undos_that_ran_in_another_order_do_not_differ():
    runs = [Run(holding(), auto=False).start({"rows": [0, 1, 2]}) for _ in range(2)]
    for run, order in zip(runs, ("012", "120"), strict=True):
        for index in order:
            run.run(f"all[{index}]")
        run.finish().send("cancel")
        assert replay(run.finish()).outcome == "same"
    comparison = compared(*runs)
    assert comparison.divergence is None
    assert [row.left.place for row in comparison.rows if row.left.kind == "undo"] == ["all[2]", "all[1]", "all[0]"]


def test_a_difference_inside_an_item_has_its_place_and_is_not_the_sessions():
    row = Graph("row", Row)
    row.step(name="wait")(lambda s: Wait(f"go:{s.n}", into="log"))
    runs = [Run(mapping(row, into=None)).start({"rows": [{"n": 0}, {"n": 1}]}) for _ in range(2)]
    for run, word in zip(runs, ("yes", "no"), strict=True):
        run.notify("go:1", [word])
    comparison = compared(*runs)
    differing = [(row.right.place, row.right.kind, row.right.name) for row in comparison.rows if not row.same]
    assert (differing, comparison.state) == ([("all[1]", "event", "go:1"), ("all[1]", "change", "log")], [])


# Patterns


def test_items_repeat_an_effect_only_where_they_are_the_same():
    run = Run(mapping(lambda n: "paid", idempotent=False)).start({"rows": [1, 2, 3, 4, 2]})
    (found,) = findings(run)
    assert (found.kind, found.evidence["place"], found.evidence["arguments"]) == (
        "repeated_side_effect",
        "all[4]",
        {"item": 2},
    )


def test_items_whose_agents_get_the_same_error_are_no_loop_and_one_that_circles_is():
    @tool
    def look_up():
        """Look."""
        raise ToolError("down")

    def model(messages):
        calls = 3 if messages[0].content == "3" else 1
        return "No luck" if len(messages) > 2 * calls else [("look_up", "{}")]

    run = Run(mapping(Agent("clerk", model="m", tools=[look_up])), model).start({"rows": list(range(5))})
    assert [(found.kind, found.evidence["place"]) for found in findings(run)] == [("loop", "all[3]")]


@pytest.mark.parametrize(("pause", "kinds"), [(Sleep(60), []), (None, ["loop"])])
def test_polling_is_a_loop_only_without_a_sleep(pause, kinds):
    graph, rounds = Graph("poll", Row), iter([*[Goto("rest")] * 4, Goto(None)])
    graph.step(name="rest", start=True)(lambda s: pause)
    graph.step(name="poll", after="rest")(lambda s: next(rounds))
    run = Run(graph).start({"n": 1})
    for _ in range(5):
        run.later(seconds=60)
    assert (run.view.status, [found.kind for found in findings(run)]) == ("done", kinds)


def test_a_step_that_was_undone_and_runs_again_is_not_repeated():
    run = Run(holding(idempotent=False)).start({"rows": [1]})
    run.send("cancel")
    assert findings(run.start()) == []


def charging(arguments=lambda n: [n]):
    async def pay(n, ctx):
        return await ctx.once("charge", lambda *given: "charged", *arguments(n))

    return mapping(pay)


def test_a_recorded_call_is_found_where_it_ran_twice_and_not_where_it_was_only_retried():
    assert findings(Run(charging(lambda n: [])).start({"rows": [1, 2]})) == []
    (found,) = findings(Run(charging(lambda n: ["card"])).start({"rows": [1, 2]}))
    assert found.summary.startswith('In all[1]: charge {"0":"card"} is not idempotent, and had already succeeded')
    retried = Run(charging(), auto=False).start({"rows": [1]})
    retried.result_of(retried.attempt("all[0]"))
    retried.kill("all[0]")
    assert (retried.finish().view.status, findings(retried)) == ("done", [])
    assert [found.session for found in findings(retried, retried.fork(1).finish())] == ["s-fork"]


@pytest.mark.parametrize(("error", "count"), [(OSError("reset"), 1), (ToolError("declined"), 0)])
def test_a_recorded_call_that_began_again_is_found_unless_the_first_did_nothing(error, count):
    errors = [error]

    def charge():
        if errors:
            raise errors.pop()

    async def pay(n, ctx):
        await ctx.once("charge", charge)

    run = Run(mapping(pay)).start({"rows": [1]})
    if run.view.status != "done":
        run.decide("approve") if run.view.asks else run.send("resume")
    assert (run.view.status, sum("had already begun" in found.summary for found in findings(run))) == ("done", count)


def test_only_people_leave_a_wait_stuck_until_its_deadline_has_passed():
    pauses = [Ask("Fine?"), Wait("go"), Wait("go", deadline=timedelta(days=30)), Sleep(timedelta(days=30))]
    run = Run(mapping(lambda n: pauses[n])).start({"rows": [0, 1, 2, 3]})

    def stuck(days):
        now = run.state.updated_at + timedelta(days=days)
        found = (waits.stuck(wait, waits.Usual("", [], 60.0), now) for wait in waits.waits(journal(run)))
        return [item.evidence["ask"] for item in found if item]

    assert (stuck(10), stuck(31)) == (["a1"], ["a1", "w2", "w3"])


def test_a_longer_list_is_no_drift():
    short, long = (Run(holding()).start({"rows": list(range(count))}) for count in (2, 9))
    assert [leg.counts for leg in legs.legs(journal(short))] == [leg.counts for leg in legs.legs(journal(long))] != []


def test_a_changed_inner_graph_is_seen():
    run = Run(holding()).start({"rows": [1]})
    run.deploy(holding(idempotent=False)).notify("go:1")
    assert [found.summary for found in findings(run)] == [
        "The program changed in mid-session: graph row's step hold changed its idempotent."
    ]


# The fork warning


def test_a_fork_is_warned_of_items_and_recorded_calls_that_it_may_run_again():
    items = Run(mapping(lambda n: n, idempotent=False)).start({"rows": [1, 2]})
    calls = Run(charging()).start({"rows": [1, 2]})
    assert [forks.repeated_effects(run.journal, 1) for run in (items, calls)] == [["items of all"], ["all/charge"]]
    assert [forks.warning("s", run.journal, run.state.seq) for run in (items, calls)] == [None, None]


def test_an_item_that_has_returned_a_wait_is_not_run_again():
    run = Run(mapping(lambda n: Wait("go"), idempotent=False)).start({"rows": [1]})
    assert forks.warning("s", run.journal, run.state.seq) is None


def test_a_fork_is_warned_of_the_undos_that_it_inherits():
    run = Run(holding()).start({"rows": [1, 2]})
    waiting = run.state.seq
    assert forks.warning("s", run.journal, waiting) == (
        'The fork inherits the undo of all/hold. If it is cancelled or aborts, it undoes what session "s" did.'
    )
    run.send("cancel")
    assert forks.repeated_effects(run.journal, waiting) == ["the undo of all/hold"]
    assert forks.warning("s", run.journal, run.state.seq) is None


def test_a_tool_that_aborts_ends_the_replayed_turn_too():
    @tool
    def stop():
        """Give up."""
        return Abort("No way")

    run = Run(Agent("clerk", model="m", tools=[stop]), model := lambda messages: [("stop", "{}")])
    for text in ("One", "Two"):
        run.send("message", text=text)
    result = replay(run, model=model)
    assert (run.view.status, result.outcome, result.turns) == ("cancelled", "same", 2)


def test_an_item_that_a_breakpoint_kept_from_beginning_until_a_cancel_is_no_divergence():
    run = Run(mapping(p.paying(), concurrency=1)).start({"rows": [{"n": 4}, {"n": 9}]}, pause_before=["pay"])
    run.decide("reject", ask="a1")
    assert (run.view.status, replay(run).outcome) == ("cancelled", "same")
