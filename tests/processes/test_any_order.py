"""Generated graphs inside graphs, under random events, checked against a ledger of what their functions did."""

import operator
import os
import random
from collections import Counter
from typing import Annotated, Any
from unittest.mock import patch

import pytest
from pydantic import BaseModel

from tests.engine.driver import PROCESS_ENTRY_TYPES, readers
from tests.processes.rig import Run
from threadline import Abort, Agent, Approval, Ask, Graph, Sleep, Wait, tool

SEEDS = range(int(os.environ.get("THREADLINE_TEST_SEEDS", "60")))
PEOPLE = ("dana", "lee", "kim")


class Work(BaseModel):
    path: str = ""
    amount: int = 1
    ok: bool = False
    heard: str = ""
    results: Annotated[list[Any], operator.add] = []


class Process:
    def __init__(self, seed):
        self.random, self.calm, self.count = random.Random(seed), False, 0
        self.done, self.undone, self.charged = {}, Counter(), Counter()
        self.program = self.graph(depth=2)

    def graph(self, depth):
        self.count += 1
        graph, pick = Graph(f"g{self.count}", Work, on_ask=self.random.choice([None, lambda notice: None])), self.random
        names = []
        for number in range(pick.randint(1, 4)):
            name, after = f"{graph.name}s{number}", pick.sample(names, min(len(names), pick.choice([0, 1, 1, 2])))
            kind = pick.choice(["step"] * 3 + ["subgraph", "graphs", "functions", "agents"] * bool(depth))
            common = {"name": name, "after": after}
            if kind == "step":
                undo = pick.choice([None, self.undo(name)])
                handler = pick.choice([None, None, f"{graph.name}tell"])
                if handler and handler not in graph.steps:
                    graph.step(name=handler, start=False)(lambda state: None)
                step = graph.step(**common, undo=undo, on_error=handler, retry=2, idempotent=pick.random() < 0.8)
                step(self.step(name, bool(undo)))
            elif kind == "subgraph":
                inner = self.graph(depth - 1)
                graph.subgraph(
                    inner,
                    input=lambda s, name=name: {"path": f"{s.path}/{name}", "amount": s.amount},
                    into="results",
                    **common,
                )
            else:
                each = self.graph(depth - 1) if kind == "graphs" else self.agent() if kind == "agents" else self.item
                size = pick.randint(0, 3)

                def over(state, name=name, size=size):
                    return [{"path": f"{state.path}/{name}[{index}]"} for index in range(size)]

                graph.map(each, over=over, into="results", concurrency=pick.randint(1, 2), **common)
            names.append(name)
        return graph

    def agent(self):
        @tool(approval=Approval(count=2))
        def act():
            return self.random.choice(["done", Sleep(30), Ask("Sure?")])

        self.count += 1
        return Agent(f"a{self.count}", model="m", tools=[act])

    def trouble(self):
        if not self.calm and self.random.random() < 0.15:
            raise OSError("down")

    def item(self, item):
        self.trouble()
        return self.random.choice([item["path"], item["path"], Wait(item["path"]), Sleep(30)])

    def step(self, name, has_undo):
        async def run(state, ctx):
            key = f"{state.path}/{name}"
            await ctx.once("charge", lambda key: self.charged.update([key]), key)
            self.trouble()
            terms = Approval(count=2, escalate_after=15)
            pauses = [Ask("Go?", into="ok", approval=terms, covers=["amount"]), Wait(key, into="heard"), Sleep(30)]
            returned = self.random.choice([None] * 4 + [*pauses, Ask("Go?", deadline=100), Abort()])
            self.done[ctx.idempotency_key] = (key, has_undo and not isinstance(returned, Abort))
            return returned

        return run

    def undo(self, name):
        def run(state):
            self.trouble()
            self.undone[f"{state.path}/{name}"] += 1

        return run


def model(messages):
    return "Done." if messages[-1].role == "tool" else [("act", "{}")]


