"""Sessions in which an edit made a step begin again, or `resume(skip=True)` gave one up."""

import pytest
from pydantic import create_model

from tests.diagnosis import processes as p
from tests.diagnosis.processes import Batch, Row, findings, mapping, replay
from tests.diagnosis.test_processes import compared
from tests.processes.rig import Run
from tests.processes.test_mending import dividing
from tests.processes.test_undo import Agency
from threadline import Agent, Graph


def echo(messages):
    return messages[0].content


def nested():
    graph = Graph("group", Batch)
    graph.map(dividing(), over=lambda s: s.rows, input=lambda n: {"n": n}, into="results", name="each")
    return mapping(graph, input=lambda rows: {"rows": rows})


@pytest.mark.parametrize(
    ("graph", "before", "after"),
    [
        (mapping(lambda n: n), [1, 2, 3], [6]),
        (mapping(Agent("echo", model="m")), [1], [6, 7]),
        (mapping(dividing()), [{"n": 1}, {"n": 2}, {"n": 3}], [{"n": 6}]),
        (nested(), [[1, 2], [3]], [[4], [6, 12], []]),
    ],
)
def test_a_map_that_began_again_in_a_fork_is_as_one_that_began_so(graph, before, after):
    fork, direct = Run(graph, echo).start({"rows": before}).fork(at=1, set={"rows": after}), Run(graph, echo)
    assert fork.entries("reset") and (replay(fork, model=echo).outcome, findings(fork)) == ("same", [])
    rows = compared(fork, direct.start({"rows": after})).rows
    assert {row.left.kind for row in rows if not row.same} == {"edit", "change"}
    assert all(row.same for row in rows if (row.left or row.right).place)


def test_a_subgraph_and_an_agent_that_began_again_replay_with_todays_input():
    def outer(more):
        graph = Graph("outer", create_model("Outer", n=(int, 1), row=(Row | None, None), said=(str, "")))
        graph.subgraph(dividing(), input=lambda s: {"n": s.n + more}, into="row")
        graph.agent(Agent("echo", model="m"), prompt=lambda s: str(s.n), into="said")
        return graph

    fork = Run(outer(0), echo).start().fork(at=1, set={"n": 6})
    assert replay(fork, model=echo).outcome == "same"
    assert "a change to n (set 7)" in replay(fork, outer(1), echo).divergence.summary


def test_a_map_whose_only_work_was_cut_off_replays_an_edit_of_another_item():
    run = Run(mapping(dividing(), concurrency=2), auto=False).start({"rows": [{"n": 0}, {"n": 0}]})
    run.kill("all[0]")
    assert run.finish().send("edit", set={"rows": [{"n": 0}, {"n": 4}, {"n": 6}]}) is None
    run.send("resume")
    run.finish().send("resume", skip=True)
    assert (run.finish().view.status, replay(run).outcome) == ("done", "same")


@pytest.mark.parametrize(
    ("graph", "rows"),
    [
        (mapping(lambda n: 6 // n), [0, 2, 0]),
        (mapping(dividing()), [{"n": 1}, {"n": 0}]),
        (mapping(dividing(), input=lambda n: {"n": 6 // n}), [0, 2]),
        (mapping(Agent("echo", model="m"), input=lambda n: 6 // n), [0, 2]),
        (nested(), [[0, 2], [3, 0]]),
    ],
)
def test_skipped_items_replay_the_same(graph, rows):
    run = Run(graph, echo).start({"rows": rows})
    assert run.send("resume", skip=True) is None
    assert (run.view.status, replay(run, model=echo).outcome, findings(run)) == ("done", "same", [])


def test_a_skipped_graph_and_its_skipped_undo_replay_the_same():
    agency = Agency(lambda s: {"n": 1 // s.n})
    agency.broken.add("hotel")
    run = Run(mapping(agency.graph)).start({"rows": [{"n": 0}, {"n": 1}]})
    for status in ("failed", "done"):
        run.send("resume", skip=True)
        assert (run.view.status, replay(run).outcome) == (status, "same")


def test_a_skip_that_todays_field_refuses_is_a_divergence():
    run = Run(mapping(lambda n: 6 // n)).start({"rows": [0, 2]})
    run.send("resume", skip=True)
    strict = create_model("Numbers", __base__=Batch, results=(list[int], []))
    graph = Graph("batch", strict)
    graph.map(lambda n: 6 // n, over=lambda s: s.rows, into="results", name="all")
    assert "would make its result null" in replay(run, graph).divergence.summary


def test_a_skipped_item_differs_from_one_that_returned_none():
    faults = [1, 1]
    skipped, retried = (Run(mapping(lambda n: faults.pop() / 0 if faults else None, retry=1)) for _ in range(2))
    skipped.start({"rows": [1]}).send("resume", skip=True)
    retried.start({"rows": [1]}).send("resume")
    assert [(row.left.text, row.right.text) for row in compared(skipped, retried).rows if not row.same] == [
        ("Skipped.", "null")
    ]


@pytest.mark.parametrize(("undo", "kinds"), [(lambda s: None, []), (lambda s: 1 / 0, ["repeated_side_effect"])])
def test_an_effect_whose_undo_was_skipped_still_counts(undo, kinds):
    graph = Graph("row", Row)
    graph.step(name="hold", undo=undo, idempotent=False)(lambda s: p.did("hold"))
    graph.step(name="pay", after="hold", retry=1)(lambda s: 1 / 0)
    run = Run(graph).start({"n": 1})
    run.send("cancel")
    run.send("resume", skip=True)
    assert (run.view.status, replay(run).outcome) == ("cancelled", "same")
    assert [found.kind for found in findings(run.start())] == kinds


def test_an_item_that_was_mended_and_then_skipped_replays_the_same():
    run = Run(mapping(dividing())).start({"rows": [{"n": 1}, {"n": 0}]})
    run.send("edit", set={"rows": [{"n": 1}, {"n": 4}]})
    run.send("resume", skip=True)
    assert (run.values["results"][1], replay(run).outcome) == (None, "same")


def test_a_fork_that_mends_an_item_whose_input_failed_replays_the_same():
    run = Run(mapping(dividing(), input=lambda n: {"n": 6 // n})).start({"rows": [1, 0]})
    fork = run.fork(set={"rows": [1, 2]})
    assert (fork.view.status, replay(fork).outcome) == ("done", "same")


def test_a_map_that_was_cancelled_before_it_began_again_replays_the_same():
    run = Run(mapping(dividing())).start({"rows": [{"n": 0}]})
    run.send("edit", set={"rows": [{"n": 1}, {"n": 2}]})
    run.send("cancel")
    paused = Run(run.program).start({"rows": [{"n": 1}]}, pause_before=["all"])
    paused.send("cancel")
    assert (replay(run).outcome, replay(paused).outcome) == ("same", "same")


def test_an_edit_that_replaces_results_with_the_value_that_the_field_has_replays_the_same():
    graph = Graph("batch", create_model("Numbers", rows=(list[str], []), results=(list[int], [])))
    graph.map(Agent("echo", model="m"), over=lambda s: s.rows, into="results")
    run = Run(graph, echo).start({"rows": ["many"]})
    run.send("edit", set={"results": []})
    run.send("resume")
    assert (run.view.status, replay(run, model=echo).outcome) == ("done", "same")


def test_a_cancel_after_a_step_with_an_undo_has_failed_replays_the_same():
    graph = Graph("row", Row)
    graph.step(name="pay", retry=1, undo=lambda s: None)(lambda s: 1 / 0)
    run = Run(graph).start({"n": 1})
    run.send("cancel")
    assert run.entries("aborted") and replay(run).outcome == "same"
