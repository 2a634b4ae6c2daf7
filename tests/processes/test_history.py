"""Processes in `history`, `prompts` and the diagram."""

from tests.processes import stories
from tests.processes.rig import Run
from threadline import Agent, Graph, Wait
from threadline.logic import views
from threadline.logic.diagram import mermaid
from threadline.logic.prompts import model_inputs


def told(run):
    return [line for item in views.history(run.journal) for line in item.events]


def changes(run):
    return [change for item in views.history(run.journal) for change in item.changes]


def test_an_inner_field_is_never_taken_for_the_sessions_own_of_that_name():
    made = changes(stories.finished())
    assert [(c.writer, c.value, c.place) for c in made if c.field == "note"] == [
        ("input", "", None),
        ("load", "loaded SECRET", None),
    ]
    assert [(c.writer, c.place) for c in made if c.field == "pay_all[3]/note"] == [
        (writer, "pay_all[3]") for writer in ("input", "hold", "undo hold")
    ]


def test_the_changes_with_no_place_add_up_to_the_state_after_a_cancel():
    run = stories.waiting()
    run.send("cancel")
    own = [change for change in changes(run) if change.place is None]
    assert {change.field: change.value for change in own} == run.view.state and own[-1].writer == "undo load"


def test_each_line_says_which_item_it_is_about():
    lines = told(stories.finished())
    assert [line.removeprefix("pay_all[1]: ") for line in lines if line.startswith("pay_all[1]: ")] == [
        "graph pay started",
        "ask a1 (needs 2 approvers with the role finance): Pay SECRET-big?",
        "ask a1 has approval 1 of 2, by dana as finance: fine SECRET",
        "ask a1 escalated to cfo",
        "ask a1 answered by eve as cfo",
        'called charge once with {"0":"SECRET-big"}: charged SECRET-big',
        "wire waits for event settled:SECRET-big",
        "event settled:SECRET-big arrived, sent by bank: paid SECRET",
        "graph pay finished",
    ]
    assert {
        "pay_all[2]: the sleep of review ended",
        "pay_all[2]: event settled:SECRET-slow had come early, sent by bank: early SECRET",
        "pay_all[3]: aborted by review: The bank refused SECRET",
        "pay_all[3]: hold is undone",
        "pay_all: map finished: 3 of 4 done, 1 aborted",
    } <= set(lines)
    assert not [line for line in lines if "ask w" in line or "fitted" in line]


def test_a_mapped_functions_results_failures_and_missed_events_are_told():
    run = Run(stories.mapping(lambda n: 4 // n if n < 5 else Wait("go", deadline=60, default=0), retry=1))
    run.start({"rows": [2, 0, 5]}).later(seconds=60)
    lines = told(run)
    assert {"all[0]: returned 2", "all[2]: event go didn't come before the deadline", "all[2]: returned 0"} <= set(
        lines
    )
    assert any(line.startswith("all[1]: waits for resume") for line in lines)


def test_on_error_is_told_and_drawn():
    run = Run(stories.with_handler()).start()
    assert told(run)[-1] == "wire has no attempt left, and goes to tell"
    assert mermaid(run.program.definition).endswith("n0 -.->|on error| n1")


def test_a_prompt_says_which_item_it_was_for():
    run = Run(stories.mapping(Agent("reader", model="m")), model=lambda messages: "read").start({"rows": ["a", "b"]})
    assert [(c.place, c.messages[0].content) for c in model_inputs(run.journal)] == [("all[0]", "a"), ("all[1]", "b")]


def test_a_diagram_draws_graphs_inside_maps_and_undos():
    graph = stories.payables()
    graph.check()
    lines = mermaid(graph.definition).splitlines()
    assert lines[3:10] == [
        '    subgraph n1 ["pay_all: pay for each item"]',
        "        n1_begin((start))",
        '        subgraph n1_n0 ["kyc"]',
        "            n1_n0_begin((start))",
        '            n1_n0_n0["screen"]',
        "            n1_n0_begin --> n1_n0_n0",
        "        end",
    ]
    assert lines[-2:] == ['    n0 -.-|undo| n0_undo(["release"])', "    n0 --> n1"]


def test_an_undos_name_stays_text_in_a_diagram():
    graph = Graph("one", stories.Batch)
    graph.step(name="hold", undo=lambda state: None)(lambda state: None)
    graph.check()
    assert "<" not in mermaid(graph.definition)
