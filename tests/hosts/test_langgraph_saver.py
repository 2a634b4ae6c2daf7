"""The saver, its JSON, and threads that are copied from other savers."""

import dataclasses
import json
import operator
import sys
import threading
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import ormsgpack
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, field_validator

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.codec import decode, encode
from threadline.hosts.langgraph.packed import Extension
from threadline.hosts.langgraph.saver import Saver
from threadline.hosts.langgraph.threads import saved_thread
from threadline.journal.deltas import diff
from threadline.journal.values import dumps, plain


class Size(Enum):
    BIG = "big"


class Price(BaseModel):
    cents: int
    note: object = None

    @field_validator("cents")
    @classmethod
    def in_cents(cls, dollars):
        return dollars * 100


class Order(BaseModel):
    size: Size
    when: datetime


@dataclasses.dataclass(frozen=True)
class Box:
    sides: tuple


class Point(NamedTuple):
    x: int
    y: int


def thread(id="t"):
    return {"configurable": {"thread_id": id}}


def reloaded(saved, id="t"):
    saver = Saver(history=False)
    saver.load(id, json.loads(dumps(saved)))
    return saver


async def test_it_passes_the_base_tests_of_the_conformance_suite():
    @checkpointer_test(name="threadline")
    async def saver():
        yield Saver()

    report = await validate(saver)
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base() and sum(result.tests_passed for result in report.results.values()) >= 58


@pytest.mark.parametrize(
    "value",
    [
        {"pair": (1, [2, (3,)]), 4: b"\x00\xff", (5, 6): {7}, None: float("inf")},
        [float("nan"), -0.0, 1.0, True, 2**80, bytearray(b"a"), deque([1], 3), Counter("aab"), frozenset({(1, 2)})],
        {"$model": "os:system", "fields": {}},
        {"$bytes": "AAAA"},
        [Size.BIG, Decimal("1.10"), UUID(int=5), datetime(2026, 3, 1, tzinfo=ZoneInfo("Europe/Paris"))],
        [Price(cents=3, note=Box((Point(1, 2),)))],
        ToolMessage("found", tool_call_id="c1", artifact=[Document("text", metadata={"page": 1})]),
        Command(goto=[Send("node", {"span": (1, 2)})], update={"messages": [AIMessage("hi")]}, graph=Command.PARENT),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_it_was(value):
    form = encode(value, "It")
    assert dumps(plain(form)) == dumps(form)
    back = decode(json.loads(dumps(form)), "It")
    assert repr(back) == repr(value) and encode(back, "It") == form


def test_a_value_that_would_come_back_as_something_else_is_refused():
    class Local(BaseModel):
        pass

    loop = []
    loop.append(loop)
    cases = {"_thread.lock": threading.Lock(), "Local": Local(), "as a dict": defaultdict(list), "itself": loop}
    for words, value in cases.items():
        with pytest.raises(DefinitionError, match=f"It can't be saved: .*{words}"):
            encode({"inside": [value]}, "It")


def test_an_imported_value_cannot_name_a_function_to_call(tmp_path):
    form = encode(Extension(0, ormsgpack.packb(["os", "mkdir", str(tmp_path / "made")])), "It")
    with pytest.raises(DefinitionError, match=r"os\.mkdir isn't a class of data"):
        decode(form, "It")
    assert not (tmp_path / "made").exists()


def extend(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


CHANNELS = {
    "reducer": operator.add,
    "delta": DeltaChannel(extend, snapshot_frequency=7),
    "transcript": TranscriptChannel,
}


def chat(channel):
    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, CHANNELS[channel]]}))
    graph.add_node("reply", lambda state: {"messages": [AIMessage(f"{len(state['messages'])} " * 700)]})
    return graph.add_edge(START, "reply")


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_conversation_goes_on_under_any_id_and_each_turn_differs_by_what_is_new(channel):
    saver, saved, stored = Saver(history=False), None, 0
    for turn in range(40):
        state = chat(channel).compile(saver).invoke({"messages": [HumanMessage(f"{turn}")]}, thread(f"t{turn}"))
        before, saved = saved, saver.dump(f"t{turn}")
        stored += len(dumps(diff(before, saved) or saved))
        saver = reloaded(saved, f"t{turn + 1}")
    assert [message.text.split()[0] for message in state["messages"][-4:]] == ["38", "77", "39", "79"]
    assert stored < 4 * len(dumps(saved))


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_conversation_is_copied_from_another_saver(channel):
    source = InMemorySaver()
    for turn in range(6):
        state = chat(channel).compile(source).invoke({"messages": [HumanMessage(f"{turn}")]}, thread())
    copied = chat(channel).compile(reloaded(saved_thread(source, "t")))
    assert copied.invoke({"messages": [HumanMessage("more")]}, thread())["messages"][:-2] == state["messages"]
    assert saved_thread(source, "other") is None


def test_a_thread_is_copied_without_its_classes_and_resumes_inside_its_subgraph(tmp_path, monkeypatch):
    class State(TypedDict):
        order: Order
        answer: str

    order = Order(size=Size.BIG, when=datetime(2026, 1, 2, tzinfo=UTC))
    inner = StateGraph(State).add_node("ask", lambda state: {"answer": interrupt("Sure?")}).add_edge(START, "ask")
    outer = StateGraph(State).add_node("inner", inner.compile()).add_edge(START, "inner")
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as source:
        for given in ({"order": order}, Command(resume="no"), {"order": order}):
            outer.compile(source).invoke(given, thread())
        with monkeypatch.context() as patch:
            patch.delattr(sys.modules[__name__], "Order")
            saved = saved_thread(source, "t")
            with pytest.raises(DefinitionError, match=r'"order" can\'t be read back: the class .*Order'):
                reloaded(saved).get_tuple(thread())
    assert len(saved["namespaces"]) == 2
    assert outer.compile(reloaded(saved)).invoke(Command(resume="yes"), thread()) == {"order": order, "answer": "yes"}


@pytest.mark.parametrize("tag", ["$named", "$model", "$dataclass"])
def test_saved_state_can_name_no_function_to_call(tag, tmp_path):
    with pytest.raises(DefinitionError, match="isn't a class of data"):
        decode({tag: "os:mkdir", "fields": {"path": str(tmp_path / "made")}}, "The state")
    assert not (tmp_path / "made").exists()
