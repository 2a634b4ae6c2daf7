"""All that reached a past session from outside, but for the model's replies."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk
from threadline.logic.replay.judge import REPLAYED_ASKS, Judge
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.transcript import Transcript, Writers


@dataclass
class Input:
    """A signal that no ask called for."""

    name: str
    payload: dict[str, Any]
    at: datetime
    turn: int
    progress: int | None  # how many replies, results and decisions its turn had had. None between turns.


@dataclass
class Answer:
    entry: e.Finished | e.Settled | e.Decided
    at: datetime
    order: int
    step: str | None


class Recording:
    def __init__(self, checkpoints: Sequence[Checkpoint], judge: Judge) -> None:
        self._judge = judge
        self.transcript = Transcript(checkpoints)
        self.inputs: deque[Input] = deque()
        self.memory: list[e.MemoryUsed] = []
        self.state = State()
        self._answers: dict[tuple[Any, ...], deque[Answer]] = defaultdict(deque)
        self._progress: Counter[int] = Counter()
        self._count = 0
        writers = Writers()
        for checkpoint in checkpoints:
            for entry in checkpoint.entries:
                self._note(entry, checkpoint.at)
                self.state.apply(entry, checkpoint.at, checkpoint.run)
                if writers.outside(entry) in ("input", "edit") and isinstance(entry, e.Changed):
                    self._note_change(entry)
            self.state.close(checkpoint, checkpoint.hash)

    def results(self, state: State, step: Step) -> deque[Answer]:
        """What the same call or graph step gave in the same turn, in order."""
        planned = step.planned
        call = self._judge.call(planned.agent, planned.name, planned.arguments)
        return self._answers[state.turns, bool(planned.guards), planned.agent, call]

    def decisions(self, state: State, ask: OpenAsk) -> deque[Answer]:
        planned = state.steps[ask.step].planned if ask.step else None
        about = self._judge.call(planned.agent, planned.name, planned.arguments) if planned else ask.tool
        return self._answers[state.turns, ask.cause, about]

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
            case e.Forked():
                self._lapse()
            case e.MemoryUsed():
                self.memory.append(entry)
            case e.Decided() if entry.verdict != "withdraw" and state.asks[entry.ask].cause in REPLAYED_ASKS:
                ask = state.asks[entry.ask]
                self._answer(self.decisions(state, ask), entry, at, ask.step)
            case e.Finished() | e.Settled():
                step = state.steps[entry.step]
                if step.kind == "model":
                    self._progress[state.turns] += 1
                elif step.kind in ("tool", "graph") and step.attempts and getattr(entry, "cause", "") != "cancelled":
                    self._answer(self.results(state, step), entry, at, step.id, not step.planned.guards)

    def _input(self, name: str, at: datetime, **payload: Any) -> None:
        state = self.state
        self.inputs.append(Input(name, payload, at, state.turns, self._progress[state.turns] if state.active else None))

    def _answer(self, queue: deque[Answer], entry: Any, at: datetime, step: str | None, progress: bool = True) -> None:
        self._count += 1
        self._progress[self.state.turns] += progress
        queue.append(Answer(entry, at, self._count, step))

    def _note_change(self, entry: e.Changed) -> None:
        state, last = self.state, self.inputs[-1]
        value = copy.deepcopy(entry.value if entry.op == "set" else state.values.get(entry.field))
        if last.name == "message":
            last.payload["context"] = value
        elif last.name == "start" and state.turns == 1:
            last.payload["input"][entry.field] = value
        elif entry.op != "remove":
            self.inputs[-2 if last.name == "start" else -1].payload["set"][entry.field] = value

    def _lapse(self) -> None:
        """A fork asks again about the calls that hadn't ended."""
        unfinished = {id for id, step in self.state.steps.items() if step.kind == "tool" and not step.result}
        for queue in self._answers.values():
            for answer in [answer for answer in queue if answer.step in unfinished]:
                queue.remove(answer)
                self._progress[self.state.turns] -= 1
