"""`graph.map` and `graph.subgraph`."""

import operator
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, Field, create_model, field_validator

from tests.processes.rig import Run
from threadline import Agent, Ask, Goto, Graph, Limits, Retry, Sleep, Wait, tool
from threadline.errors import DefinitionError


class Batch(BaseModel):
    rows: Any = []
    results: list[Any] = []


class Row(BaseModel):
    n: int
    ok: bool = False
    log: Annotated[list[str], operator.add] = []


def mapping(each, state=Batch, **options):
    graph = Graph("batch", state)
    graph.map(each, **{"over": lambda s: s.rows, "into": "results", "name": "all"} | options)
    return graph


def asking():
    graph = Graph("row", Row)
    graph.step(name="ask")(lambda s: Ask(f"Take {s.n}?", into="ok") if s.n % 2 else {"ok": True})
    graph.step(name="end", after="ask")(lambda s: {"log": ["end"]})
    return graph


def test_results_are_in_the_items_order_and_each_item_has_its_own_key():
    run = Run(mapping(lambda n, ctx: [n * 2, ctx.idempotency_key]), auto=False).start({"rows": [1, 2, 3]})
    for place in ("all[2]", "all[0]", "all[1]"):
        run.run(run.attempt(place))
    doubled, keys = zip(*run.finish().values["results"], strict=True)
    assert (run.view.status, doubled, len(set(keys))) == ("done", (2, 4, 6), 3)


def test_a_map_of_nothing_writes_an_empty_list():
    assert Run(mapping(lambda n: n)).start({"results": [1]}).values["results"] == []


def test_no_more_items_run_than_the_concurrency_even_when_all_stop_waiting_at_once():
    row = Graph("row", Row)
    row.step(name="rest")(lambda s: Sleep(60))
    row.step(name="work", after="rest")(lambda s: {"ok": True})
    run = Run(mapping(row, concurrency=3), auto=False).start({"rows": [{"n": n} for n in range(10)]})
    widths = []
    for _ in range(2):
        while run.session.attempts:
            widths.append(len(run.session.attempts))
            run.run(run.session.attempts[0])
        run.later(seconds=60)
    assert (run.view.status, max(widths), len(widths)) == ("done", 3, 20)


def test_an_item_that_waits_holds_up_no_other():
    run = Run(mapping(asking(), concurrency=1)).start({"rows": [{"n": n} for n in range(4)]})
    assert [(ask.place, ask.question) for ask in run.view.asks] == [("all[1]", "Take 1?"), ("all[3]", "Take 3?")]
    assert run.view.maps[0].model_dump(exclude_defaults=True) == {
        "step": "s1",
        "name": "all",
        "total": 4,
        "done": 2,
        "waiting": 2,
    }
    run.decide("reject", ask="a2")
    run.decide("approve", ask="a1")
    assert [(row["n"], row["ok"]) for row in run.values["results"]] == [(0, True), (1, True), (2, True), (3, False)]


def test_an_item_that_fails_holds_up_no_other_and_resume_runs_only_that_one():
    ran, broken = [], {1}

    def work(n):
        ran.append(n)
        if n in broken:
            raise OSError("down")
        return Wait("go") if n == 2 else n

    run = Run(mapping(work, concurrency=1, retry=Retry(2, delay=3600))).start({"rows": [0, 1, 2, 3]})
    assert ran == [0, 1, 2, 3, 1]
    assert run.view.status == "failed" and run.view.error.startswith('In all[1]: Step "all" failed: OSError: down.')
    run.notify("go", 20)
    assert (run.view.status, run.view.maps[0].done, run.view.maps[0].failed) == ("failed", 3, 1)
    broken.clear()
    run.send("resume")
    assert (run.view.status, run.values["results"], ran[5:]) == ("done", [0, 1, 20, 3], [1])


def test_an_item_with_bad_input_fails_alone_and_an_edit_mends_it():
    run = Run(mapping(asking())).start({"rows": [{"n": 0}, {"n": "two"}, {"n": 4, "extra": 1}, 6]})
    assert re.findall(r"In all\[(\d)]", run.view.error) == ["1", "2", "3"] and run.view.maps[0].done == 1
    assert "item 0 of map" in run.send("edit", set={"rows": [{"n": 8}, {"n": 2}, {"n": 4}, {"n": 6}]})
    assert "would run twice" in run.send("edit", set={"rows": [{"n": 0}, {"n": 0}, {"n": 4}, {"n": 6}]})
    assert "they must keep their places" in run.send("edit", set={"rows": [{"n": 0}]})
    assert run.send("edit", set={"rows": [{"n": n} for n in (0, 2, 4, 6, 8)]}) is None
    run.send("resume")
    assert [row["n"] for row in run.values["results"]] == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("rows", [None, "abc", {"a": 1}, 3])
