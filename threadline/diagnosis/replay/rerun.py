"""The engine, driven by a recording, up to the first difference."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Any, Literal

from threadline.diagnosis.compare import Item, item
from threadline.diagnosis.replay import messages
from threadline.diagnosis.replay.agenda import Agenda, HeldWaits
from threadline.diagnosis.replay.judge import Judge
from threadline.diagnosis.replay.recording import INTERRUPT, RETRY, SKIP, URGE, Answer, Input, Pasts, Recording
from threadline.diagnosis.transcript import Line, Transcript
from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Fault, OpenAsk, Record, Usage
from threadline.journal.values import brief, fingerprint
from threadline.logic.engine import cancel, limits, migration, steps
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.draft import Code, Draft, Stop
from threadline.logic.engine.facts import Fact, Outcome, Signal
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.program import Program
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.waits import Wait

_RUN = "replay"
_FAILED = "It had failed in the record."

Judged = list[tuple[str, Line]]


class Divergence(Record):
    """The first place where a replay did something other than its record."""

    turn: int
    """The turn that it is in."""
    checkpoint: str
    """The record's checkpoint."""
    recorded: Item | None
    """What the session did, if anything."""
    replayed: Item | None
    """What the replay did instead, if anything."""
    summary: str
    """The difference, in a sentence."""
    place: str = ""
    """The subgraph or item, as in "pay_all[17]/kyc"."""


class Replay(Record):
    """How one session's replay went."""

    session: str
    """The session's id."""
    program: str | None = None
    """Its program's name."""
    outcome: Literal["same", "diverged", "error"]
    """It is "error" if it couldn't be judged."""
    divergence: Divergence | None = None
    """Where it first differed."""
    error: str | None = None
    """Why it couldn't be judged."""
    turns: int = 0
    """How many turns matched."""
    model_calls: int = 0
    """How many model calls the replay made."""
    answered: int = 0
    """How many tool calls, graph steps, items and undos were answered from the record."""
    usage: Usage = Usage()
    """What the replay's model calls used."""


