"""`undo`, `Abort` and `on_error`."""

import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.engine.driver import readers
from tests.processes.rig import Run
from threadline import Abort, Ask, Graph, Wait
from threadline.errors import DefinitionError


class Trip(BaseModel):
    n: int = 0
    booked: Annotated[list[str], operator.add] = []
    note: str = ""


class Agency:
    """A graph that books a flight and a hotel, and then does as `last` says."""

    def __init__(self, last, name="trip", state=Trip, **options):
        self.undone, self.broken, self.graph = [], set(), Graph(name, state, **options)
        for step, after in (("flight", ()), ("hotel", "flight")):
            self.graph.step(name=step, after=after, undo=self._undo(step))(self._book(step))
        self.graph.step(name="last", after="hotel", undo=self._undo("last"))(last)

    def _book(self, name):
        return lambda state: {"booked": [name]}

    def _undo(self, name):
        def undo(state):
            if name in self.broken:
                raise OSError("down")
            self.undone.append((name, state.n, state.booked))
            return {"booked": [f"no {name}"]}

        return undo


BOTH = [("hotel", 0, ["flight", "hotel"]), ("flight", 0, ["flight"])]


def test_an_abort_undoes_newest_first_each_on_the_state_that_its_step_left():
    agency = Agency(lambda s: Abort("The bank refused", update={"note": "refused"}))
    run = Run(agency.graph).start()
    assert (run.view.status, agency.undone, run.entries("cancelled")[0].reason) == (
        "cancelled",
        BOTH,
        "The bank refused",
    )
    assert run.values == {"n": 0, "booked": ["flight", "hotel", "no hotel", "no flight"], "note": "refused"}


@pytest.mark.parametrize("end", [lambda r: r.send("cancel"), lambda r: r.decide("reject"), lambda r: r.later(days=1)])
def test_a_cancel_a_rejection_and_a_deadline_undo_too(end):
    agency = Agency(lambda s: Ask("Go?", deadline=60))
    end(run := Run(agency.graph).start())
    assert (run.view.status, [name for name, *_ in agency.undone]) == ("cancelled", ["last", "hotel", "flight"])


def test_a_failure_undoes_nothing_until_the_session_is_cancelled():
    agency = Agency(lambda s: 1 / 0)
    run = Run(agency.graph).start()
    assert (run.view.status, agency.undone) == ("failed", [])
    run.send("cancel")
    assert (run.view.status, run.view.error, agency.undone) == ("cancelled", None, BOTH)
    assert any("never finished: last" in line for item in readers.history(run.journal) for line in item.events)


def test_a_run_that_has_ended_is_not_undone_by_the_next():
    agency = Agency(lambda s: Abort() if s.n else None)
    run = Run(agency.graph).start().start({"n": 1})
    assert (run.view.status, [(name, n) for name, n, _ in agency.undone]) == (
        "cancelled",
        [("hotel", 1), ("flight", 1)],
    )


def test_an_undo_that_fails_stops_the_session_by_name_and_resume_goes_on_from_it():
    agency = Agency(lambda s: Abort())
    agency.broken.add("flight")
    run = Run(agency.graph).start()
    assert run.view.status == "failed" and run.view.error.startswith('The undo of step "flight" failed: OSError: down')
    assert "undos have to run first" in run.send("cancel") and "hasn't finished" in run.send("start")
    agency.broken.clear()
    run.send("resume")
    assert (run.view.status, agency.undone) == ("cancelled", BOTH)


def test_an_undo_outlives_a_kill_and_a_migration():
    class Renamed(BaseModel):
        n: int = 0
        booked: Annotated[list[str], operator.add] = []
        remark: str = ""

    run = Run(Agency(lambda s: Wait("never")).graph).start({"n": 2})
    run.auto = False
    run.send("cancel")
    run.kill("last")
    later = Agency(lambda s: None, state=Renamed, migrate=lambda s: s | {"n": s["n"] * 100} if "note" in s else s)
    run.deploy(later.graph).finish()
    assert (run.view.status, [(name, n) for name, n, _ in later.undone]) == (
        "cancelled",
        [("last", 200), ("hotel", 200), ("flight", 200)],
    )


