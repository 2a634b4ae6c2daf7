"""Edits, forks, deploys and `resume(skip=True)` while a map or a subgraph is under way."""

import operator
from typing import Annotated

import pytest
from pydantic import AfterValidator, create_model
from typing_extensions import TypedDict

from tests.diagnosis.processes import replay
from tests.engine.driver import readers
from tests.processes.rig import Run
from tests.processes.test_maps import Batch, Row, mapping
from tests.processes.test_undo import Agency, Trip
from threadline import Agent, Graph, Wait
from threadline.errors import DefinitionError


def dividing():
    graph = Graph("row", Row)
    graph.step(name="check", retry=1)(lambda s: {"log": [str(12 // s.n)]})
    return graph


def logs(run):
    spans = readers.trace_with_content(run.journal)
    assert {span.parent_id for span in spans} <= {None, *(span.span_id for span in spans)} and readers.history(
        run.journal
    )
    return [row and row["log"] for row in run.values["results"]]


def test_a_graph_whose_first_step_failed_begins_again_on_the_edited_item_once_resumed():
    run = Run(mapping(dividing())).start({"rows": [{"n": 1}, {"n": 0}]})
    assert run.send("edit", set={"rows": [{"n": 1}, {"n": 4}]}) is None and run.view.status == "failed"
    run.send("resume")
    assert (logs(run), replay(run).outcome) == ([["12"], ["3"]], "same")


def test_a_fork_from_before_anything_ran_takes_other_items():
    run = Run(mapping(dividing())).start({"rows": [{"n": 1}, {"n": 2}, {"n": 3}]})
    fork = run.fork(at=1, set={"rows": [{"n": 6}]})
    assert logs(fork) == [["2"]]


def test_a_fork_from_before_a_subgraph_or_an_agent_ran_gives_it_the_new_input():
    graph = Graph("outer", create_model("Outer", n=(int, 1), row=(Row | None, None), said=(str, "")))
    graph.subgraph(dividing(), input=lambda s: {"n": s.n}, into="row")
    graph.agent(Agent("echo", model="m"), prompt=lambda s: str(s.n), into="said")
    values = Run(graph, lambda messages: messages[0].content).start().fork(at=1, set={"n": 6}).values
    assert (values["row"]["log"], values["said"]) == (["2"], "6")


def test_beside_a_worker_of_the_first_release_an_agent_keeps_its_prompt():
    graph = Graph("outer", create_model("Outer", n=(int, 1), said=(str, "")))
    graph.agent(Agent("echo", model="m"), prompt=lambda s: str(s.n), into="said")
    run = Run(graph, lambda messages: messages[0].content)
    run.session.world.format = 1
    fork = run.start().fork(at=1, set={"n": 6})
    assert (fork.values["said"], fork.state.format) == ("1", 1)


def test_an_item_that_has_made_a_recorded_call_cant_be_edited():
    async def work(n, ctx):
        return 1 / await ctx.once("charge", abs, n)

    assert "item 0 of map" in Run(mapping(work)).start({"rows": [0]}).send("edit", set={"rows": [6]})


def test_the_list_of_a_finished_map_cant_be_edited_before_it_is_merged():
    graph = mapping(lambda n: n)
    graph.step(name="beside")(lambda s: 1 / 0)
    run = Run(graph).start({"rows": [1, 2]})
    assert "item 0" in run.send("edit", set={"rows": [7, 2]}) and "places" in run.send("edit", set={"rows": [1, 2, 3]})


def test_an_edit_replaces_results_that_their_field_cant_take():
    state = create_model("Numbers", rows=(list[str], []), results=(list[int], []))
    run = Run(mapping(Agent("count", model="m"), state), lambda messages: messages[0].content)
    assert "results.1" in run.start({"rows": ["1", "many"]}).view.error
    run.send("edit", set={"results": [1, 5]})
    run.send("resume")
    assert (run.view.status, run.values["results"]) == ("done", [1, 5])


def half_way(rows):
    run = Run(mapping(lambda row: row, concurrency=1), auto=False).start({"rows": rows})
    run.run("all")
    return run


def test_a_deploy_that_changes_no_value_leaves_a_map_its_items():
    state = create_model("Later", __base__=Batch, least=(int, 2))
    run = half_way([1, 2, 3]).deploy(mapping(lambda n: n, state, over=lambda s: [n for n in s.rows if n >= s.least]))
    assert run.finish().values["results"] == [1, 2, 3]


@pytest.mark.parametrize("change", [lambda rows: rows[::-1], lambda rows: rows[1:]])
def test_a_migration_that_moves_or_drops_items_stops_the_map_by_name(change):
    def migrate(state):
        return state | {"rows": change([{"key": row["id"], "cents": 100} for row in state["rows"]])}

    graph = Graph("batch", create_model("Later", __base__=Batch, version=(int, 2)), migrate=migrate)
    graph.map(lambda row: row, over=lambda s: s.rows, into="results", name="all")
    run = half_way([{"id": id, "dollars": 1} for id in "abc"]).deploy(graph).finish()
    assert "its `over` gives other items, or another order" in run.view.error and len(run.entries("finished")) == 1


def test_results_that_were_not_kept_are_not_made_up():
    run = Run(mapping(lambda n: n, into=None), auto=False).start({"rows": [1, 2]})
    run.run("all")
    assert "not every result was kept" in run.deploy(mapping(lambda n: n)).finish().view.error


def test_a_field_that_can_hold_no_list_is_refused_as_the_map_is_declared():
    with pytest.raises(DefinitionError, match="writes a list"):
        mapping(abs, create_model("State", results=(dict[str, int], {})))


def test_a_validator_that_would_convert_twice_between_two_graphs_is_refused():
    class Money(TypedDict):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

    inner = Graph("row", Money)
    inner.step(name="see")(lambda s: None)
    run = Run(mapping(inner, create_model("State", rows=(list[Money], []), results=(list[Money], []))))
    assert 'would change "cents" a second time' in run.start({"rows": [{"cents": 1}]}).view.error


def test_skipping_gives_a_function_no_result_where_its_field_allows_that():
    strict = create_model("Numbers", rows=(list[int], []), results=(list[int], []))
    loose, refused = (Run(mapping(lambda n: 6 // n, state)).start({"rows": [0, 2]}) for state in (Batch, strict))
    assert loose.send("resume", skip=True) is None and loose.values["results"] == [None, 3]
    assert "would make its result null" in refused.send("resume", skip=True) and refused.view.status == "failed"


def test_skipping_a_graph_undoes_it_and_skipping_its_undo_goes_on_to_the_next():
    agency = Agency(lambda s: {"n": 1 // s.n})
    agency.broken.add("hotel")
    run = Run(mapping(agency.graph)).start({"rows": [{"n": 0}, {"n": 1}]})
    run.send("resume", skip=True)
    assert 'The undo of step "hotel" failed' in run.view.error
    run.send("resume", skip=True)
    assert (run.view.status, run.values["results"][0]["booked"]) == ("done", ["flight", "hotel", "no flight"])
    assert readers.trace(run.journal) and readers.history(run.journal)


def test_skipping_runs_no_failed_step_again():
    ran, row = [], Graph("row", Row)
    row.step(name="pay", undo=ran.append, idempotent=False)(lambda s: ran.append("pay") or 1 / 0)
    run = Run(mapping(row)).start({"rows": [{"n": 1}]})
    run.decide("reject")
    run.send("resume", skip=True)
    assert (run.view.status, ran, run.entries("aborted")[0].not_undone) == ("done", ["pay"], ["all[0]/pay"])


@pytest.mark.parametrize("problem", ["it is gone", "its update doesn't merge"])
def test_an_undo_can_be_skipped_whatever_stops_it(problem):
    def booking(undo):
        total = Annotated[int, AfterValidator(lambda n: 10 // (n - 1) and n), operator.add]
        graph = Graph("trip", create_model("State", total=(total, 0)))
        graph.step(name="book", undo=undo)(lambda s: Wait("never"))
        return graph

    run = Run(booking(lambda s: {"total": 1})).start()
    run.deploy(booking(None) if problem == "it is gone" else run.program).send("cancel")
    assert run.view.status == "failed" and run.send("resume", skip=True) is None and run.view.status == "cancelled"


def test_adding_an_item_leaves_failed_ones_their_keys():
    keys = []
    run = Run(mapping(lambda n, ctx: keys.append((n, ctx.idempotency_key)) or 1 / 0, retry=1)).start({"rows": [1]})
    run.send("edit", set={"rows": [1, 2]})
    run.send("resume")
    assert len(keys) == 4 and len(set(keys)) == 2


def test_an_edit_that_repairs_the_state_cant_also_change_a_finished_item():
    run = half_way([1, 2]).deploy(mapping(lambda n: n, create_model("Later", __base__=Batch, account=(str, ...))))
    assert "item 0" in run.finish().send("edit", set={"account": "x", "rows": [7, 2]})
    assert run.send("edit", set={"account": "x"}) is None


def test_a_graphs_own_step_cant_be_skipped():
    assert "no failed item or undo" in Run(Agency(lambda s: 1 / 0).graph).start().send("resume", skip=True)


def test_an_undo_sees_the_answer_to_its_step_and_a_field_that_an_edit_supplied():
    seen = []

    def booking(state):
        graph = Graph("trip", state)
        graph.step(name="book", undo=seen.append)(lambda s: Wait("booked", into="note"))
        graph.step(name="rest", after="book")(lambda s: Wait("never"))
        return graph

    run = Run(booking(Trip)).start()
    run.notify("booked", "b-7")
    run.deploy(booking(create_model("Later", __base__=Trip, account=(str, ...)))).send("edit", set={"account": "x"})
    run.send("cancel")
    assert [(state.note, state.account) for state in seen] == [("b-7", "x")]


def test_each_on_error_step_is_told_of_its_own_failure_and_no_later_step_is():
    told, graph = {}, Graph("trip", Trip)
    for name in ("card", "mail"):
        graph.step(name=name, retry=1, on_error=f"no_{name}")(lambda s: 1 / 0)
        graph.step(name=f"no_{name}")(lambda s, ctx, name=name: told.update({name: ctx.failure.step}))
    graph.step(name="end", after=["no_card", "no_mail"])(lambda s, ctx: told.update(end=ctx.failure))
    Run(graph).start()
    assert told == {"card": "card", "mail": "mail", "end": None}
