"""All that reached a past session from outside, in the order in which it came."""

import copy
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from threadline.diagnosis.replay import messages
from threadline.diagnosis.replay.judge import REPLAYED_ASKS, Judge
from threadline.diagnosis.transcript import Transcript, Writers
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Fault, OpenAsk
from threadline.logic.conversation import Queued
from threadline.logic.state import State
from threadline.logic.waits import Wait

RETRY = "retry"  # a `resume` or a fork, which matters only if the replay has failed too
SKIP = "skip"  # a `resume` that gave up items or undos
URGE = "urge"  # a queued message begins to steer, answer or interrupt
INTERRUPT = "interrupt"  # one ends the turn, if it hasn't yet


@dataclass
class Input:
    """A signal that no ask called for."""

    name: str
    payload: dict[str, Any]
    at: datetime
    order: int
    turn: int | None  # None between turns
    # For one whose effect depends on attempts that aren't replayed:
    failed: set["Past"] = field(default_factory=set)  # the items, undos and checks that had failed
    worked: set["Past"] = field(default_factory=set)  # the steps that may have had an effect
    kept: str = ""  # of the reply that it interrupted
    answers: "Past | None" = None  # the call whose question it answers


@dataclass
class Answer:
    """A recorded result, vote, decision or event, and its place among all the entries."""

    entry: e.Finished | e.Settled | e.Decided
    at: datetime
    order: int
    delay: timedelta = timedelta()  # from its ask to its sending
    is_vote: bool = False


@dataclass(eq=False)
class Past:
    """What came for one step or one turn, and the pasts of the steps under it."""

    step: str | None = None  # its id in the record, if it is there
    planned: float = math.inf  # its place among all the entries
    result: Answer | None = None
    began: bool = False  # before a cancel or an abort came, which then treated it so
    checks: list[str] = field(default_factory=list)  # the functions whose verdict its result is
    input: dict[str, Any] = field(default_factory=dict)  # an inner graph's first state
    decisions: dict[tuple[str, str | None], deque[Answer]] = field(default_factory=lambda: defaultdict(deque))
    under: dict[tuple[str, int], "Past"] = field(default_factory=dict)  # by what it did, and how often that had been

    def child(self, what: str, nth: int = 1) -> "Past":
        return self.under.setdefault((what, nth), Past())

    def item(self, index: int | None) -> "Past":
        return self.child(f"item {index}")


class Pasts:
    """Finds the past of a step: that of the step which did the same at the same place in the same turn.

    Ids are of no use for that, since they depend on the order in which steps ended.
    """

    def __init__(self, judge: Judge, session: Past) -> None:
        self._judge, self._session = judge, session
        self._counts: dict[Past, Counter[str]] = defaultdict(Counter)
        self._pasts = {e.MAIN: Past()}

    def follow(self, entry: e.Entry) -> None:
        if isinstance(entry, e.TurnStarted):
            self._pasts[e.MAIN] = self._next(self._session, "turn")
        elif isinstance(entry, e.Planned) and entry.map:
            self._pasts[entry.step] = self.of(entry.map).item(entry.index)
        elif isinstance(entry, e.Planned) and entry.traits.checks:  # a live model may have text where it had none
            parent = self.of(entry.parent)
            which = entry.arguments or f"after reply {self._counts[parent]['model model']}"
            self._pasts[entry.step] = self._next(parent, f"{entry.name} {which}")
        elif isinstance(entry, e.Planned):
            call = self._judge.call(entry.agent, entry.name, entry.arguments)
            parent = self.of(entry.guards or entry.undoes or entry.parent)
            self._pasts[entry.step] = self._next(parent, f"{entry.kind} {call}")
        elif isinstance(entry, e.Reset):
            self._count_anew(self.of(entry.step))

    def _count_anew(self, past: Past) -> None:
        self._counts.pop(past, None)
        for inner in past.under.values():
            self._count_anew(inner)

    def _next(self, parent: Past, what: str) -> Past:
        self._counts[parent][what] += 1
        return parent.child(what, self._counts[parent][what])

    def of(self, step: str) -> Past:
        """For MAIN, the turn's."""
        return self._pasts[step]

    def decisions(self, wait: Wait) -> deque[Answer]:
        assert wait.ask
        return self.of(wait.ask.step or wait.frame).decisions[wait.ask.kind, wait.ask.tool]

    def lapse(self, step: str) -> None:
        """Forget a step's decisions and the steps under it, such as the reads that ran again for a call."""
        past = self.of(step)
        for known in (past.decisions, past.input, past.under, self._counts[past]):
            known.clear()


