"""Random graphs, run through the journal with edits, forks and repeats, against a plain run in memory."""

import copy
import operator
import random
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.logic.rig import Rig
from threadline import Ask, Goto, Graph
from threadline.edges.store import open_store
from threadline.logic import views
from threadline.logic.state import fold


def newest_three(current, update):
    return (current + update)[-3:]


REDUCERS = {
    "log": operator.add,
    "total": operator.add,
    "tags": operator.or_,
    "text": operator.add,
    "tail": newest_three,
}


class State(BaseModel):
    log: Annotated[list[str], operator.add] = []
    total: Annotated[int, operator.add] = 0
    tags: Annotated[dict[str, int], operator.or_] = {}
    text: Annotated[str, operator.add] = ""
    tail: Annotated[list[int], newest_three] = []
    own: list[int] = []  # no reducer: only the first step writes it


def random_steps(rng):
    steps = {}
    for index in range(rng.randint(1, 7)):
        steps[f"n{index}"] = {
            "after": rng.sample(list(steps), rng.randint(0, min(3, index))),
            "writes": rng.sample(list(REDUCERS), rng.randint(0, 4)) + (["own"] if index == 0 else []),
            "loops_to": rng.choice([*steps, f"n{index}"]) if rng.random() < 0.25 else None,
            "asks": rng.random() < 0.3,
        }
    return steps


def behave(name, step, values):
    """A step's update, where it goes and whether it asks, all from what it sees."""
    seen = values["total"] + len(values["log"]) + len(values["text"])
    offers = {
        "total": seen % 5 + 1,
        "tags": {f"t{seen % 3}": seen},
        "text": name * (seen % 3) * 50,
        "tail": [seen],
        "own": [*values["own"], seen] if seen % 2 else [seen],
    }
    update = {field: offers[field] for field in step["writes"] if field != "log"} | {"log": [name]}
    goto = step["loops_to"] if values["log"].count(name) < 2 else None
    return update, goto, step["asks"] and not goto


def declare(steps):
    graph = Graph("random", State)
    for name, step in steps.items():

        async def function(state, *, name=name, step=step):
            update, goto, asks = behave(name, step, state.model_dump())
            return Goto(goto, update) if goto else Ask("?", into="log", update=update) if asks else update

        graph.step(name=name, after=step["after"], goes_to=step["loops_to"] or name)(function)
    return graph


class Plain:
    """The same semantics with no journal. It stops where a question is open."""

    def __init__(self, steps):
        self.steps, self.values, self.questions = steps, State().model_dump(), 0
        self.next, self.arrived = [], {}

    def write(self, update):
        for field, value in update.items():
            self.values[field] = REDUCERS[field](self.values[field], value) if field in REDUCERS else value

    def start(self, update):
        self.write(update)
        self.next = [name for name, step in self.steps.items() if not step["after"]]
        self.run()

    def answer(self, text):
        self.write({"log": [text]})
        self.questions -= 1
        self.run()

    def run(self):
        while self.next and not self.questions:
            before = copy.deepcopy(self.values)
            for name in self.next:
                update, goto, asks = behave(name, self.steps[name], before)
                self.write(update)
                self.questions += asks
                for target in [goto] if goto else self.followers(name):
                    self.arrived.setdefault(target, set()).update([name, "named"] if goto else [name])
            free = sorted(name for name in self.arrived if not self.waits(name))
            due = [name for name in free if self.arrived[name] >= set(self.steps[name]["after"])]
            self.next = [name for name in free if name in due or "named" in self.arrived[name]] or free[:1]
            self.arrived = {name: arrived for name, arrived in self.arrived.items() if name not in self.next}

    def followers(self, name):
        return [other for other, step in self.steps.items() if name in step["after"]]

    def reach(self, name, loops):
        found = {name}
        for _ in self.steps:
            found |= {to for at in found for to in [*self.followers(at), loops.get(at, at)]}
        return found

    def waits(self, join):
        after = set(self.steps[join]["after"])
        loops = {name: step["loops_to"] or name for name, step in self.steps.items()}
        back = {name: to for name, to in loops.items() if name in self.reach(to, loops)}
        onward = {name: to for name, to in loops.items() if name not in back}
        ways = onward | {name: to for name, to in back.items() if not after <= self.reach(to, onward)}
        for live in self.arrived.keys() - {join} if len(after) > 1 else ():
            later_in_loop = len(self.steps[live]["after"]) > 1 and live > join and live in self.reach(join, loops)
            if join in self.reach(live, ways) and not later_in_loop:
                return True
        return False


def run_until_rest(rig, rng):
    while rig.plan["attempts"]:
        rig.finish(rng.choice(rig.plan["attempts"]), lose_reply=rng.random() < 0.2)
        if rng.random() < 0.1:
            rig.restart()
        if rng.random() < 0.2:  # an old `advance` comes back late
            rig.recorder.advance(rig.run, rng.choice(rig.requests))


@pytest.mark.parametrize("seed", range(40))
def test_the_journal_gives_the_state_of_a_plain_run(seed, tmp_path):
    rng = random.Random(seed)
    steps, store = random_steps(rng), open_store(f"sqlite:///{tmp_path}/store.db")
    graph = declare(steps)
    branches = [(Rig(store, graph, "main"), Plain(steps), [])]
    for turn in range(14):
        rig, plain, past = rng.choice(branches)
        lose, action = rng.random() < 0.3, rng.choice(["go", "go", "go", "edit", "fork"]) if past else "go"
        if action == "edit":
            change = rng.choice([{"log": ["edited"]}, {"total": turn}, {"tags": {}}, {"own": [turn], "text": "x"}])
            fact = rig.signal("edit", lose, set=change)
            plain.values |= copy.deepcopy(change)
        elif action == "fork":
            source, (at, then) = rig.session, rng.choice(past)
            rig, plain, past = Rig(store, graph, f"fork-{turn}"), copy.deepcopy(then), []
            fact = rig.signal("fork", lose, source=source, checkpoint=at, set={"total": -turn})
            plain.values["total"] = -turn
            branches.append((rig, plain, past))
        elif plain.questions:
            fact = rig.signal("answer", lose, ask=rng.choice(list(rig.state.asks)), value=f"answer {turn}")
            plain.answer(f"answer {turn}")
        else:
            fact = rig.signal("start", lose, input={"log": ["input"]})
            plain.start({"log": ["input"]})
        rig.advance([fact])  # delivered twice
        run_until_rest(rig, rng)
        past.append((rig.plan["seq"], copy.deepcopy(plain)))

        for rig, plain, past in branches:
            assert views.values(rig.state) == plain.values
            assert (rig.state.status, len(rig.state.asks)) == (
                "waiting" if plain.questions else "done",
                plain.questions,
            )
            at, then = rng.choice(past)
            assert views.values(fold(store.scan(rig.session, until=at))) == then.values
    store.close()
