"""A process with every kind of step, run in a seeded order, and its replay."""

import operator
import random
import uuid
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tests.processes.rig import Run
from threadline import Abort, Agent, Approval, Ask, Graph, Retry, Sleep, Wait, tool
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.patterns import detectors, repeats
from threadline.diagnosis.replay.rerun import Rerun
from threadline.journal.records import Call, Message, Reply, Usage

effects = []
TWO = Approval(count=2, roles=["finance"], escalate_after=timedelta(hours=1), escalate_to=["cfo"])


class Batch(BaseModel):
    rows: list[Any] = []
    results: list[Any] = []
    notes: list[Any] = []
    checks: list[Any] = []
    summary: Any = None
    log: Annotated[list[str], operator.add] = []


class Row(BaseModel):
    n: int
    ok: bool = False
    receipt: Any = None
    log: Annotated[list[str], operator.add] = []


class Stamped(Row):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


def did(what, result=None):
    effects.append(what)
    return result


def mapping(each, **options):
    graph = Graph("batch", Batch)
    graph.map(each, **{"over": lambda s: s.rows, "into": "results", "name": "all"} | options)
    return graph


def paying(state=Row, on_error="tell"):
    """By its number, a row aborts, asks two people, waits for an event, sleeps, or fails into a handler."""
    row = Graph("row", state)

    @row.step(undo=lambda s: did("release", {"log": ["released"]}), idempotent=False)
    async def hold(s, ctx):
        return {"log": [await ctx.once("reserve", did, f"reserve {s.n}", "held")]}

    @row.step(after=hold)
    def choose(s):
        pauses = [
            Abort("Refused"),
            Ask(f"Pay {s.n}?", into="ok", approval=TWO, covers=["n"]),
            Wait(f"bank:{s.n}", into="receipt", deadline=timedelta(days=1), default="none"),
            Sleep(timedelta(hours=2)),
            None,
        ]
        return did("choose", pauses[s.n % 5])

    @row.step(after=choose, retry=1, on_error=on_error)
    def pay(s):
        return did("pay", {"log": [f"paid {1 / (s.n % 5 - 4)}"]})

    row.step(name="tell", start=False, after=() if on_error else pay)(lambda s: did("tell", {"log": ["told"]}))
    return row


def reviewer(approval=TWO):
    @tool(approval=approval, idempotent=False)
    def wire(n: int):
        """Send money."""
        return did("wire", Wait(f"wired:{n}") if n % 2 else Sleep(60))

    @tool
    def check(n: int):
        """Ask a person."""
        return did("check", Ask(f"Is {n} right?", deadline=timedelta(days=2), default="unchecked"))

    return Agent("reviewer", model="m", tools=[wire, check])


def model(messages):
    n = messages[0].content
    return f"Reviewed {n}" if len(messages) > 1 else [("wire", f'{{"n": {n}}}'), ("check", f'{{"n": {n}}}')]


def process(row=None, agent=None, over=lambda s: s.rows, input=lambda n: {"n": n}, concurrency=2):
    graph = Graph("batch", Batch)
    graph.step(name="load", undo=lambda s: did("unload", {"log": ["unloaded"]}))(lambda s: {"log": ["loaded"]})
    both = {"over": over, "after": "load", "concurrency": concurrency}
    graph.map(row or paying(), input=input, into="results", name="all", **both)
    graph.map(agent or reviewer(), over=lambda s: s.rows[:2], into="notes", name="review", after="load")
    check = lambda n: did("item", [Ask("Fine?"), Wait("go"), Sleep(5), n][n % 4])  # noqa: E731
    graph.map(check, into="checks", name="check", retry=Retry(attempts=2), **both)
    last = Graph("last", Row)
    last.step(name="sum_up")(lambda s: {"ok": True})
    graph.subgraph(last, input=lambda s: {"n": len(s.results)}, into="summary", after=["all", "review", "check"])
    return graph


def walk(seed, program=None, rows=range(5), mishaps=True):
    """To its end. With `mishaps` there are also faults, rejections, deadlines, forks and cancels, and it may stop."""
    chance = random.Random(seed)
    run = Run(program or process(), model, auto=False).start({"rows": list(rows)})
    if chance.random() < 0.5:
        run.notify("bank:2", {"ref": 2})
    for number in range(chance.randrange(150) if mishaps and seed % 2 else 1000):
        state, roll = run.state, chance.random() if mishaps else 1
        attempts, events = run.session.attempts, list(state.waits.by_event)
        if not state.active:
            break
        if roll < 0.01:
            run.send("cancel")
        elif roll < 0.02:
            run = run.fork()
        elif roll < 0.05:
            run.later(hours=chance.choice([1, 30]))
        elif roll < 0.12 and attempts:
            run.session.fail(chance.choice(attempts), chance.choice(["worker_lost", "retryable"]))
        elif attempts and chance.random() < 0.7:
            run.run(chance.choice(attempts))
        elif state.asks and chance.random() < 0.7:
            _decide(run, chance.choice(list(state.asks.values())), roll, f"person {number}")
        elif events:
            run.notify(event := chance.choice(events), {"ref": 2} if event == "bank:2" else "done")
        elif state.error:
            run.send("resume")
        elif not attempts and not state.asks:
            run.later(hours=1)
    return run


def _decide(run, ask, roll, by):
    who = {"by": by, "ask": ask.id, "roles": ["cfo" if ask.escalated else "finance"]}
    if roll < 0.25:
        run.decide("reject", **who)
    elif roll < 0.45 and ask.kind == "approval":
        run.decide("approve", arguments={"n": 10 + int(ask.id[1:])}, **who)
    else:
        assert run.decide("approve", **who) is None


def replay(run, program=None, model=model, strict=True):
    rerun = Rerun(run.journal, program or run.program, strict, ())
    while step := rerun.next_call():
        said = model(rerun.state.threads[step.planned.thread].visible())
        calls = [] if isinstance(said, str) else [Call(id=name, name=name, arguments=text) for name, text in said]
        message = Message(role="assistant", content="" if calls else said, tool_calls=calls)
        rerun.take(step, reply=Reply(message=message, usage=Usage(), model="m", provider="p"))
    return rerun.result()


def findings(*runs):
    """Those of the detectors that need no store, over a session and its forks."""
    journals = [Journal(run.state.session, run.program.name, run.journal) for run in runs]
    found = [item for journal in journals for detect in detectors.BUILT_IN for item in detect(journal)]
    return [*found, *repeats.repeated_effects(effect for journal in journals for effect in repeats.effects(journal))]
