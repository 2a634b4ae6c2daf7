"""Every ask of a session, open or settled: who decided it, and what became of its call. The state forgets these."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from threadline.edges.store import Store
from threadline.errors import NotFound
from threadline.journal import entries as e, tags
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.ids import idempotency_key
from threadline.journal.records import AskDecision, OpenAsk
from threadline.journal.values import brief
from threadline.logic import waits
from threadline.logic.hosting import PAUSED
from threadline.web.places import Tone
from threadline.web.story import Story


@dataclass(frozen=True)
class Outcome:
    text: str
    tone: Tone = "plain"
    value: Any = None  # the result, or the error
    final: bool = True


_DUE = Outcome("It has not run yet.", final=False)
_RUNNING = Outcome("It is running.", final=False)
_UNKNOWN = "It was cut off, and may or may not have taken effect."


@dataclass(eq=False)
class AskRecord:
    ask: OpenAsk
    seq: int
    frame: str
    heard: int  # how many messages the session had received by then
    is_pause: bool = False  # a hosted framework's own, as opposed to an ask about a call
    is_hosted: bool = False  # it is about such a pause or a hosted call, which is given no idempotency key
    approvals: list[AskDecision] = field(default_factory=list)  # the one that settled it too
    decision: e.Decided | None = None
    decided_seq: int | None = None
    decided_at: datetime | None = None
    heard_by_decision: int | None = None
    changed: dict[str, Any] | None = None  # the arguments that counted, where they aren't the ask's
    outcome: Outcome | None = None
    began: bool = False  # an attempt has, since the decision
    late: list[e.Late] = field(default_factory=list)  # attempts that returned after they were given up for lost
    next: "AskRecord | None" = None  # the ask that followed it on the same step
    # For an unknown outcome:
    key: str | None = None
    attempt: e.Faulted | e.Called | None = None
    cut_off: tuple[datetime | None, datetime] | None = None  # when the call began, and when it was given up for lost
    approved_by: list[AskDecision] = field(default_factory=list)

    @property
    def agreed(self) -> bool:
        made = self.decision
        if made is None or made.verdict not in ("approve", "answer"):
            return False
        return made.value is not False or self.ask.kind == "unknown_outcome"  # there, false is what the call returned

    @property
    def cause(self) -> str | None:
        """Why its outcome is unknown."""
        if isinstance(self.attempt, e.Faulted):
            return self.attempt.fault.message
        return self.attempt.error if self.attempt else None

    @property
    def arguments(self) -> dict[str, Any] | None:
        return self.ask.arguments if self.changed is None else self.changed

    def outcome_once_dropped(self) -> Outcome | None:
        """A cancel or an abort drops a step with no entry of its own."""
        if self.outcome is None or self.outcome.final:
            return self.outcome
        if self.began:
            return Outcome("It was stopped after it had begun, and may or may not have taken effect.", "warn")
        return Outcome("It was stopped before it ran.")


class AskHistory:
    """It needs no state, so it can be given only the end of a journal."""

    def __init__(self, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self.seq, self.hash = 0, ""
        self.records: dict[str, AskRecord] = {}
        self.received: list[tuple[e.Received, datetime]] = []
        self._trace = ""
        self._by_step: dict[str, AskRecord] = {}  # the latest of each
        self._withdrawn: dict[tuple[str, str | None, str | None], AskRecord] = {}  # by frame, step's name and field
        self._approved: dict[str, list[AskDecision]] = {}  # the latest of this turn, by step or frame
        self._parents: dict[str, str] = {}  # of each step
        self._work: dict[str, str | None] = {}  # likewise
        self._hosted: dict[str, bool] = {}  # calls and pauses, each with whether it is a pause
        self._faults: dict[str, e.Faulted] = {}
        self._calls: dict[tuple[str, str], e.Called] = {}
        self.extend(checkpoints)

    def extend(self, checkpoints: Iterable[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            for entry in checkpoint.entries:
                self._take(entry, checkpoint)
            self.seq, self.hash = checkpoint.seq, checkpoint.hash

    def _take(self, entry: e.Entry, checkpoint: Checkpoint) -> None:
        match entry:
            case e.Opened() | e.Forked():  # asks and approvals lapse in a fork
                self._trace, self._approved = entry.trace_id, {}
                self.records = {id: record for id, record in self.records.items() if record.decision}
                for record in self._by_step.values():
                    if record.outcome and not record.outcome.final:
                        record.outcome = Outcome("Its outcome is in the session that this one was forked from.")
                self._by_step = {}
            case e.TurnStarted():
                self._approved = {}
            case e.Received():
                self.received.append((entry, entry.sent_at or checkpoint.at))
            case e.Planned():
                self._parents[entry.step] = entry.parent
                if entry.inline:
                    self._hosted[entry.step] = entry.traits.pauses
            case e.Asked() if entry.ask.for_people:
                self._asked(entry, checkpoint.seq)
            case e.Voted() if entry.ask in self.records:
                record = self.records[entry.ask]
                record.approvals.append(waits.decision(record.ask, entry, checkpoint.at))
            case e.Decided() if entry.ask in self.records:
                self._decided(self.records[entry.ask], entry, checkpoint)
            case e.Attempted(attempt=1):
                self._work[entry.step] = entry.work
            case e.Faulted():
                self._faults[entry.step] = entry
            case e.Called():
                self._calls[entry.step, entry.id] = entry
        if latest := self._by_step.get(getattr(entry, "step", None) or ""):
            _follow(latest, entry)

    def _asked(self, entry: e.Asked, seq: int) -> None:
        ask = entry.ask
        record = self.records[ask.id] = AskRecord(ask, seq, entry.frame, len(self.received))
        if not ask.step:
            if (gone := self._withdrawn.pop((entry.frame, ask.tool, ask.into), None)) and gone.decided_seq == seq:
                gone.next = record
            return
        record.is_hosted, record.is_pause = ask.step in self._hosted, self._hosted.get(ask.step, False)
        if before := self._by_step.get(ask.step):
            before.next = record
            if before.outcome and not before.outcome.final:
                unknown = ask.kind == "unknown_outcome"
                before.outcome = Outcome(_UNKNOWN if unknown else "It has not run, and is asked about again.", "warn")
        self._by_step[ask.step] = record
        if ask.kind == "unknown_outcome":
            record.key = idempotency_key(self._trace, ask.step, self._work.get(ask.step))
            record.attempt = self._calls.get((ask.step, ask.call or "")) or self._faults.get(ask.step)
            record.cut_off = record.attempt.started_at if record.attempt else None, ask.asked_at
            if before and before.ask.call and before.ask.call == ask.call and _was_answered(before):
                record.cut_off = before.cut_off  # the answer didn't fit, so the call has not been made since
            around = ask.step  # a graph's step is approved by an ask in its graph, or in one that holds that
            while around and around not in self._approved:
                around = self._parents.get(around, e.MAIN)
            record.approved_by = self._approved.get(around, [])

    def _decided(self, record: AskRecord, entry: e.Decided, checkpoint: Checkpoint) -> None:
        ask = record.ask
        record.decision, record.decided_seq, record.heard_by_decision = entry, checkpoint.seq, len(self.received)
        record.decided_at = entry.sent_at or checkpoint.at
        if entry.arguments is not None:
            record.changed = entry.arguments
        if entry.verdict == "withdraw" and not ask.step:
            self._withdrawn[record.frame, ask.tool, ask.into] = record
        if not record.agreed:
            return
        record.approvals.append(waits.decision(ask, entry, checkpoint.at))
        if ask.cause not in ("breakpoint", "limit") and (entry.verdict == "approve" or entry.value is True):
            self._approved[ask.step or record.frame] = record.approvals
        if ask.step and entry.verdict == "approve" and ask.cause != "step" and not record.is_pause:
            record.outcome = _DUE


def _was_answered(record: AskRecord) -> bool:
    return record.decision is not None and record.decision.verdict == "answer"


def _follow(record: AskRecord, entry: e.Entry) -> None:
    """Given an entry about an ask's step."""
    if isinstance(entry, e.Late) and entry.settles:  # so its arguments are what ran, whatever was approved since
        record.outcome = _result(entry, "It returned late")
        record.changed = None if record.ask.call or entry.arguments == record.ask.arguments else entry.arguments
    elif isinstance(entry, e.Late):
        record.late.append(entry)
    if record.outcome is None or record.outcome.final:
        return
    match entry:
        case e.Attempted() | e.ThreadOpened() | e.FrameOpened() | e.MapOpened():
            record.outcome, record.began = _RUNNING, True
        case e.Faulted() if entry.fault.type == PAUSED:
            record.outcome = Outcome("It has begun, and waits for a pause inside it.", final=False)
        case e.Faulted():
            record.outcome = Outcome(f"Attempt {entry.attempt} failed.", "bad", brief(entry.fault.message, 1000), False)
        case e.GaveUp():
            record.outcome = Outcome("It failed, and waits for Resume.", "bad", entry.error, False)
        case e.Called(outcome="returned") if entry.id == record.ask.call:
            record.outcome = Outcome("It ran.", "good", tags.untagged(entry.value))
        case e.Finished():
            record.outcome = _result(entry, "It ran")
        case e.Settled(cause="agent" | "graph" | "map" | "handoff"):
            record.outcome = Outcome("It ran.", "good", tags.untagged(entry.value))
        case e.Settled(cause="cancelled" | "aborted"):
            record.outcome = record.outcome_once_dropped()
        case e.Settled():
            record.outcome = Outcome("It failed.", "bad", entry.value)


def _result(entry: e.Finished | e.Late, ran: str) -> Outcome:
    if entry.error:
        return Outcome(f"{ran} and failed.", "bad", entry.value)
    if isinstance(entry, e.Finished) and entry.abort is not None:
        return Outcome(f"{ran} and aborted.", "bad", entry.abort)
    return Outcome(f"{ran}.", "good", tags.untagged(entry.value))


_histories: WeakKeyDictionary[Story, AskHistory] = WeakKeyDictionary()


def history_of(store: Store, story: Story) -> AskHistory:
    """It lasts as long as the story does. Call it while the story is held."""
    history, state = _histories.pop(story, None) or AskHistory(), story.state
    if history.seq < state.seq:
        history.extend(store.scan(state.session, history.seq, state.seq))
    if history.hash != state.hash:  # it was deleted just now
        raise NotFound(f'There is no session "{state.session}".')
    _histories[story] = history
    return history
