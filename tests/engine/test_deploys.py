"""What reaches a session while its program is gone must not hold it up once the program is back."""

from tests.engine.driver import Session, World
from tests.engine.programs import AGENT, GRAPH, ORIGINAL, VERSIONS


def send(session, name, **payload):
    session.send(name, **payload)
    session.advance()
    return session.view


def test_a_call_to_another_agent_runs_once_the_program_is_back():
    session = Session(World(VERSIONS, ORIGINAL), "s", AGENT)
    send(session, "message", text="Hi")
    session.world.version = "program gone"
    session.reply(session.attempts[0], calls=[("c", "helper", '{"request": "Help."}')])
    assert session.view.status == "failed"

    session.world.version = ORIGINAL
    send(session, "resume")
    assert [(attempt.kind, attempt.agent) for attempt in session.attempts] == [("model", "helper")]


def answered_while_the_graph_was_gone(value):
    session = Session(World(VERSIONS, ORIGINAL), "s", GRAPH)
    send(session, "start")
    while session.attempts:
        attempt = session.attempts[0]
        session.reply(attempt, "Advice.") if attempt.kind == "model" else session.run(attempt)
    session.world.version = "program gone"
    send(session, "answer", ask="a1", value=value)
    session.world.version = ORIGINAL
    return session


def test_an_edit_replaces_an_answer_that_does_not_fit():
    session = answered_while_the_graph_was_gone([None])
    send(session, "edit", set={"total": 1})
    assert "The answer to ask a1 can't be written" in send(session, "resume").error
    send(session, "edit", set={"answer": "edited"})
    assert send(session, "resume").status == "running" and session.values["answer"] == "edited"


def test_an_edit_leaves_an_answer_that_fits():
    session = answered_while_the_graph_was_gone("given")
    send(session, "edit", set={"answer": "edited"})
    assert send(session, "resume").status == "running" and session.values["answer"] == "given"
