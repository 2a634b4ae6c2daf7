"""The part of the fold that is about a session's frames and its waits. `State` adds its turns and its steps."""

from dataclasses import dataclass, field
from datetime import datetime

from threadline.journal import entries as e
from threadline.journal.records import Approvers, AskDecision, OpenAsk
from threadline.logic.frames import FanOut, Frame, Undo
from threadline.logic.programs import spelling
from threadline.logic.step import Step
from threadline.logic.step_tree import StepTree
from threadline.logic.waits import Mailbox, Wait, Waits, decision


@dataclass(kw_only=True)
class Process(Frame, StepTree):
    """A session is its own outermost frame."""

    undos: dict[str, Undo] = field(default_factory=dict)  # by step, oldest first
    waits: Waits = field(default_factory=Waits)
    ask_count: int = 0
    wait_count: int = 0  # of those for events and time
    mailbox: Mailbox = field(default_factory=Mailbox)
    pause_after: list[str] = field(default_factory=list)  # finished steps whose breakpoint is still to open
    signals: dict[str, str | None] = field(default_factory=dict)  # each id, with why it was ignored

    @property
    def asks(self) -> dict[str, OpenAsk]:
        """The open waits that are for people."""
        return self.waits.asks

    def frame(self, owner: str) -> Frame:
        return self.frames[owner] if owner else self

    def frame_of(self, entry: e.Changed | e.Finished) -> Frame:
        return self.frame(entry.frame if isinstance(entry, e.Changed) else self.steps[entry.step].frame)

    def frames_around(self, owner: str) -> list[Frame]:
        """That frame and those that it is inside, outermost first."""
        return [*self.frames_around(self.steps[owner].frame), self.frames[owner]] if owner else [self]

    def decisions_for(self, step: Step) -> list[AskDecision]:
        frames = self.frames_around(step.frame)
        if undo := self.undos.get(step.planned.undoes or ""):
            frames = [*(frame for frame in frames if frame.owner != undo.frame.owner), undo.frame]
        return [made for frame in frames for made in frame.decisions] + step.decisions

    def approvers_for(self, step: Step) -> Approvers | None:
        """Those of the latest `Approval` that its graph, or one around it, has passed."""
        return next(filter(None, (frame.approvers for frame in reversed(self.frames_around(step.frame)))), None)

    def answer_type(self, ask: OpenAsk) -> str | None:
        """The type of the field that an ask's answer goes in, as the code that asked has it."""
        wait = self.waits.open.get(ask.id) or Wait()
        spelled = (self.frame(wait.frame).field_types | wait.fields).get(ask.into or "")
        return spelled and spelling.type_of(spelled)

    # Frames

    def _frame_opened(self, entry: e.FrameOpened, at: datetime, run: str) -> None:
        self.frames[entry.step] = Frame(owner=entry.step, graph=entry.graph)
        self.steps[entry.step].opened = True

    def _map_opened(self, entry: e.MapOpened, at: datetime, run: str) -> None:
        fan = self.maps.setdefault(entry.step, FanOut(entry.count, [], entry.into))
        fan.count, fan.items = entry.count, fan.items if entry.items is None else entry.items
        fan.stale = fan.converted = False
        self.steps[entry.step].opened = True

    def _reset(self, entry: e.Reset, at: datetime, run: str) -> None:
        self.empty(self.steps[entry.step])
        self.steps[entry.step].opened = False

    def _migrated(self, entry: e.Migrated, at: datetime, run: str) -> None:
        for fan in self._open_maps(frame := self.frame(entry.frame)):
            fan.stale = True
        frame.migrate(entry)

    def _open_maps(self, frame: Frame) -> list[FanOut]:
        return [self.maps[id] for id in frame.round if id in self.maps]

    def _answer_written(self, entry: e.AnswerWritten, at: datetime, run: str) -> None:
        self.frame(entry.frame).write_answer(entry.ask)

    def _write_kept(self, entry: e.WriteKept, at: datetime, run: str) -> None:
        self.frame(entry.frame).kept_writes.append(entry)

    def _kept_writes_merged(self, entry: e.KeptWritesMerged, at: datetime, run: str) -> None:
        frame = self.frame(entry.frame)
        frame.kept_writes = [write for write in frame.kept_writes if write.field not in entry.fields]

    def end_round(self, frame: Frame, entry: e.Routed) -> None:
        for step in [self.steps[id] for id in frame.round]:
            for write in step.writes() if frame.snapshots else ():
                frame.note_merged(write)
            if isinstance(step.result, e.Finished) and step.result.question and not frame.aborted:
                frame.pauses.append(Wait(frame.owner, step.result.question, step.name, step.fields or {}))
            if undo := self.undos.get(step.id):
                undo.frame, undo.writes, frame.undoable[step.name] = frame.copy(), [], step.id
            self.drop([step])
        frame.pauses += [old for old in frame.doubted if not any(_replaces(new, old) for new in frame.pauses)]
        frame.doubted = []
        frame.routed, frame.round, frame.next, frame.joins = True, [], list(entry.next), entry.joins

    def _undone(self, entry: e.Undone, at: datetime, run: str) -> None:
        step = self.steps[entry.step]
        del self.undos[step.planned.undoes or ""]
        self.drop([step])

    # Waits

    def _asked(self, entry: e.Asked, at: datetime, run: str) -> None:
        ask, wait = entry.ask, Wait(entry.frame)
        self.ask_count += ask.for_people
        self.wait_count += not ask.for_people
        if ask.step:
            step = self.steps[ask.step]
            step.ask, step.fault, step.asked_with = ask.id, None, (*step.asked_with, step.arguments)
            self.sort(step)
            if ask.kind == "approval" or ask.cause == "amended":
                step.approved, step.arguments, step.differences = False, ask.arguments, ask.differences
                step.exact = entry.exact if ask.cause in ("rule", "amended") else step.exact
                step.amended, step.decisions = step.amended or ask.cause == "amended", []
        elif ask.cause in ("step", "changed"):
            wait = next(due for due in self.frame(entry.frame).pauses if not due.ask and due.asker == ask.tool)
            wait.first_shown = wait.first_shown or ask.arguments
        elif ask.cause == "breakpoint":
            self.pause_after.pop(0)
        self.waits.add(wait, ask)

    def _decided(self, entry: e.Decided, at: datetime, run: str) -> None:
        ask = self.waits.ask(entry.ask)
        wait, step = self.waits.close(ask.id), self.steps.get(ask.step or "")
        if entry.event is not None:
            self.mailbox.take(entry.event)
        frame = self.frame(wait.frame)
        if ask.for_people and ask.cause not in ("limit", "breakpoint") and entry.verdict != "withdraw":
            (step or frame).decisions += [*ask.approvals, decision(ask, entry, at)]
        if wait.question:
            self._answer(frame, wait, entry)
        if step is None:
            return
        step.ask = None
        self.sort(step)
        if ask.cause == "breakpoint":
            step.released = True
        elif ask.call and entry.verdict in ("approve", "answer"):
            settled = {"outcome": "refused" if entry.verdict == "approve" else "answered", "value": entry.value}
            step.calls[ask.call] = step.calls[ask.call].model_copy(update=settled)
        elif entry.verdict == "approve" and not step.question:
            step.approved, step.rechecked = True, False
            if entry.arguments is not None:
                step.arguments, step.exact, step.amended = entry.arguments, entry.exact, True

    def _answer(self, frame: Frame, wait: Wait, entry: e.Decided) -> None:
        """Of a graph step's question. One that is withdrawn is due again, unless its graph stops."""
        assert wait.ask
        if entry.verdict == "withdraw":
            wait.ask = None
            return
        if entry.verdict != "reject" and entry.value is not False:
            frame.approvers = (wait.question and wait.question.approvers) or frame.approvers
            frame.approved = [other for other in frame.approved if not _replaces(wait, other)]
            frame.approved += [wait] if wait.ask.covers else []
        if wait.ask.into and entry.verdict == "answer":
            wait.answer = entry
        else:
            frame.pauses.remove(wait)

    def _voted(self, entry: e.Voted, at: datetime, run: str) -> None:
        self.waits.vote(entry, at)

    def _escalated(self, entry: e.Escalated, at: datetime, run: str) -> None:
        self.waits.escalate(entry.ask)

    def _notified(self, entry: e.Notified, at: datetime, run: str) -> None:
        self.mailbox.add(entry)

    def _event_refused(self, entry: e.EventRefused, at: datetime, run: str) -> None:
        """Its message id is free for an event that fits."""
        event = self.mailbox.refuse(entry.number, entry.reason)
        if event.signal in self.signals:
            del self.signals[event.signal]
            self.signals |= {event.receipt: entry.reason} if event.receipt else {}


def _replaces(new: Wait, old: Wait) -> bool:
    """Whether a step has come round again, and asks about all that it did before."""
    covers = [set(wait.question.covers) if wait.question else set() for wait in (old, new)]
    return new.asker == old.asker and covers[0] <= covers[1]