class Recording:
    """A journal, sorted into the inputs to send again and the answers to give."""

    def __init__(self, checkpoints: Sequence[Checkpoint], judge: Judge) -> None:
        self.transcript = Transcript(checkpoints)
        self.inputs: deque[Input] = deque()
        self.past = Past()
        self.memory: list[e.MemoryUsed] = []
        self.failures: set[str] = set()
        self.state = State()
        self._finder, self._order = Pasts(judge, self.past), 0
        self._changed: tuple[OpenAsk, dict[str, Any]] | None = None  # what the next vote was sent to, and with
        self._answered: str | None = None  # the last ask that a message answered
        writers = Writers()
        for checkpoint in checkpoints:
            for stored in checkpoint.entries:
                entry = self.state.whole(stored)
                self._order += 1
                self._finder.follow(entry)
                self._note_message(entry, checkpoint.at)
                self._note_input(entry, checkpoint.at)
                self._note_answer(entry, checkpoint.at)
                self.state.apply(entry, checkpoint.at, checkpoint.run)
                if writers.outside(entry) in ("input", "edit") and isinstance(entry, e.Changed):
                    self._note_change(entry)
            self.state.close(checkpoint, checkpoint.hash)

    def _note_message(self, entry: e.Entry, at: datetime) -> None:
        state = self.state
        match entry:
            case e.Received():
                if entry.if_busy == "interrupt":  # an earlier one that was to answer goes first
                    self._urge_all("interrupt", at)
                self._input("message", at, **messages.payload(entry))
            case e.Planned(arguments={"message": number}) if entry.traits.checks:
                self._join(state.urgent[number], at)
            case e.Joined():
                self._join(state.urgent[entry.message], at)
                self._answered = entry.ask
            case e.Decided() if entry.verdict != "withdraw" and entry.ask != self._answered:
                self._urge_all("interrupt", at)  # one of them may have been waiting to answer this
            case e.Faulted() if entry.kept:  # in the decision that took the message
                self.inputs[-1].kept = entry.kept
            case e.Cancelled(interrupted=True) if queued := state.first_urgent("interrupt"):
                self._input(INTERRUPT, at, number=queued.number, if_busy="interrupt")
            case e.HandedOff(step=None):
                self.inputs[-1].payload["set"]["agent"] = entry.agent

    def _join(self, queued: Queued, at: datetime) -> None:
        if queued.entry.answers and queued.message.images:  # which will steer, after the earlier messages that do
            self._urge_all("steer", at)
        self._urge(queued, "steer", at)

    def _urge_all(self, if_busy: str, at: datetime) -> None:
        for queued in self.state.urgent.values():
            if queued.entry.if_busy == if_busy:
                self._urge(queued, if_busy, at)

    def _urge(self, queued: Queued, if_busy: str, at: datetime) -> None:
        self._input(URGE, at, number=queued.number, if_busy=if_busy if queued.entry.if_busy == if_busy else "queue")
        if (ask := self.state.asks.get(queued.entry.answers or "")) and ask.step:
            self.inputs[-1].answers = self._finder.of(ask.step)

    def _note_input(self, entry: e.Entry, at: datetime) -> None:
        state = self.state
        match entry:
            case e.TurnStarted() if state.kind == "graph":
                # A later input was merged by reducers, and only the outcome is on record.
                if state.turns:
                    self._input("edit", at, set={})
                self._input("start", at, input={})
            case e.TurnStarted() if not state.inbox:
                self._input("resume", at)
            case e.Edited():  # one that replaces a result may leave the field's value as it is
                kept = {name: copy.deepcopy(state.values[name]) for name in entry.replaces if name in state.values}
                self._input("edit", at, set=kept)
                self._note_steps(step.id for step in state.given_up.values() if step.items)
            case e.Reset() if state.steps[entry.step].items:
                if any(step.gave_up for step in state.under(entry.step)):
                    self.inputs[-1].failed.add(self._finder.of(entry.step))
            case e.Aborted(scope=e.MAIN) | e.Cancelled(interrupted=False) if not state.aborted:
                self._input("cancel", at, reason=entry.reason)
            case e.Resumed(skip=True):
                self._input(SKIP, at, skip=True)
                self._note_steps(step.id if step.traits.undoes else step.item for step in state.given_up.values())
            case e.Resumed() | e.Forked() if entry.signal:
                self._input(RETRY, at)
            case e.Failed():
                self.failures.add(entry.error)

    def _note_steps(self, failed: Iterable[str]) -> None:
        self.inputs[-1].failed = {self._finder.of(id) for id in failed}
        steps = self.state.steps.values()
        worked = [s.id for s in steps if s.worked] + [s.items[0][0] for s in steps if s.began and s.items]
        self.inputs[-1].worked = {self._finder.of(id) for id in worked}

    def _note_answer(self, entry: e.Entry, at: datetime) -> None:
        state, finder = self.state, self._finder
        match entry:
            case e.Planned():
                finder.of(entry.step).step, finder.of(entry.step).planned = entry.step, self._order
            case e.Aborted():
                for step in entry.keeps:
                    finder.of(step).began = True
            case e.Forked():
                self._lapse()
            case e.Reset():
                finder.lapse(entry.step)
            case e.MemoryUsed():
                self.memory.append(entry)
            case e.Decided(verdict="withdraw"):  # with a reason and a person, by a vote that differs from the others
                self._changed = (state.waits.ask(entry.ask), {}) if entry.by and entry.reason else None
            case e.Asked() if self._changed and entry.ask.arguments != self._changed[0].arguments:
                self._changed[1].update(arguments=entry.ask.arguments, exact=entry.exact)
            case e.Decided() if entry.ask == self._answered:  # which the message will do again
                pass
            case e.Voted() | e.Decided():
                self._note_decision(entry, at)
            case e.Settled(cause="cancelled") | e.Faulted(fault=Fault(began=False)):
                finder.of(entry.step).began = state.steps[entry.step].began or state.steps[entry.step].inherited
            case e.Settled(cause="aborted"):  # which follows from an abort or a skip
                pass
            case e.Finished() | e.Settled() if state.steps[entry.step].attempts:
                if not state.steps[entry.step].question:  # or its result follows from the answer
                    finder.of(entry.step).result = Answer(entry, at, self._order)
                if state.steps[entry.step].traits.checks:
                    finder.of(entry.step).checks = messages.checks_of(state, state.steps[entry.step])

    def _note_decision(self, entry: e.Voted | e.Decided, at: datetime) -> None:
        (ask, arguments), self._changed = self._changed or (self.state.waits.ask(entry.ask), {}), None
        if ask.cause not in REPLAYED_ASKS or ask.kind == "unknown_outcome":
            return
        sent_at = max(ask.asked_at, entry.sent_at or at, (ask.escalated and ask.escalate_at) or ask.asked_at)
        decision = e.Decided.model_validate(dict(entry) | {"type": "decided"} | arguments)
        answer = Answer(decision, at, self._order, sent_at - ask.asked_at, isinstance(entry, e.Voted))
        self._finder.decisions(self.state.waits.open[entry.ask]).append(answer)

    def _lapse(self) -> None:
        """A fork asks again about the calls that hadn't returned, and no earlier vote counts."""
        for wait in self.state.waits.open.values():
            decisions = self._finder.decisions(wait)
            while decisions and decisions[-1].is_vote:
                decisions.pop()
        for step in self.state.unfinished.values():
            if step.traits.calls_tool and not step.question:
                self._finder.lapse(step.id)

    def _input(self, name: str, at: datetime, **payload: Any) -> None:
        state, past = self.state, self._finder.of
        self.inputs.append(input := Input(name, payload, at, self._order, state.turns if state.active else None))
        interrupts = payload.get("if_busy") == "interrupt"
        if interrupts:  # until it can, only the steps that have begun go on
            input.worked = {past(id) for id, step in state.unfinished.items() if step.running or step.began}
        if interrupts or name == "cancel":  # which drops a message whose check has failed
            input.failed = {past(id) for id, step in state.given_up.items() if step.traits.checks}

    def _note_change(self, entry: e.Changed) -> None:
        state, last = self.state, self.inputs[-1]
        value = copy.deepcopy(entry.value if entry.op == "set" else state.values.get(entry.field))
        if entry.frame:
            self._finder.of(entry.frame).input[entry.field] = value
        elif last.name == "message":
            last.payload["context"] = value
        elif last.name == "start" and state.turns == 1:
            last.payload["input"][entry.field] = value
        elif entry.op != "remove":
            self.inputs[-2 if last.name == "start" else -1].payload["set"][entry.field] = value
