"""Threads that were in the middle of a run when they were imported."""

import operator
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from threadline import host
from threadline.hosts.importing import import_threads
from threadline.hosts.langgraph.sources import read
from threadline.testing import worker


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    way: str


def build(ran, dies=False, saver=None):
    def interview(state):
        ran.append("interview")
        return {"log": [interrupt("First?"), interrupt("Second?"), interrupt("Third?")]}

    def wire(state):
        ran.append("wire")
        if dies:
            raise ConnectionError
        return {"log": ["wired"]}

    graph = StateGraph(Log).add_node(interview).add_node(wire).add_node("held", lambda state: {"log": ["held"]})
    return graph.add_conditional_edges(START, lambda state: state["way"]).compile(saver, interrupt_before=["held"])


async def test_nothing_runs_until_a_person_decides_and_earlier_answers_are_kept(env, sid, tmp_path):
    source, ran = str(tmp_path / "threads.db"), []
    with SqliteSaver.from_conn_string(source) as saver:
        for way, given in [(way, {"way": way}) for way in ("interview", "wire", "held")] + [
            ("interview", Command(resume="one"))
        ]:
            with suppress(ConnectionError):
                build([], dies=True, saver=saver).invoke(given, {"configurable": {"thread_id": way}})
    async with worker(host("app", build(ran))) as client:
        assert (await import_threads(client, "app", source, prefix=sid)).imported == 3
        interview, wire, held = (client.session(sid + way) for way in ("interview", "wire", "held"))
        assert [ask.question for ask in (await interview.wait()).asks] == ["Second?"]
        assert "may be done again" in (await wire.wait()).asks[0].question and ran == []
        assert [ask.question for ask in (await interview.answer(value="two")).asks] == ["Third?"]
        assert (await interview.answer(value="three")).state["log"] == ["one", "two", "three"]
        assert [(await session.approve()).state["log"] for session in (wire, held)] == [["wired"], ["held"]]


def test_a_thread_that_stopped_in_its_first_node_is_only_that_graphs(tmp_path):
    def ask(state):
        return interrupt("Sure?")

    source = str(tmp_path / "threads.db")
    with SqliteSaver.from_conn_string(source) as saver:
        graphs = [
            entrypoint(saver)(ask),
            StateGraph(Log).add_node(ask).add_edge(START, "ask").compile(saver),
            StateGraph(Log).add_node(ask).add_conditional_edges(START, lambda _: [Send("ask", {})]).compile(saver),
        ]
        for number, graph in enumerate(graphs):
            graph.invoke({"log": []}, {"configurable": {"thread_id": str(number)}})
    assert [stored.problem for stored in read(source, steps=["ask"])] == [None] * 3
    assert ["another graph's" in stored.problem for stored in read(source, steps=["model"])] == [True] * 3