@pytest.mark.parametrize("killed", [False, True])
def test_a_step_with_an_undo_that_has_begun_is_seen_through_and_then_undone(killed):
    agency = Agency(lambda s: None)
    run = Run(agency.graph, auto=False).start()
    run.run("flight")
    run.send("cancel")
    assert (run.view.status, [attempt.name for attempt in run.session.attempts]) == ("running", ["hotel"])
    if killed:
        run.kill("hotel")
    assert (run.finish().view.status, agency.undone) == ("cancelled", BOTH)


def test_a_step_beside_the_one_that_aborts_is_stopped_or_undone():
    undone, graph = [], Graph("trip", Trip)
    graph.step(name="car", undo=lambda s: undone.append(s.booked))(lambda s: {"booked": ["car"]})
    graph.step(name="slow")(lambda s: {"note": "slow"})
    graph.step(name="check")(lambda s: Abort())
    run = Run(graph, auto=False).start()
    run.run("car")
    run.run("check")
    assert (run.finish().view.status, undone, run.values["note"]) == ("cancelled", [["car"]], "")


class Trips(BaseModel):
    rows: list[int] = []
    results: list[Trip] = []


def test_an_abort_in_a_mapped_graph_stops_that_item_alone():
    agency, graph = Agency(lambda s: Abort() if s.n == 1 else None), Graph("trips", Trips)
    graph.map(agency.graph, over=lambda s: s.rows, input=lambda n: {"n": n}, into="results")
    run = Run(graph).start({"rows": [0, 1, 2]})
    assert (run.view.status, [(name, n) for name, n, _ in agency.undone]) == ("done", [("hotel", 1), ("flight", 1)])
    assert [len(trip["booked"]) for trip in run.values["results"]] == [2, 4, 2]


def test_a_cancel_undoes_finished_items_and_waiting_ones_alike():
    agency, graph = Agency(lambda s: Wait("go") if s.n else None), Graph("trips", Trips)
    graph.map(agency.graph, over=lambda s: s.rows, input=lambda n: {"n": n}, concurrency=1)
    run = Run(graph).start({"rows": [0, 1]})
    run.send("cancel")
    assert [(name, n) for name, n, _ in agency.undone] == [(s, n) for n in (1, 0) for s in ("last", "hotel", "flight")]
    assert (run.view.status, run.view.waits, run.state.frames, run.state.steps) == ("cancelled", [], {}, {})


def test_an_abort_in_a_subgraph_stops_the_graph_around_it():
    agency, graph = Agency(lambda s: Abort()), Graph("trips", Trips)
    graph.step(name="open", undo=lambda s: agency.undone.append("open"))(lambda s: None)
    graph.subgraph(agency.graph, input=lambda s: {}, after="open")
    assert (Run(graph).start().view.status, agency.undone) == ("cancelled", [*BOTH, "open"])


def test_on_error_is_taken_when_the_attempts_are_used_up_and_is_no_start():
    graph = Graph("trip", Trip)

    @graph.step()
    def tell(state, ctx):
        return {"note": f"{ctx.failure.step}: {ctx.failure.message}"}

    graph.step(name="pay", retry=2, on_error=tell)(lambda s: {"n": 1 // s.n})
    graph.step(name="ship", after="pay")(lambda s: {"booked": ["shipped"]})
    failed, passed = Run(graph).start(), Run(graph).start({"n": 1})
    assert (failed.view.status, failed.values["booked"], len(failed.entries("faulted"))) == ("done", [], 2)
    assert failed.values["note"].startswith('pay: Step "pay" failed: ZeroDivisionError')
    assert passed.values == {"n": 1, "booked": ["shipped"], "note": ""}


def test_on_error_must_name_a_step():
    graph = Graph("trip", Trip)
    graph.step(name="pay", on_error="nowhere")(lambda s: None)
    with pytest.raises(DefinitionError, match='names "nowhere"'):
        graph.check()
