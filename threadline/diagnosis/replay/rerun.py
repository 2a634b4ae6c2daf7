"""The engine, driven by a recording, up to the first difference."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any, Literal

from threadline.diagnosis.compare import Item, item
from threadline.diagnosis.replay.judge import Judge
from threadline.diagnosis.replay.recording import Input, Pasts, Recording
from threadline.diagnosis.transcript import Line, Transcript
from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk, Record, Usage
from threadline.journal.values import brief, fingerprint
from threadline.logic.engine import migration
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.engine.facts import Fact, Outcome, Signal
from threadline.logic.engine.steps import ready
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.program import Program
from threadline.logic.state import State
from threadline.logic.step import Step

_RUN = "replay"


class Divergence(Record):
    """The first place where a replay did something other than its record."""

    turn: int
    checkpoint: str  # in the record
    recorded: Item | None
    replayed: Item | None
    summary: str


class Replay(Record):
    """How one session's replay went."""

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
        self._pasts = Pasts(self._judge, self.record.pasts)
        self._matched = self._model_calls = self._answered = self._signals = 0
        self._divergence: Divergence | None = None
        self._refusal: str | None = None
        self._stopped_by: str | None = None

    def next_call(self) -> Step | None:
        state = self.state
        while not (state.error or self._refusal or self._check(state.turns - state.active)):
            order, target = min(self._waiting(), key=lambda pair: pair[0], default=(math.inf, None))
            if input := self._due(order):
                self.record.inputs.remove(input)
                self._send(input)
            elif self._decide(hold=False):
                continue
            elif isinstance(target, OpenAsk):
                self._give_decision(target)
            elif target is None or (order == math.inf and self._past_the_record()):
                break
            elif target.traits.calls_model:
                return target
            else:
                self._give_result(target)
        return None

    def pause(self, step: Step) -> float:
        """Move the clock on to the retry of a call that failed, and return by how many seconds."""
        assert step.retry_at is not None
        seconds, self.now = (step.retry_at - self.now).total_seconds(), step.retry_at
        return seconds

    def take(self, step: Step, before: Sequence[e.Entry] = (), **result: Any) -> None:
        """The end of a step's attempt: the fields of `Finished`, or a fault."""
        self._model_calls += step.traits.calls_model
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
        self._stopped_by = decision.stopped_by or self._stopped_by
        for fact in facts:
            # Rejecting a question cancels the turn by itself.
            if isinstance(fact, Signal) and fact.name != "cancel":
                self._refusal = decision.refusals.get(fact.id)
        if decision.checkpoint:
            self.state.close(decision.checkpoint, "")
            self._transcript.add(decision.checkpoint)
            for entry in decision.checkpoint.entries:
                self._pasts.follow(entry)
        return decision.checkpoint is not None

    def _signal(self, name: str, payload: dict[str, Any], at: datetime) -> None:
        self._signals += 1
        self._decide(Signal(f"{_RUN}-{self._signals}", name, payload | {"receipt": True}, at))

    def _waiting(self) -> Iterator[tuple[float, OpenAsk | Step]]:
        """What could go on now, each with the place of its answer in the record. Parallel steps end as they did."""
        for ask in self.state.asks.values():
            if decisions := self._pasts.decisions(ask):
                yield decisions[0].order, ask
        for step in self.state.steps.values():
            if not (step.running or ready(self.state, step)):
                continue
            if step.traits.background or step.traits.summarises:
                yield -1, step
            elif past := self._pasts.of(step.id).result:
                yield past.order, step
            elif step.traits.replies or step.planned.guards:
                yield math.inf, step

    def _due(self, next_answer: float) -> Input | None:
        """The next input, if it came before that answer. An edit waits until no step runs."""
        state = self.state
        for input in self.record.inputs:
            if state.active and (input.turn is None or input.turn > state.turns or input.order > next_answer):
                break
            if input.name != "edit" or not state.busy:
                return input
        return None

    def _send(self, input: Input) -> None:
        payload = input.payload
        if not self.state.active:  # otherwise a read could expire between an approval and its step
            self.now = max(self.now, input.at)
        if isinstance(self.program, Graph) and input.name in ("start", "edit"):
            ((key, values),) = payload.items()
            if input.name == "start" and values:
                try:
                    values = migration.migrated(Code(State(kind="graph"), self.program), values)
                except Stop as stop:
                    self._refusal = str(stop)
                    return
            known = {name: value for name, value in values.items() if name in self.program.shape.fields}
            # The record has them as they were saved, and so as validation left them.
            payload = {key: tags.untagged(known), "exact": {k: tags.wrapped(tags.SAVED, v) for k, v in known.items()}}
        if payload.get("set") != {}:
            self._signal(input.name, payload, self.now)

    def _give_decision(self, ask: OpenAsk) -> None:
        answer = self._pasts.decisions(ask).popleft()
        self.now, entry = max(self.now, answer.at), answer.entry
        assert isinstance(entry, e.Decided)
        extra = {
            "approve": {"arguments": entry.arguments, "exact": entry.exact},
            "answer": {"value": tags.untagged(entry.value), "exact": entry.value},
        }.get(entry.verdict, {})
        self._signal(entry.verdict, {"ask": ask.id, "reason": entry.reason, **extra}, ask.asked_at)

    def _give_result(self, step: Step) -> None:
        if step.traits.background:
            self.take(step)
        elif answer := self._pasts.of(step.id).result:
            self.now, self._answered = max(self.now, answer.at), self._answered + 1
            self.take(step, **_as_finished(answer.entry, step))
        else:  # a read that only today's code runs again before an approval. Nothing says that it had changed.
            shown = {
                (d.tool, fingerprint(d.arguments)): d.after
                for d in self.state.steps[step.planned.guards or ""].differences
            }
            known = {(r.tool, fingerprint(r.arguments)): r.value for r in self.state.reads.values()} | shown
            self.take(step, value=known.get((step.name, fingerprint(step.arguments))))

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
        cause = self._refusal or (self.state.error and self._stopped_by)
        today = f"today it stops: {cause}" if cause and not new else f"the replay has {_words(replayed)}."
        known = self._sides(turn)[0]
        return Divergence(
            turn=turn,
            checkpoint=str(old.checkpoint if old else known[-1][1].checkpoint if known else self.record.state.seq),
            recorded=recorded,
            replayed=replayed,
            summary=f"The record {f'has {_words(recorded)}' if old or new else 'goes on'}, and {today}",
        )


def _as_finished(entry: e.Entry, step: Step) -> dict[str, Any]:
    """A tool that used up its attempts gives its last error at once."""
    if isinstance(entry, e.Settled) and entry.cause == "exhausted" and not step.planned.guards:
        return {"value": entry.value.removeprefix("Error: "), "error": True}
    names = ("started_at", "value", "error", "goto", "question")
    return {name: getattr(entry, name) for name in names if hasattr(entry, name)}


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
