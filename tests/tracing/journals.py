"""Journals written by the real engine, with no server: the test supplies each outcome, and the clock."""

import itertools
import json
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from threadline.journal import entries as e
from threadline.journal.checkpoint import decode_checkpoint, encode_checkpoint
from threadline.journal.records import Call, Fault, Message, Reply, Usage
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.facts import Outcome, Signal
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.tool import tool
from threadline.logic.spans import TraceOptions, trace
from threadline.logic.state import fold

DAY = 24 * 3600
_numbers = itertools.count(1)


@tool(fresh_for=3600)
def look_up(order: str = "1") -> str:
    """Read an order."""


@tool(approval=True)
def refund(order: str = "1") -> str:
    """Refund an order."""


clerk = Agent("clerk", model="small", tools=[look_up, refund], description="Handles orders.")
support = Agent("support", model="big", instructions="Be kind.", tools=[look_up, refund, clerk])


class Draft(BaseModel):
    text: str = ""
    verdict: str = ""


jokes = Graph("jokes", Draft)


@jokes.step()
def write(state: Draft) -> dict: ...


def reply(text="", *calls):
    """Each call is a tool's name, or its name and arguments."""
    named = [(call, {}) if isinstance(call, str) else call for call in calls]
    made = [Call(id=f"c{n}", name=name, arguments=json.dumps(given)) for n, (name, given) in enumerate(named)]
    return Reply(
        message=Message(role="assistant", content=text, tool_calls=made),
        usage=Usage(input_tokens=100, output_tokens=20, cached_tokens=30, cost=0.25),
        model="big-1",
        provider="openai",
        finish="tool_calls" if calls else "stop",
    )


class Journal:
    def __init__(self, id="ticket", program=support, store=None, past=()):
        self.id, self.program, self.store = id, program, store
        self.checkpoints = list(past)
        self.state = fold(past)
        self.now = past[-1].at if past else datetime(2030, 1, 1, tzinfo=UTC)
        self.run = f"run-{next(_numbers)}"

    def advance(self, *facts, seconds=0.01):
        self.now += timedelta(seconds=seconds)
        moment = Moment(self.id, self.program.name, self.run, self.now)
        if checkpoint := decide(self.state, self.program, facts, moment).checkpoint:
            encoded = encode_checkpoint(checkpoint)
            self.state.close(checkpoint, encoded.hash)
            self.checkpoints.append(decode_checkpoint(self.id, encoded, encoded.large.get))
            if self.store:
                assert self.store.append(self.state, checkpoint, encoded, "queue")
        return self

    def signal(self, name, *, after=0.0, **payload):
        self.now += timedelta(seconds=after)
        return self.advance(Signal(f"signal-{next(_numbers)}", name, payload, self.now))

    def send(self, text="Hello"):
        return self.signal("message", text=text)

    def fork(self, id, at=None):
        fork = Journal(id, self.program, self.store, self.checkpoints[:at])
        return fork.signal("fork", source=self.id, checkpoint=len(fork.checkpoints))

    def running(self):
        return [step for step in self.state.steps.values() if step.running]

    def attempt(self, name=None, seconds=0.1):
        """The fields that the end of a running attempt, and each call inside it, must have."""
        step = next(step for step in self.running() if name in (None, step.name))
        times = {"started_at": self.now, "ended_at": self.now + timedelta(seconds=seconds)}
        return {"step": step.id, "attempt": step.attempts, **times}

    def finish(self, name=None, *, seconds=0.1, inside=(), **fields):
        end = e.Finished(**self.attempt(name, seconds), **fields)
        return self.advance(Outcome(end, tuple(inside)), seconds=seconds)

    def fail(self, name=None, type="worker_lost", message="It went wrong.", *, seconds=0.1, **fields):
        end = e.Faulted(**self.attempt(name, seconds), fault=Fault(type=type, message=message, **fields))
        return self.advance(Outcome(end), seconds=seconds)

    def say(self, text="", *calls):
        return self.finish("model", reply=reply(text, *calls))

    def chat(self, turns=1, text="Hello"):
        for _ in range(turns):
            self.send(text).say(text)
        return self

    def spans(self, **options):
        return trace(self.checkpoints, TraceOptions(**options))


def refunded(id="ticket", store=None):
    """A read that is killed once, three days of waiting, a second read and an approved refund."""
    journal = Journal(id, store=store).send("I was charged twice").say("", "look_up")
    journal.fail("look_up", seconds=0.5).finish("look_up", value="paid").say("", "refund")
    journal.signal("approve", ask="a1", by="dana", after=3 * DAY)
    return journal.finish("look_up", value="paid").finish("refund", value="done").say("Refunded.")


def outline(spans):
    """The tree as indented lines of name and outcome, for spans that were made or received."""
    spans = sorted(spans, key=lambda span: span.start)

    def lines(parent, depth):
        for span in spans:
            if span.parent_id == parent:
                outcome = span.attributes.get("threadline.outcome", "ok")
                yield "  " * depth + span.name + ("" if outcome == "ok" else f" [{outcome}]")
                yield from lines(span.span_id, depth + 1)

    found = list(lines(None, 0))
    assert len(found) == len(spans), "a span lacks its parent"
    return found


def named(spans, name):
    return [span for span in spans if span.name == name]
