"""A value that grows costs only what is new in it, and every reader sees it whole."""

import random
from typing import Annotated, Any

import pytest
from pydantic import BaseModel

from tests.engine.driver import Session, World, readers
from tests.journal.test_deltas import changed, random_value
from threadline import Goto, Graph
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.replay.rerun import Rerun
from threadline.journal.changes import expanded
from threadline.journal.values import dumps
from threadline.web.story import Story


def merge_lists(current, update):
    return current | {key: current.get(key, []) + items for key, items in update.items()}


class Task(BaseModel):
    text: str
    done: bool = False


class Board(BaseModel):
    tasks: list[Task] = []
    count: int = 0


class Work(BaseModel):
    n: int = 0
    groups: Annotated[dict[str, list[str]], merge_lists] = {}
    items: list[str] = []
    index: dict[str, str] = {}
    board: Board = Board()
    text: str = ""
    data: bytes = b""
    free: Any = None


def tick_one_and_add_one(state, new):
    tasks = [
        task.model_copy(update={"done": True}) if i == state.n // 2 else task
        for i, task in enumerate(state.board.tasks)
    ]
    return {"board": Board(tasks=[*tasks, Task(text=new)], count=state.n)}


WAYS = {
    "a reducer merges a dict of lists": lambda state, new: {"groups": {f"g{state.n % 2}": [new]}},
    "the whole list": lambda state, new: {"items": [*state.items, new]},
    "a sorted list": lambda state, new: {"items": sorted([*state.items, new])},
    "the last item grows": lambda state, new: {"items": ["first", "".join(state.items[1:]) + new]},
    "the whole dict": lambda state, new: {"index": {f"k{state.n}": new} | state.index},
    "a nested model": tick_one_and_add_one,
    "text under a heading": lambda state, new: {"text": f"{state.n:04} {state.text[5:]}{new}"},
    "bytes": lambda state, new: {"data": state.data + new.encode()},
}


def run(way, steps, format=None, size=250):
    graph = Graph("work", Work)

    @graph.step()
    async def grow(state):
        update = way(state, random.Random(state.n).randbytes(size).hex()) | {"n": state.n + 1}
        return Goto("grow" if state.n + 1 < steps else None, update)

    session = Session(World({"v": {"work": graph}}, "v"), "s", "work")
    session.world.format = format or session.world.format
    session.send("start")
    session.advance()
    while session.attempts:
        session.run(session.attempts[0])
    assert session.view.status == "done"
    return session


def size(session):
    """History holds the text, and the store the large values too."""
    return sum(len(saved.text) + sum(map(len, saved.large.values())) for saved in session.stored)


@pytest.mark.parametrize("way", WAYS)
def test_ten_times_the_steps_take_about_ten_times_the_bytes(way):
    assert size(run(WAYS[way], 100)) < 12 * size(run(WAYS[way], 10))


def test_a_small_session_and_one_that_an_older_worker_serves_stay_in_the_first_format():
    way = WAYS["the whole list"]
    assert [run(way, 4).state.format, run(way, 12, format=1).state.format, run(way, 12).state.format] == [1, 1, 2]


def everything(state, new):
    return {name: value for way in WAYS.values() for name, value in way(state, new).items()}


def test_every_reader_gives_the_same_for_the_short_form(monkeypatch):
    def readings(session):
        journal, story = session.read_afresh(), Story()
        for checkpoint in journal:
            story.add(checkpoint)
        followed = Journal("s", "work", journal)
        rerun = Rerun(journal, session.world.versions["v"]["work"], strict=True, ignore=())
        assert rerun.next_call() is None and rerun.result().outcome == "same"
        fork = session.fork("fork", 6)
        fork.send("fork", source="s", checkpoint=6, set={"text": "forked"})
        fork.advance()
        fork.run(fork.attempts[0])
        return {
            "entries": [checkpoint.entries for checkpoint in expanded(journal)],
            "history": readers.history(journal),
            "compare": repr(readers.transcript(journal)),
            "trace": readers.trace_with_content(journal),
            "page": [(story.values(page.seq), story.writes(page)) for page in story.pages],
            "patterns": [(event.entry, event.checkpoint.entries) for event in followed.events],
            "replay": dumps(rerun.state.values),
            "fork": dumps(readers.state(fork.read_afresh()).values),
        }

    short = run(everything, 8, size=800)
    monkeypatch.setattr("threadline.journal.changes.MIN_SAVING", 10**9)
    long = run(everything, 8, size=800)
    assert size(short) < size(long) / 2
    assert readings(short) == readings(long)


@pytest.mark.parametrize("seed", range(10))
def test_the_fold_gives_each_value_exactly_as_it_was_written(seed):
    rng = random.Random(seed)
    items = [random_value(rng) for _ in range(40)]
    wanted = [items if seed % 2 else {f"k{index}": item for index, item in enumerate(items)}]
    for _ in range(19):
        wanted.append(changed(rng, wanted[-1]))
    session = run(lambda state, new: {"free": wanted[state.n]}, 20)
    journal = session.read_afresh()
    assert session.state.format == 2
    assert [dumps(readers.state(journal[:seq]).values["free"]) for seq in range(2, 22)] == list(map(dumps, wanted))
    ends = [entry.value["free"] for item in expanded(journal) for entry in item.entries if entry.type == "finished"]
    assert dumps(ends) == dumps(wanted)


def test_a_write_that_changes_only_a_type_or_the_order_of_keys_is_kept():
    wanted = [[1], [True, 2], [1.0, 2], {"a": [0], "b": 1}, {"a": [False], "b": 1}, {"b": 1, "a": [False]}]
    journal = run(lambda state, new: {"free": wanted[state.n]}, 6).journal
    assert [dumps(readers.state(journal[:seq]).values["free"]) for seq in range(2, 8)] == list(map(dumps, wanted))


def test_a_value_at_the_greatest_depth_can_be_stored():
    def deep(state, new):
        value = "x" * 5000 + str(state.n)
        for _ in range(95):
            value = [value]
        return {"free": value}

    assert dumps(run(deep, 3).read_state.values["free"]).strip("[]") == dumps("x" * 5000 + "2")