class Rerun:
    """Call `next_call`, run that model call or check, give its end to `take`, and so on until there is none."""

    def __init__(
        self, checkpoints: Sequence[Checkpoint], program: Program, strict: bool, ignore: Collection[str]
    ) -> None:
        self._waits = HeldWaits()
        self.program, self.state, self.now = program, State(waits=self._waits), checkpoints[0].at
        self._long_ago = self.now - timedelta(seconds=1)  # a message that was sent then answers no question
        self._judge = Judge(program, strict, ignore)
        self.record = Recording(checkpoints, self._judge)
        self._transcript = Transcript()
        self._pasts = Pasts(self._judge, self.record.past)
        self._agenda = Agenda(self.state, self._pasts)
        self._matched = self._model_calls = self._answered = self._signals = 0
        self._divergence: Divergence | None = None
        self._refusal: str | None = None
        self._stopped_by: str | None = None
        self._error: str | None = None  # of a model call or a check that gave up
        self._place = ""  # of what the replay last dealt with

    def next_call(self) -> Step | None:
        """One that isn't running waits for a retry."""
        state = self.state
        while not (self._error or self._refusal or self._check(state.turns - state.active)):
            order, target = self._agenda.first()
            if state.halted and not self._failed_as_recorded():
                break
            if self._is_input_due(math.inf if state.halted else order):
                self._send(self.record.inputs.popleft())
            elif target is None or state.halted:
                break
            elif isinstance(target, Wait):
                self._give_decision(target)
            elif order == math.inf and self._past_the_record(target):
                self._agenda.skip()
            elif target.retry_at and target.retry_at > self.now:
                return target
            elif not self._begin(target):
                continue
            elif target.traits.calls_model or (target.traits.checks and not self._has_verdict(target)):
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
        if step.traits.calls_model or step.traits.checks:
            self._error = step.gave_up

    def result(self) -> Replay:
        state, error = self.state, self._error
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

    def _decide(self, *facts: Fact) -> None:
        self._decide_once(facts)
        while self._agenda.take_ready():
            self._decide_once(())

    def _decide_once(self, facts: Sequence[Fact]) -> None:
        """The engine begins no attempt and no item. The agenda says when one does."""
        session, expires = self.record.state.session, self._waits.expiring is not None
        moment = Moment(session, self.program.name, _RUN, self.now, hold=True, drained=expires, plans_items=False)
        decision = decide(self.state, self.program, facts, moment)
        self._stopped_by, self._waits.expiring = decision.stopped_by or self._stopped_by, None
        for fact in facts:
            # An abort, or rejecting a question, cancels the turn by itself.
            if isinstance(fact, Signal) and fact.name != "cancel":
                self._refusal = decision.refusals.get(fact.id)
        if decision.checkpoint:
            self.state.close(decision.checkpoint, "")
        self._follow(decision.checkpoint.entries if decision.checkpoint else [])

    def _follow(self, entries: list[e.Entry]) -> None:
        for entry in entries:
            self._pasts.follow(entry)
        state, entries = self.state, [self._with_recorded_default(entry) for entry in entries]
        self._transcript.add(Checkpoint(seq=state.seq, run=_RUN, at=self.now, status=state.status, entries=entries))
        self._agenda.follow(entries)

    def _with_recorded_default(self, entry: e.Entry) -> e.Entry:
        """A default that a function makes for an inner graph, such as an id or the time, would never be the same."""
        if not (isinstance(entry, e.Changed) and entry.writer == "input" and entry.frame in self.state.frames):
            return entry
        frame, recorded = self.state.frames[entry.frame], self._pasts.of(entry.frame).input
        make = Code(self.state, self.program).inside(frame).graph.shape.model.model_fields[entry.field].default_factory
        if (
            make is None
            or isinstance(make, type)
            or entry.field not in recorded
            or frame.graph_steps > len(frame.round)
        ):
            return entry
        frame.values[entry.field] = recorded[entry.field]
        return entry.model_copy(update={"value": recorded[entry.field]})

    def _begin(self, step: Step) -> bool:
        """Start a step's attempt, or plan a map's next item. Returns whether an attempt is under way."""
        draft, self._place = Draft(self.state, self.program, self.now, _RUN), step.place
        try:
            if not step.traits.opens_map:
                steps.launch(draft, step)
            elif limits.allow(draft, 0, {}, step.id):
                index = self.state.maps[step.id].planned
                draft.around(step).plan(draft.step_of(step).item_kind, step.name, map=step.id, index=index)
        except Stop as stop:
            self._refusal = str(stop)
        self._follow(draft.entries)
        if step.traits.opens_map:
            self._decide()
        return step.running is not None

    def _signal(self, name: str, payload: dict[str, Any], at: datetime, kept: str = "") -> None:
        self._signals += 1
        replies = [step for step in self.state.children(e.MAIN) if step.traits.replies] if kept else []
        streamed = {step.id: kept for step in replies if self._begin(step)}  # which the signal ends, so none is made
        self._decide(Signal(f"{_RUN}-{self._signals}", name, payload | {"receipt": True}, at, streamed=streamed))

    def _is_input_due(self, next_answer: float) -> bool:
        if not self.record.inputs:
            return False
        state, input = self.state, self.record.inputs[0]
        return not state.active or (input.turn is not None and input.turn <= state.turns and input.order < next_answer)

    def _send(self, input: Input) -> None:
        payload, self._place = input.payload, ""
        if input.name == RETRY and not (self.state.error or self.state.given_up):
            return
        if not self.state.active:  # otherwise a read could expire between an approval and its step
            self.now = max(self.now, input.at)
        if input.name in ("message", "cancel", URGE, INTERRUPT):
            self._converse(input)
            return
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
            if input.name in ("edit", SKIP):
                self._as_it_stood(input)
            self._signal("resume" if input.name in (RETRY, SKIP) else input.name, payload, self.now)
        if input.name in ("edit", RETRY, SKIP):
            self._agenda.release()
            self._decide()

    def _converse(self, input: Input) -> None:
        state, draft = self.state, Draft(self.state, self.program, self.now, _RUN)
        queued = messages.queued(state, input.payload["number"]) if "number" in input.payload else None
        if input.name in (URGE, INTERRUPT) and not (queued and state.active):
            return
        for step in list(state.unfinished.values()) if input.worked or input.failed else ():
            step.began |= self._pasts.of(step.id) in input.worked
            if self._pasts.of(step.id) in input.failed:
                draft.emit(e.GaveUp(step=step.id, error=_FAILED))
        if queued:
            asks = (ask.id for ask in state.asks.values() if ask.step and self._pasts.of(ask.step) is input.answers)
            messages.urge(state, queued, input.payload["if_busy"], next(asks, None))
        if input.name == INTERRUPT:
            for step in state.unfinished.values():  # a fork forgets that those which it waited for had begun
                step.began = self._pasts.of(step.id).began
            cancel.end_turn(draft, e.Cancelled(interrupted=True))
        self._follow(draft.entries)
        if queued:
            self._decide()
        else:
            self._signal(input.name, input.payload, self._long_ago if input.name == "message" else self.now, input.kept)

    def _has_verdict(self, check: Step) -> bool:
        """One that other functions gave says nothing of today's."""
        past = self._pasts.of(check.id)
        return past.result is not None and past.checks == messages.checks_of(self.state, check)

    def _as_it_stood(self, input: Input) -> None:
        """No failed attempt or breakpoint is replayed, so steps may have failed later than in the record, or sooner."""
        state, draft = self.state, Draft(self.state, self.program, self.now, _RUN)
        for step in list(state.unfinished.values()):
            past = self._pasts.of(step.id)
            step.worked = past in input.worked
            if past in input.failed:
                draft.emit(e.GaveUp(step=step.id, error=_FAILED))
            elif step.gave_up and step.items:
                step.gave_up = None
                state.sort(step)
        if input.name == SKIP:
            draft.emit(e.Failed(error=_FAILED, partial=True))
        self._follow(draft.entries)

    def _give_decision(self, wait: Wait) -> None:
        ask, answer = wait.ask, self._pasts.decisions(wait).popleft()
        self.now, entry = max(self.now, answer.at), answer.entry
        assert ask and isinstance(entry, e.Decided)
        self._place, value = ask.place or "", {"value": tags.untagged(entry.value), "exact": entry.value}
        if entry.expired and ask.deadline:
            self.now, self._waits.expiring = max(self.now, ask.deadline), ask.id
            self._decide()
        elif ask.event:
            self._waits.put_first(ask)
            self._signal("notify", {"event": ask.event, **value}, ask.asked_at)
        else:
            extra = {"approve": {"arguments": entry.arguments, "exact": entry.exact}, "answer": value}
            who = {
                "ask": ask.id,
                "by": entry.by,
                "roles": entry.roles,
                "reason": entry.reason,
                "verified": entry.verified,
            }
            self._signal(entry.verdict, who | extra.get(entry.verdict, {}), _sent_at(ask, answer))

    def _give_result(self, step: Step) -> None:
        if step.traits.background:
            self.take(step)
        elif answer := self._pasts.of(step.id).result:
            self.now, self._answered = max(self.now, answer.at), self._answered + 1
            self.take(step, **_as_ended(answer.entry, step))
            if step.ask in self.state.asks and self.state.asks[step.ask].kind == "unknown_outcome":
                self._signal("reject", {"ask": step.ask}, self.now)  # which is how such a step came to fail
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

    def _failed_as_recorded(self) -> bool:
        return any(error.startswith(self._stopped_by or "") for error in self.record.failures)

    def _past_the_record(self, step: Step) -> bool:
        """Whether its agent has come as far as it had when the record broke off."""
        if not self._unfinished(self.state.turns):
            return False
        thread = step.planned.parent
        known = self._pasts.of(thread).step if thread else e.MAIN
        recorded = [] if known is None else self.record.transcript.under(known)
        return len(self._judge.turn(self._transcript.under(thread))) >= len(self._judge.turn(recorded))

    def _sides(self, turn: int) -> tuple[Judged, Judged]:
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
            # A breakpoint can keep an item or a subgraph from beginning until a cancel comes.
            begun = {"", *(line.place for _, line in recorded if line.kind != "item")}
            replayed = [(key, line) for key, line in replayed if line.kind == "item" or line.place in begun]
            if self._unfinished(turn):
                replayed = _as_far_as(recorded, replayed)
            if self._refusal and (left := _left_to_do(recorded, replayed)):  # in other items too, which is no news
                self._divergence = self._diverge(turn, min(left, key=lambda line: line.place != self._place), None)
                break
            for old, new in zip_longest(recorded, replayed):
                if old is None or new is None or not _is_same(old, new):
                    self._divergence = self._diverge(turn, old and old[1], new and new[1])
                    break
            else:
                self._matched = turn
        return self._divergence is not None

    def _diverge(self, turn: int, old: Line | None, new: Line | None) -> Divergence:
        recorded, replayed = (item(line) if line else None for line in (old, new))
        place, cause = self._stop(old)
        stops = cause and (not new or (old and old.place == place != new.place))
        today = f"today it stops: {cause}" if stops else f"the replay has {_words(replayed)}."
        known = self._sides(turn)[0]
        return Divergence(
            turn=turn,
            checkpoint=str(old.checkpoint if old else known[-1][1].checkpoint if known else self.record.state.seq),
            recorded=recorded,
            replayed=None if stops else replayed,
            summary=f"The record {f'has {_words(recorded)}' if old or new else 'goes on'}, and {today}",
            place=max((line.place for line in (old, new) if line), key=len, default=place),
        )

    def _stop(self, old: Line | None) -> tuple[str, str | None]:
        """Where and why today's code went no further."""
        for step in self.state.given_up.values():
            if old and old.place == step.place:
                return step.place, step.gave_up
        return self._place, self._refusal or (self._stopped_by if self.state.error else None)


