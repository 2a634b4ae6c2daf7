"""All that reached a past session from outside, in the order in which it came."""

import copy
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadline.diagnosis.replay.judge import REPLAYED_ASKS, Judge
from threadline.diagnosis.transcript import Transcript, Writers
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk
from threadline.logic.state import State


@dataclass
class Input:
    """A signal that no ask called for."""

    name: str
    payload: dict[str, Any]
    at: datetime
    order: int
    turn: int | None  # None between turns


@dataclass
class Answer:
    """A recorded result or decision, and its place among all the entries."""

    entry: e.Finished | e.Settled | e.Decided
    at: datetime
    order: int


@dataclass
class Past:
    """What came for one step, or for the asks of a turn that are about no step."""

    result: Answer | None = None
    decisions: dict[tuple[str, str | None], deque[Answer]] = field(default_factory=lambda: defaultdict(deque))


class Pasts:
    """Finds the past of a step: that of the step which made the same call at the same place in the same turn."""

    def __init__(self, judge: Judge, known: dict[tuple[Any, ...], Past]) -> None:
        self._judge, self._known = judge, known
        self._counts: dict[tuple[Any, ...], int] = defaultdict(int)
        self._keys: dict[str | None, tuple[Any, ...]] = {None: (0,)}

    def follow(self, entry: e.Entry) -> None:
        if isinstance(entry, e.TurnStarted):
            self._keys[None] = (self._keys[None][0] + 1,)
        elif isinstance(entry, e.Planned):
            call = self._judge.call(entry.agent, entry.name, entry.arguments)
            key = (*self._keys[entry.guards or entry.thread or None], entry.kind, call)
            self._counts[key] += 1
            self._keys[entry.step] = (*key, self._counts[key])

    def of(self, step: str | None) -> Past:
        return self._known.setdefault(self._keys[step], Past())

    def decisions(self, ask: OpenAsk) -> deque[Answer]:
        return self.of(ask.step).decisions[ask.cause, ask.tool]

    def lapse(self, step: str) -> None:
        """Forget a step's decisions, and the reads that ran again for it."""
        own = self._keys[step]
        for keys in (self._known, self._counts):
            for key in [key for key in keys if key[: len(own)] == own]:
                del keys[key]


class Recording:
    """A journal, sorted into the inputs to send again and the answers to give."""

    def __init__(self, checkpoints: Sequence[Checkpoint], judge: Judge) -> None:
        self.transcript = Transcript(checkpoints)
        self.inputs: deque[Input] = deque()
        self.pasts: dict[tuple[Any, ...], Past] = {}
        self.memory: list[e.MemoryUsed] = []
        self.state = State()
        self._finder, self._order = Pasts(judge, self.pasts), 0
        writers = Writers()
        for checkpoint in checkpoints:
            for stored in checkpoint.entries:
                entry = self.state.whole(stored)
                self._order += 1
                self._finder.follow(entry)
                self._note(entry, checkpoint.at)
                self.state.apply(entry, checkpoint.at, checkpoint.run)
                if writers.outside(entry) in ("input", "edit") and isinstance(entry, e.Changed):
                    self._note_change(entry)
            self.state.close(checkpoint, checkpoint.hash)

    def _note(self, entry: e.Entry, at: datetime) -> None:
        state = self.state
        match entry:
            case e.Received():
                self._input("message", at, text=entry.message.content, images=entry.message.images)
            case e.TurnStarted() if state.kind == "graph":
                # A later input was merged by reducers, and only the outcome is on record.
                if state.turns:
                    self._input("edit", at, set={})
                self._input("start", at, input={})
            case e.TurnStarted() if not state.queue:
                self._input("resume", at)
            case e.Edited():
                self._input("edit", at, set={})
            case e.Cancelled():
                self._input("cancel", at, reason=entry.reason)
            case e.Forked():  # it asks again about the calls that hadn't ended
                for step in state.steps.values():
                    if step.traits.calls_tool and not step.result:
                        self._finder.lapse(step.id)
            case e.MemoryUsed():
                self.memory.append(entry)
            case e.Decided() if entry.verdict != "withdraw" and state.asks[entry.ask].cause in REPLAYED_ASKS:
                self._finder.decisions(state.asks[entry.ask]).append(Answer(entry, at, self._order))
            case e.Finished() | e.Settled() if state.steps[entry.step].attempts:
                if not (isinstance(entry, e.Settled) and entry.cause == "cancelled"):
                    self._finder.of(entry.step).result = Answer(entry, at, self._order)

    def _input(self, name: str, at: datetime, **payload: Any) -> None:
        self.inputs.append(Input(name, payload, at, self._order, self.state.turns if self.state.active else None))

    def _note_change(self, entry: e.Changed) -> None:
        state, last = self.state, self.inputs[-1]
        value = copy.deepcopy(entry.value if entry.op == "set" else state.values.get(entry.field))
        if last.name == "message":
            last.payload["context"] = value
        elif last.name == "start" and state.turns == 1:
            last.payload["input"][entry.field] = value
        elif entry.op != "remove":
            self.inputs[-2 if last.name == "start" else -1].payload["set"][entry.field] = value
