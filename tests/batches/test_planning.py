"""Which activity each attempt belongs to, with a real store and recorder, and no server."""

import json
from contextlib import closing

import pytest
from pydantic import BaseModel

from tests.logic.rig import Rig
from threadline import Agent, Graph
from threadline.edges import clock
from threadline.edges.steps import batch as bounds, intake
from threadline.edges.steps.batch import Batch
from threadline.edges.store import open_store
from threadline.errors import DefinitionError
from threadline.journal.entries import Finished
from threadline.logic.engine.facts import Outcome


class Work(BaseModel):
    items: list[int] = []
    results: list[int] = []


def nothing(state):
    return None


def line(*steps, name="line", batch=True):
    """Each step is given by its options."""
    graph = Graph(name, Work, batch=batch)
    for number, options in enumerate(steps):
        graph.step(name=f"n{number}", after=[f"n{number - 1}"] if number else [], **options)(nothing)
    return graph


def mapping(concurrency):
    graph = Graph("mapping", Work, batch=True)
    graph.map(lambda item: item, over=lambda state: state.items, into="results", concurrency=concurrency, name="each")
    return graph


class Played(Rig):
    """The test plays the batch's activity too."""

    now = 2e9

    def batch(self):
        (listed,) = self.plan["attempts"]
        return Batch(listed["id"], self.plan["hash"], listed["timeout"])

    def end(self, batch, *steps, value=None):
        at, state = clock.now(), self.state
        ends = (Finished(step=id, attempt=1, started_at=at, ended_at=at, value=value or {}) for id in steps)
        request = {"attempt": batch.id, "seq": self.plan["seq"], "hash": self.plan["hash"]}
        recorded = self.recorder.finish(self.run, list(map(Outcome, ends)), request, state.trace_id, batch)
        self.plan = recorded.plan
        return recorded

    @property
    def owners(self):
        return {id: step.running.entry.batch for id, step in self.state.under_way.items()}

    @property
    def listed(self):
        return [(attempt["kind"], attempt["id"]) for attempt in self.plan["attempts"]]


@pytest.fixture
def start(store_url, monkeypatch):
    def start(program, session="s", **input):
        rig = Played(store, program, session)
        rig.signal("start", input=input)
        return rig

    monkeypatch.setattr(bounds, "MAX_SECONDS", 1e6)
    with closing(open_store(store_url)) as store, clock.going_by(lambda: Played.now):
        yield start


@pytest.fixture
def later(monkeypatch):
    return lambda seconds: monkeypatch.setattr(Played, "now", Played.now + seconds)


@pytest.mark.all_stores
def test_the_plan_lists_a_batch_under_its_first_attempt_for_as_long_as_it_has_any(start):
    rig = start(line({}, {}, {}))
    batch = rig.batch()
    assert not rig.end(batch, "s1").is_news
    assert (rig.owners, rig.listed) == ({"s2": "s1.1"}, [("batch", "s1.1")])
    rig.end(batch, "s2")
    rig.end(batch, "s3")
    assert (rig.plan["status"], rig.listed) == ("done", [])
    assert [item.seq for item in batch.for_history(rig.plan["seq"])] == [2, 3, 4]


def test_a_batchs_commits_are_durable_and_the_workflows_need_not_be(start, monkeypatch):
    rig, asked = start(line({}, {})), []
    write = rig.store.db.write
    monkeypatch.setattr(
        rig.store.db, "write", lambda changes, durable=False: asked.append(durable) or write(changes, durable)
    )
    rig.end(rig.batch(), "s1")
    rig.signal("cancel")
    assert asked == [True, False]


def test_by_default_nothing_is_batched_and_the_journal_stays_in_the_first_format(start):
    rig = start(line({}, {}, batch=False))
    assert (rig.owners, rig.listed, rig.state.format) == ({"s1": None}, [("graph", "s1.1")], 1)


@pytest.mark.parametrize("options", [{"idempotent": False}, {"task_queue": "gpu"}])
def test_a_step_with_effects_or_on_another_queue_has_an_activity_of_its_own(start, options):
    rig = start(line({}, options))
    assert rig.end(rig.batch(), "s1").is_news
    assert (rig.owners, rig.listed) == ({"s2": None}, [("graph", "s2.1")])


def test_a_step_that_may_outlast_the_activity_begins_a_batch_that_is_long_enough(start):
    rig = start(line({"timeout": 1}, {"timeout": 600}, {"timeout": 9000}))
    batch = rig.batch()
    rig.end(batch, "s1")
    rig.end(batch, "s2")
    assert (rig.listed, rig.plan["attempts"][0]["timeout"]) == ([("batch", "s3.1")], 9000)


@pytest.mark.parametrize(("bound", "value"), [("MAX_SECONDS", 0), ("MAX_CHECKPOINTS", 1), ("MAX_BYTES", 100)])
def test_each_bound_ends_a_batch(start, monkeypatch, bound, value):
    rig = start(line({}, {}, {}))
    batch = rig.batch()
    rig.end(batch, "s1")
    monkeypatch.setattr(bounds, bound, value)
    rig.end(batch, "s2")
    assert rig.listed == [("batch", "s3.1")]