def disturb(run, pick):
    state, session = run.state, run.session
    events = [wait.event for wait in run.view.waits if wait.event]
    early = [f"{state.frame(step.frame).values.get('path')}/{step.name}" for step in state.working.values()]
    choices = [
        *[lambda: run.run(pick.choice(session.attempts))] * (30 * bool(session.attempts)),
        *[lambda: run.kill(pick.choice(session.attempts))] * (2 * bool(session.attempts)),
        *[lambda: run.decide("approve", pick.choice(PEOPLE), pick.choice(list(state.asks)))] * (8 * bool(state.asks)),
        *[lambda: run.decide("reject", ask=pick.choice(list(state.asks)))] * bool(state.asks),
        *[lambda: run.notify(pick.choice(events), pick.choice(["paid", ["no text"]]))] * (4 * bool(events)),
        *[lambda: run.notify(pick.choice(early), pick.choice(["paid", ["no text"]]))] * (2 * bool(early)),
        lambda: run.later(seconds=20),
        lambda: run.send("edit", set={"amount": pick.randint(1, 3)}),
        lambda: run.send("resume"),
        lambda: None if any(s.traits.undoes for s in state.given_up.values()) else run.send("resume", skip=True),
        lambda: run.send("cancel") if pick.random() < 0.3 else None,
        lambda: setattr(session, "history_is_full", bool(session.attempts)),
        session.restart_worker,
    ]
    pick.choice(choices)()


def see_out(run):
    """Give it all that it waits for."""
    for turn in range(1000):
        run.finish()
        if run.view.status in ("done", "cancelled"):
            return
        if run.view.error:
            run.send("resume")
        for ask in list(run.state.asks):
            run.decide("approve", PEOPLE[turn % 2], ask)
        for wait in run.view.waits:
            run.notify(wait.event, "paid") if wait.event else run.later(seconds=30)
    raise AssertionError(f"It never ends: {run.view}")


def check(run):
    state, status = run.state, run.view.status
    assert status != "running" or run.session.attempts or run.session.wake, "Nothing would wake it."
    assert status != "waiting" or state.waits
    for id, fan in state.maps.items():
        at_work = {item for a in run.session.attempts for map, item in state.steps[a.step].items if map == id}
        assert len(at_work) <= 2 and len(fan.results) <= fan.planned <= fan.count


def play(seed):
    process, pick = Process(seed), random.Random(-seed)
    run = Run(process.program, model, auto=False).start()
    if seed % 2 and not any(step.result for step in run.state.children("")):
        run = run.fork(set={"amount": 2})
    for _ in range(pick.randint(10, 150)):
        disturb(run, pick)
        check(run)
    process.calm = True
    see_out(run)
    return process, run


@pytest.fixture(scope="module")
def played():
    with patch("threadline.logic.step_tree.FRONT", 2):  # so that queues are longer than their fronts
        return [play(seed) for seed in SEEDS]


def test_a_recorded_call_runs_once(played):
    assert {count for process, _ in played for count in process.charged.values()} == {1}


def test_what_was_done_is_undone_once_if_its_part_was_stopped_and_never_otherwise(played):
    for process, run in played:
        places = {e.step: e for e in run.entries("planned")}

        def path(id, places=places):
            step = places.get(id)
            if step is None:
                return ""
            return f"{path(step.map)}[{step.index}]" if step.map else f"{path(step.parent)}/{step.name}"

        stopped = [path(entry.scope) + "/" for entry in run.entries("aborted")]
        undoable = [key for key, has_undo in process.done.values() if has_undo]
        assert process.undone == Counter(key for key in undoable if key.startswith(tuple(stopped)))
        assert run.view.status == "done" or not set(undoable) - set(process.undone)


def test_nothing_is_left_over_and_every_reader_gets_through(played):
    for _, run in played:
        state = run.state
        assert (state.steps, state.frames, state.maps, state.threads, state.undos, state.waits.times) == (*[{}] * 5, [])
        assert (state.outer, state.working, state._filed, state._items, state._queued) == ({},) * 5
        spans = readers.trace_with_content(run.journal)
        ids = Counter(span.span_id for span in spans)
        assert set(ids.values()) == {1} and {span.parent_id for span in spans} <= {*ids, None}
        assert len(readers.history(run.journal)) == len(run.journal) and readers.transcript(run.journal)


def test_a_fork_from_any_checkpoint_comes_to_an_end(played):
    for seed, (process, run) in zip(SEEDS, played, strict=True):
        ledger = process.done, process.undone, process.charged
        process.done, process.undone, process.charged = {}, Counter(), Counter()
        see_out(fork := run.fork(random.Random(seed).randint(1, len(run.journal))))
        process.done, process.undone, process.charged = ledger
        assert fork.state.steps == {}


def test_the_runs_reach_every_entry_that_processes_add(played):
    assert PROCESS_ENTRY_TYPES - {e.type for _, run in played for c in run.journal for e in c.entries} == set()
