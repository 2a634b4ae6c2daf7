"""What the engine makes of an attempt that no worker took. There is no server here."""

import pytest
from pydantic import BaseModel

from tests.processes.rig import Run
from threadline import Abort, Graph
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.logic.engine.facts import Outcome


class Job(BaseModel):
    n: int = 0


def take_back(run, name, may_wait=True):
    attempt = run.attempt(name)
    end = run.session._outcome(attempt, e.Faulted, fault=Fault(type="worker_lost", message="Nobody took it.")).end
    run.session._decide([Outcome(end, never_began=True, may_wait=may_wait)])


def booking(undone):
    graph = Graph("booking", Job)
    graph.step(name="quote", undo=lambda state: undone.append("quote"))(lambda state: None)
    graph.step(name="hold", after="quote", task_queue="gpu", undo=lambda state: undone.append("hold"))(lambda s: None)
    graph.step(name="check", after="quote")(lambda state: Abort("No"))
    return graph


@pytest.mark.parametrize("inside", ["nothing", "subgraph", "map"])
@pytest.mark.parametrize("ran_before", [False, True])
def test_an_abort_calls_a_step_off_unless_an_earlier_attempt_may_have_run(inside, ran_before):
    graph = inner = booking(undone := [])
    if inside == "subgraph":
        (graph := Graph("outer", Job)).subgraph(inner, input=lambda state: {})
    elif inside == "map":
        (graph := Graph("outer", Job)).map(inner, over=lambda state: [1], input=lambda n: {})
    run = Run(graph, auto=False).start()
    run.run("quote")
    if ran_before:
        run.kill("hold")
    run.run("check")
    take_back(run, "hold")
    assert run.finish().state.status == ("done" if inside == "map" else "cancelled")
    assert undone == (["hold", "quote"] if ran_before else ["quote"])


def test_a_cause_with_no_full_stop_gets_one_before_the_advice():
    run = Run(booking([]), auto=False).start()
    fault = Fault(type="NotFoundError", message="It is not registered", remedy="deploy")
    run.session._decide([run.session._outcome(run.attempt("quote"), e.Faulted, fault=fault)])
    assert run.state.error.startswith("It is not registered. Fix the cause")


def test_waiting_writes_nothing_and_a_new_run_counts_no_loss():
    run = Run(booking([]), auto=False).start()
    run.run("quote")
    step, seq = run.state.steps[run.attempt("hold").step], run.state.seq
    since = step.offered_at
    take_back(run, "hold")
    assert run.state.seq == seq
    run.later(hours=1)
    take_back(run, "hold", may_wait=False)
    assert (step.attempts, step.losses, step.failures, step.began, step.offered_at) == (2, 0, 0, False, since)
