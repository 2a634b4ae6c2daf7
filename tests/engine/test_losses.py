"""The cap on attempts that are lost with their worker."""

import pytest

from tests.engine.driver import Session, World
from tests.engine.programs import Order
from threadline import Agent, Graph, tool

CAP = 20


@tool(retry=2)
async def crunch():
    return {}


agent = Agent("agent", model="m", tools=[crunch])
graph = Graph("graph", Order)


@graph.step(name="crunch", retry=2)
async def crunch_step(state):
    return {}


@pytest.fixture(params=["agent", "graph"])
def session(request):
    """A session in the first attempt at `crunch`, which may fail twice."""
    session = Session(World({"only": {"agent": agent, "graph": graph}}, "only"), "s", request.param)
    if request.param == "agent":
        session.send("message", text="Go")
        session.advance()
        session.reply(session.attempts[0], calls=[("c", "crunch", "{}")])
    else:
        session.send("start")
        session.advance()
    return session


def fail(session, fault, times=1):
    """End that many attempts at `crunch`, and let each wait for a retry pass."""
    for _ in range(times):
        assert [attempt.name for attempt in session.attempts] == ["crunch"]
        session.fail(session.attempts[0], fault)
        if session.wake:
            session.world.now = session.wake
            session.advance()


def running(session):
    return [(attempt.name, attempt.number) for attempt in session.attempts]


def test_twenty_losses_of_one_step_fail_the_session_and_name_the_step(session):
    fail(session, "worker_lost", CAP - 1)
    assert (session.view.status, running(session)) == ("running", [("crunch", CAP)])

    fail(session, "worker_lost")
    assert (session.view.status, running(session), session.wake) == ("failed", [], None)
    assert 'Step "crunch"' in session.view.error and "threadline resume s" in session.view.error


def test_losses_do_not_use_up_the_steps_own_attempts(session):
    fail(session, "worker_lost", CAP - 1)
    fail(session, "retryable")
    assert running(session) == [("crunch", CAP + 1)]

    fail(session, "retryable")
    assert "crunch" not in [attempt.name for attempt in session.attempts]


def test_resume_starts_the_count_of_losses_afresh(session):
    fail(session, "worker_lost", CAP)
    session.send("resume")
    session.advance()
    fail(session, "worker_lost", CAP - 1)
    assert (session.view.status, running(session)) == ("running", [("crunch", 2 * CAP)])

    fail(session, "worker_lost")
    assert session.view.status == "failed"