def test_a_batch_takes_no_more_attempts_than_it_has_room_for(start, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_ATTEMPTS", 1)
    rig = start(mapping(3), items=list(range(9)))
    rig.end(rig.batch(), "s2", "s3", "s4", value=1)
    assert rig.owners == {"s5": "s2.1"} and rig.plan["status"] == "running"


@pytest.mark.all_stores
def test_a_batch_gives_way_to_a_workflow_that_has_a_signal(start, monkeypatch):
    monkeypatch.setattr(bounds, "_LOOK_EVERY", 0)
    monkeypatch.setattr("threadline.edges.steps.giving_way._FRESH", 0)
    rig = start(line({}, {}, {}, {}))
    batch, known = rig.batch(), rig.plan
    rig.end(batch, "s1")
    request = rig.requests[-1] | {"seq": known["seq"], "hash": known["hash"]}
    assert rig.recorder.advance(rig.run, request)["again"]
    rig.end(batch, "s2")
    assert rig.listed == [("batch", "s3.1")]
    rig.end(rig.batch(), "s3")
    assert rig.listed == [("batch", "s3.1")]  # and the next isn't taken to have been asked


def test_items_that_follow_a_closed_batch_wait_for_its_last_and_share_the_next(start):
    rig = start(mapping(3), items=list(range(9)))
    assert rig.owners == dict.fromkeys(["s2", "s3", "s4"], "s2.1")
    (batch := rig.batch()).close()
    rig.end(batch, "s2", "s3", value=1)
    assert rig.listed == [("batch", "s2.1")] and rig.plan["wake"] == pytest.approx(Played.now + 0.25, abs=0.001)
    rig.end(batch, "s4", value=1)
    assert rig.owners == dict.fromkeys(["s5", "s6", "s7"], "s5.1") and "wake" not in rig.plan


def test_they_do_not_wait_for_a_slow_one(start, later):
    rig = start(mapping(3), items=list(range(9)))
    (batch := rig.batch()).close()
    rig.end(batch, "s2", "s3", value=1)
    later(0.26)
    rig.advance([])
    assert rig.owners == {"s4": "s2.1", "s5": "s5.1", "s6": "s5.1"}


def test_a_lost_batch_loses_what_it_was_running_and_each_of_those_then_runs_alone(start):
    rig = start(mapping(2), items=list(range(4)))
    rig.end(rig.batch(), "s2", value=1)
    rig.advance([{"type": "lost", "attempt": "s2.1", "message": "killed", "at": Played.now}])
    assert rig.listed == [("item", "s3.2"), ("item", "s4.2")]


def test_a_batchs_outcome_never_settles_an_attempt_of_another_activity(start):
    rig, at = start(line({}, {})), clock.now()
    fact = intake.outcome_fact(Outcome(Finished(step="s1", attempt=1, started_at=at, ended_at=at, value={})))
    rig.advance([fact | {"batch": "s7.1"}])
    assert rig.owners == {"s1": "s1.1"}
    rig.advance([fact | {"batch": "s1.1"}])
    assert rig.owners == {"s2": "s2.1"}


def test_a_checkpoint_of_several_ends_can_be_offered_again_as_a_fact(start):
    lost, rig = (start(mapping(2), id, items=[5, 6]) for id in "ab")
    text = json.dumps(lost.end(lost.batch(), "s2", "s3", value=7).plan["checkpoints"][0])
    rig.advance([{"type": "outcome", "text": text, "batch": "s2.1"}])
    assert (rig.plan["status"], rig.state.values["results"]) == ("done", [7, 7])


def test_an_inner_graph_that_asks_for_it_is_batched_and_the_graph_around_it_is_not(start):
    outer = line({}, name="outer", batch=False)
    outer.subgraph(line({}, name="inner"), input=lambda state: {}, name="inner")
    rig = start(outer)
    assert sorted(rig.listed) == [("batch", "s3.1"), ("graph", "s1.1")]


def test_nothing_is_batched_beside_a_worker_of_the_first_release(start, monkeypatch):
    monkeypatch.setattr("threadline.edges.steps.newer_workers.NewerWorkers.common_format", lambda *_: 1)
    rig = start(line({}, {}))
    assert (rig.listed, rig.state.format) == ([("graph", "s1.1")], 1)


@pytest.mark.parametrize("is_map", [True, False])
def test_a_key_goes_by_what_the_step_was_first_given_since_a_restore_can_give_its_id_to_other_work(start, is_map):
    def key(rig):
        (step,) = rig.state.under_way.values()
        return step.key("one trace")

    graph = Graph("paying", Work, batch=True)
    if is_map:
        graph.map(lambda item, ctx: item, over=lambda state: state.items, into="results", name="pay")
    else:
        graph.step(name="pay")(lambda state, ctx: None)
    first, again, other = (start(graph, id, items=[item]) for id, item in (("a", 1), ("b", 1), ("c", 2)))
    assert key(first) == key(again) != key(other)
    first.advance([{"type": "lost", "attempt": first.batch().id, "message": "killed", "at": Played.now}])
    assert key(first) == key(again) and list(first.owners.values()) == [None]


@pytest.mark.parametrize("given", [1, 50, "yes", None])
def test_batch_is_true_or_false(given):
    for make in (lambda: Agent("a", model="m", batch=given), lambda: Graph("a", Work, batch=given)):
        with pytest.raises(DefinitionError, match='`batch` of "a" must be True or False'):
            make()
