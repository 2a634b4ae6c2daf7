"""The engine, driven by a recording, up to the first difference."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any, Literal

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk, Record, Usage
from threadline.journal.values import brief
from threadline.logic.compare import Item, item
from threadline.logic.engine import graph
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.draft import Draft, Stop
from threadline.logic.engine.facts import Fact, Outcome, Signal
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.program import Program
from threadline.logic.replay.judge import Judge
from threadline.logic.replay.recording import Answer, Input, Recording
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.transcript import Line, Transcript

_RUN = "replay"


class Divergence(Record):
    turn: int
    checkpoint: str  # in the record
    recorded: Item | None
    replayed: Item | None
    summary: str


class Replay(Record):
    session: str
    program: str | None = None
    outcome: Literal["same", "diverged", "error"]
    divergence: Divergence | None = None
    error: str | None = None  # why it couldn't be judged
    turns: int = 0  # that matched
    model_calls: int = 0
    answered: int = 0  # tool calls and graph steps, all from the record
    usage: Usage = Usage()


class Rerun:
    """Call `next_call`, make that model call, give its end to `take`, and so on until there is none."""

    def __init__(
        self, checkpoints: Sequence[Checkpoint], program: Program, strict: bool, ignore: Collection[str]
    ) -> None:
        self.program, self.state, self.now = program, State(), checkpoints[0].at
        self._judge = Judge(program, strict, ignore)
        self.record = Recording(checkpoints, self._judge)
        self._transcript = Transcript()
        self._progress: Counter[int] = Counter()
        self._matched = self._model_calls = self._answered = self._signals = 0
        self._divergence: Divergence | None = None
        self._refusal: str | None = None

    def next_call(self) -> Step | None:
        state, inputs = self.state, self.record.inputs
        while not (state.error or self._refusal or self._check(state.turns - state.active)):
            if inputs and self._due(inputs[0]):
                self._send(inputs.popleft())
            elif self._decide(hold=False) or self._answer():
                continue
            elif not self._past_the_record() and (step := self._model_step()):
                return step
            elif inputs and inputs[0].turn <= state.turns and inputs[0].progress is not None:
                self._send(inputs.popleft())
            else:
                break
        return None

    def pause(self, step: Step) -> float:
        """Move the clock on to the retry of a call that failed, and return by how many seconds."""
        assert step.retry_at is not None
        seconds, self.now = (step.retry_at - self.now).total_seconds(), step.retry_at
        return seconds

    def take(self, step: Step, before: Sequence[e.Entry] = (), **result: Any) -> None:
        """The end of a step's attempt: the fields of `Finished`, or a fault."""
        self._model_calls += step.kind in ("model", "summary")
        self._progress[self.state.turns] += step.kind == "model" and "fault" not in result
        times: dict[str, Any] = {"started_at": self.now, "ended_at": self.now}
        end = e.Faulted if "fault" in result else e.Finished
        self._decide(Outcome(end(step=step.id, attempt=step.attempts, **(times | result)), tuple(before)))

    def result(self) -> Replay:
        state = self.state
        error = next((step.gave_up for step in state.steps.values() if step.gave_up), None)
        if not error and not self._check(max(state.turns, self.record.state.turns)):
            cause = self._refusal or (state.error if not self._unfinished(state.turns) else None)
            self._divergence = self._diverge(state.turns, None, None) if cause else None
        return Replay(
            session=self.record.state.session,
            program=self.program.name,
            outcome="error" if error else "diverged" if self._divergence else "same",
            divergence=self._divergence,
            error=error,
            turns=self._matched,
            model_calls=self._model_calls,
            answered=self._answered,
            usage=state.usage,
        )

    # Driving

    def _decide(self, *facts: Fact, hold: bool = True) -> bool:
        """Nothing starts on a fact alone, since an edit or a cancel may be due first. No deadline passes."""
        moment = Moment(self.record.state.session, self.program.name, _RUN, self.now, hold, drained=False)
        decision = decide(self.state, self.program, facts, moment)
        for fact in facts:
            # Rejecting a question cancels the turn by itself.
            if isinstance(fact, Signal) and fact.name != "cancel":
                self._refusal = decision.refusals.get(fact.id)
        if decision.checkpoint:
            self.state.close(decision.checkpoint, "")
            self._transcript.add(decision.checkpoint)
        return decision.checkpoint is not None

    def _signal(self, name: str, payload: dict[str, Any], at: datetime) -> None:
        self._signals += 1
        self._decide(Signal(f"{_RUN}-{self._signals}", name, payload | {"receipt": True}, at))

    def _due(self, input: Input) -> bool:
        state = self.state
        if not state.active:
            return True
        reached = input.progress is not None and (input.turn, input.progress) <= (
            state.turns,
            self._progress[state.turns],
        )
        return reached and not (input.name == "edit" and state.busy)

    def _send(self, input: Input) -> None:
        self.now, payload = max(self.now, input.at), input.payload
        if isinstance(self.program, Graph) and input.name in ("start", "edit"):
            ((key, values),) = payload.items()
            if input.name == "start" and values:
                try:
                    values = graph.migrated(Draft(State(kind="graph"), self.program, self.now, _RUN), values)
                except Stop as stop:
                    self._refusal = str(stop)
                    return
            payload = {key: {name: value for name, value in values.items() if name in self.program.shape.fields}}
        if payload.get("set") != {}:
            self._signal(input.name, payload, self.now)

    def _answer(self) -> bool:
        """Give the open ask or the running step whose answer came first in the record."""
        state, record = self.state, self.record
        waiting: list[tuple[deque[Answer], OpenAsk | Step]] = [
            (record.decisions(state, a), a) for a in state.asks.values()
        ]
        for step in (step for step in state.steps.values() if step.running):
            if step.kind == "notify":
                self.take(step)
                return True
            if step.kind in ("tool", "graph"):
                waiting.append((record.results(state, step), step))
                if step.planned.guards and not waiting[-1][0]:  # nothing on record says that it had changed
                    reads = (r for r in state.reads.values() if (r.tool, r.arguments) == (step.name, step.arguments))
                    self.take(step, value=next((read.value for read in reads), None))
                    return True
        answerable = [pair for pair in waiting if pair[0]]
        if not answerable:
            return False
        answers, target = min(answerable, key=lambda pair: pair[0][0].order)
        answer = answers.popleft()
        self.now, entry = max(self.now, answer.at), answer.entry
        self._progress[state.turns] += not (isinstance(target, Step) and target.planned.guards)
        if isinstance(target, Step):
            self._answered += 1
            self.take(target, **{name: getattr(entry, name) for name in _RESULT if hasattr(entry, name)})
        else:
            assert isinstance(entry, e.Decided)
            extra = {"approve": {"arguments": entry.arguments}, "answer": {"value": entry.value}}.get(entry.verdict, {})
            self._signal(entry.verdict, {"ask": target.id, "reason": entry.reason, **extra}, target.asked_at)
        return True

    def _model_step(self) -> Step | None:
        steps = [step for step in self.state.steps.values() if step.kind in ("model", "summary")]
        return next((s for s in steps if s.running), None) or next(
            (s for s in steps if s.retry_at and s.retry_at > self.now), None
        )

    # Judging

    def _unfinished(self, turn: int) -> bool:
        """Whether the record breaks off in this turn."""
        return self.record.state.active and turn == self.record.state.turns

    def _past_the_record(self) -> bool:
        if not self._unfinished(self.state.turns):
            return False
        recorded, replayed = self._sides(self.state.turns)
        return len(replayed) >= len(recorded)

    def _sides(self, turn: int) -> tuple[list[tuple[str, Line]], list[tuple[str, Line]]]:
        recorded, replayed = (
            self._judge.turn(side.turns[turn] if turn < len(side.turns) else ())
            for side in (self.record.transcript, self._transcript)
        )
        return recorded, replayed

    def _check(self, turns: int) -> bool:
        """Judge the turns up to this one. Returns whether one has diverged."""
        while not self._divergence and self._matched < turns:
            turn = self._matched + 1
            recorded, replayed = self._sides(turn)
            if self._unfinished(turn):
                del replayed[len(recorded) :]
            for old, new in zip_longest(recorded, replayed):
                if old is None or new is None or old[0] != new[0]:
                    self._divergence = self._diverge(turn, old and old[1], new and new[1])
                    break
            else:
                self._matched = turn
        return self._divergence is not None

    def _diverge(self, turn: int, old: Line | None, new: Line | None) -> Divergence:
        recorded, replayed = (item(line) if line else None for line in (old, new))
        cause = self._refusal or (self.state.error or "").partition(" Fix the cause, then:")[0]
        today = f"today it stops: {cause}" if cause and not new else f"the replay has {_words(replayed)}."
        known = self._sides(turn)[0]
        return Divergence(
            turn=turn,
            checkpoint=str(old.checkpoint if old else known[-1][1].checkpoint if known else self.record.state.seq),
            recorded=recorded,
            replayed=replayed,
            summary=f"The record {f'has {_words(recorded)}' if old or new else 'goes on'}, and {today}",
        )


_RESULT = ("started_at", "value", "error", "goto", "question")
_NOUNS = {
    "assistant": "a reply by",
    "call": "a call of",
    "step": "the step",
    "result": "a result of",
    "ask": "an ask about",
    "change": "a change to",
}


def _words(shown: Item | None) -> str:
    if shown is None:
        return "nothing more"
    return f"{_NOUNS[shown.kind]} {brief(shown.name)}" + (f" ({brief(shown.text, 120)})" if shown.text else "")