def _is_same(old: tuple[str, Line], new: tuple[str, Line]) -> bool:
    """A map has no count in the record if it was stopped before it read its list."""
    is_unread = old[1].kind == "step" and old[1].note == "map" and not old[1].value
    return new[0].startswith(old[0]) if is_unread else old[0] == new[0]


def _as_far_as(recorded: Judged, replayed: Judged) -> Judged:
    """The record may break off in any number of items at once."""
    room, kept = Counter(line.place for _, line in recorded), []
    for key, line in replayed:
        room[line.place] -= 1
        if room[line.place] >= 0:
            kept.append((key, line))
    return kept


def _left_to_do(recorded: Judged, replayed: Judged) -> list[Line]:
    """The lines that only the record has. Empty if the replay has one of its own."""
    left, matched = [], 0
    for key, line in recorded:
        if matched < len(replayed) and replayed[matched][0] == key:
            matched += 1
        else:
            left.append(line)
    return left if matched == len(replayed) else []


def _sent_at(ask: OpenAsk, answer: Answer) -> datetime:
    """As long after the ask as it was then, which decides whether the ask has been escalated."""
    return min(filter(None, (ask.asked_at + answer.delay, ask.deadline)))


def _as_ended(entry: e.Entry, step: Step) -> dict[str, Any]:
    """A step that used up its attempts gives its last error at once."""
    if isinstance(entry, e.Settled) and entry.cause == "failed":
        message = entry.value.removeprefix(f'Step "{step.name}" failed: ')
        return {"fault": Fault(type="recorded", message=message, remedy="none")}
    if isinstance(entry, e.Settled) and entry.cause == "exhausted" and not step.planned.guards:
        if not entry.value.startswith("Error: "):  # `on_tool_error` worded it
            return {"fault": Fault(type="recorded", message=entry.value, remedy="none", told=entry.value)}
        return {"value": entry.value.removeprefix("Error: "), "error": True}
    names = ("started_at", "value", "error", "goto", "question", "abort", "blocked", "files")
    return {name: getattr(entry, name) for name in names if hasattr(entry, name)}


_NOUNS = {
    "assistant": "a reply by",
    "call": "a call of",
    "step": "the step",
    "item": "an item of",
    "undo": "the undo of",
    "abort": "an abort of",
    "wait": "a wait by",
    "result": "a result of",
    "ask": "an ask about",
    "change": "a change to",
    "handoff": "a handoff to",
    "verdict": "a verdict of",
}


def _words(shown: Item | None) -> str:
    if shown is None:
        return "nothing more"
    text, place = shown.text and f" ({brief(shown.text, 120)})", shown.place and f" in {shown.place}"
    return f"{_NOUNS[shown.kind]} {brief(shown.name)}{text}{place}"