def test_over_must_give_a_list(rows):
    run = Run(mapping(lambda n: n)).start({"rows": rows})
    assert run.view.status == "failed" and '`over` of map "all" must give a list' in run.view.error
    run.send("edit", set={"rows": [1]})
    run.send("resume")
    assert run.values["results"] == [1]


class Invoice(BaseModel):
    amount: Decimal
    due: date

    @field_validator("amount")
    @classmethod
    def with_tax(cls, amount):
        return amount * 2


class Typed(BaseModel):
    rows: list[Invoice] = []
    results: list[Invoice] = Field(default=[], min_length=0)


def test_items_and_results_keep_their_types_and_are_validated_once():
    seen = []
    run = Run(mapping(lambda row: seen.append(row) or row, Typed))
    run.start({"rows": [{"amount": "1.50", "due": "2030-01-02"}]})
    assert [(type(row), row.amount, row.due) for row in seen] == [(Invoice, Decimal("3.00"), date(2030, 1, 2))]
    assert run.values["results"] == run.values["rows"]


def test_an_item_of_a_class_that_nothing_names_is_refused_and_a_hint_names_it():
    @dataclass
    class Pair:
        left: tuple[int, ...]

    def hinted(pair: Pair):
        return sum(pair.left) if isinstance(pair.left, tuple) else None

    def over(state):
        return [Pair((1, 2))]

    assert "wouldn't come back equal" in Run(mapping(lambda pair: 0, over=over)).start().view.error
    assert Run(mapping(hinted, over=over)).start().values["results"] == [3]


def test_a_result_that_doesnt_fit_fails_its_own_item():
    class Numbers(BaseModel):
        rows: list[int]
        results: list[int] = Field(default=[0, 0], min_length=2)

    run = Run(mapping(lambda n: n or "none", Numbers)).start({"rows": [1, 0]})
    assert "In all[1]" in run.view.error and "valid integer" in run.view.error and run.view.maps[0].done == 1


@pytest.mark.parametrize(("kind", "results"), [(bool, [True, False]), (Any, [True, False]), (int, [])])
def test_approve_and_reject_are_a_mapped_functions_results_only_where_those_may_be_bools(kind, results):
    state = create_model("State", rows=(list[int], [0, 1]), results=(list[kind], []))
    run = Run(mapping(lambda n: Ask("How many?"), state)).start()
    assert (run.decide("approve", ask="a1") is None) == bool(results)
    run.decide("reject", ask="a2")
    assert run.values["results"] == results


def test_an_agent_for_each_item_waits_on_its_own():
    @tool(approval=lambda args: args["n"] > 1)
    def book(n: int):
        return f"booked {n}"

    def model(messages):
        return messages[-1].content if messages[-1].role == "tool" else [("book", messages[0].content)]

    run = Run(mapping(Agent("clerk", model="m", tools=[book]), concurrency=1), model)
    run.start({"rows": [{"n": 2}, {"n": 1}]})
    assert ([ask.place for ask in run.view.asks], run.view.maps[0].done) == (["all[0]"], 1)
    run.decide("approve")
    assert run.values["results"] == ["booked 2", "booked 1"]


def test_a_subgraph_writes_its_last_state_and_the_graph_goes_on():
    class Outer(TypedDict, total=False):
        name: int
        kyc: Row
        said: str

    graph = Graph("outer", Outer)
    kyc = graph.subgraph(asking(), input=lambda s: {"n": s["name"]}, into="kyc")
    graph.step(name="say", after=kyc)(lambda s: {"said": f"{s['kyc'].n} {s['kyc'].ok}"})
    run = Run(graph).start({"name": 3})
    assert (run.view.asks[0].place, run.view.next, run.values) == ("row", ["row"], {"name": 3})
    run.decide("approve")
    assert run.values == {"name": 3, "kyc": {"n": 3, "ok": True, "log": ["end"]}, "said": "3 True"}


def nested(depth):
    graph = asking()
    for level in range(depth):
        outer = Graph(f"level{level}", Batch)
        outer.map(graph, over=lambda s: s.rows, into="results", concurrency=2)
        graph = outer
    return graph


def test_maps_nest_to_the_stated_depth_and_no_further():
    given = {"n": 1}
    for _ in range(32):
        given = {"rows": [given]}
    run = Run(nested(3)).start({"rows": [{"rows": [{"rows": [{"n": 0}, {"n": 1}]}] * 3}] * 3})
    assert (len(run.view.asks), run.view.asks[-1].place) == (9, "level1[2]/level0[2]/row[1]")
    for ask in run.view.asks:
        run.decide("approve", ask=ask.id)
    assert run.values["results"][2]["results"][2]["results"][1] == {"n": 1, "ok": True, "log": ["end"]}
    deepest = Run(nested(32)).start(given)
    deepest.decide("approve")
    assert deepest.view.status == "done"
    with pytest.raises(DefinitionError, match="nested more than 32 deep"):
        nested(33).check()


def test_a_graph_that_contains_itself_is_refused_with_the_way_round():
    a, b, c = (Graph(name, Batch) for name in "abc")
    for outer, inner in ((a, b), (b, c), (c, b)):
        outer.subgraph(inner, input=lambda s: s)
    with pytest.raises(DefinitionError, match=r'Graph "b" contains itself \(b > c > b\)'):
        a.check()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"over": [1]}, "`over` of step"),
        ({"into": "nowhere"}, 'writes to "nowhere"'),
        ({"concurrency": 0}, "`concurrency`"),
        ({"input": str}, "Take out `input`"),
    ],
)
def test_a_wrong_map_is_refused_as_it_is_declared(options, problem):
    with pytest.raises(DefinitionError, match=problem):
        mapping(lambda n: n, **options)


def test_items_count_towards_no_limit_on_steps_and_a_subgraph_has_its_own():
    row = Graph("row", Row, limits=Limits(steps=3))
    row.step(name="loop")(lambda s: Goto("loop", {"n": s.n - 1}) if s.n else None)
    graph = Graph("batch", Batch, limits=Limits(steps=1))
    graph.map(row, over=lambda s: s.rows, into="results")
    run = Run(graph).start({"rows": [{"n": 2}, {"n": 2}, {"n": 4}]})
    assert ([ask.cause for ask in run.view.asks], run.view.maps[0].done) == (["limit"], 2)
    run.decide("approve")
    assert run.view.status == "done"


def test_a_fork_in_the_middle_runs_only_what_hadnt_finished_and_asks_again():
    run = Run(mapping(asking())).start({"rows": [{"n": n} for n in range(3)]})
    fork = run.fork()
    assert [(ask.id, ask.place) for ask in fork.view.asks] == [("a2", "all[1]")]
    fork.decide("reject")
    assert [row["ok"] for row in fork.values["results"]] == [True, False, True]
    assert len(fork.entries("attempted")) == len(run.entries("attempted")) + 1


def test_a_deploy_migrates_items_results_and_the_graphs_inside():
    def release(unit, factor, shown):
        def convert(rows):
            return [{"cents": row["dollars"] * 100} if "dollars" in row else row for row in rows]

        def migrate(state):
            return {name: convert(rows) for name, rows in state.items()} if factor > 1 else state

        money = type("Money", (BaseModel,), {"__annotations__": {unit: int}, unit: 0})
        hints = dict.fromkeys(("rows", "results", "checked"), list[money])
        state = type("State", (BaseModel,), {"__annotations__": hints, "results": [], "checked": []})
        check = Graph("check", money, migrate=lambda s: convert([s])[0] if factor > 1 else s)
        check.step(name="wait")(lambda s: Wait(f"ok{getattr(s, unit) // factor}"))
        graph = Graph("batch", state, migrate=migrate)
        graph.map(lambda row: shown.append(row) or row, over=lambda s: s.rows, into="results", name="all")
        graph.map(check, over=lambda s: s.rows, into="checked")
        return graph

    shown = []
    run = Run(release("dollars", 1, shown), auto=False).start({"rows": [{"dollars": 1}, {"dollars": 2}]})
    for place in ("all[0]", "check[0]", "check[1]"):
        run.run(run.attempt(place))
    run.notify("ok1")
    run.deploy(release("cents", 100, shown)).finish()
    run.notify("ok2")
    assert [row.model_dump() for row in shown] == [{"dollars": 1}, {"cents": 200}]
    assert run.values == {key: [{"cents": 100}, {"cents": 200}] for key in ("rows", "results", "checked")}


def test_a_deploy_that_removes_a_step_of_an_item_fails_that_item_by_name():
    run = Run(mapping(asking())).start({"rows": [{"n": 1}]})
    other = Graph("row", Row)
    other.step(name="ask")(lambda s: None)
    run.deploy(mapping(other)).decide("approve")
    assert 'In all[0]: Graph "row" no longer has the step "end"' in run.view.error
    run.deploy(mapping(asking())).send("resume")
    assert run.values["results"] == [{"n": 1, "ok": True, "log": ["end"]}]
