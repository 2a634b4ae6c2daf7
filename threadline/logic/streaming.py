"""A journal as the events of a stream."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.kinds import StepKind
from threadline.journal.records import OpenAsk, Record, Status
from threadline.logic.conversation import Queued
from threadline.logic.engine.closing import cancelled_call
from threadline.logic.hosting import PAUSED
from threadline.logic.narrate import caller_of, hands_off
from threadline.logic.progress import OpenWait, as_wait
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.thread import Held
from threadline.logic.views import senders_status


class StreamEvent(Record):
    """One event of `Session.stream`."""

    type: Literal["text", "reset", "step", "ask", "wait", "handoff", "rest"]
    """What has happened.

    "text" is more of the reply. "reset" says to drop this step's text, which failed or goes back for repair.
    With "step", one started, finished or failed. With "ask" or "wait", one opened. After "handoff", `agent` has the
    conversation. At "rest", the session has nothing more to do.
    """
    cursor: str
    """Give it to `stream` to go on after this event."""
    text: str = ""
    """More of the reply. For a failed step, why."""
    step: str | None = None
    """The step's id."""
    name: str | None = None
    """The step's name."""
    kind: StepKind | None = None
    """What sort of step it is."""
    phase: Literal["started", "finished", "failed"] | None = None
    """What has happened to the step."""
    place: str | None = None
    """The subgraph or item of a step, an ask or a wait."""
    agent: str | None = None
    """Whose text, step or ask it is."""
    parent: str | None = None
    """For the work of an agent that is another's tool, that call's step."""
    call_id: str | None = None
    """The model's id for a tool call, on its steps and asks."""
    arguments: dict[str, Any] | None = None
    """The arguments that the call runs on."""
    result: Any = None
    """The result of a call that has finished."""
    content: str | None = None
    """That result, as the model reads it."""
    error: bool = False
    """That result says why the call failed, or didn't run."""
    ask: OpenAsk | None = None
    """The ask that opened."""
    wait: OpenWait | None = None
    """The wait that opened."""
    status: Status | None = None
    """The status that the session rests in."""


class StreamReader:
    """A cursor is `checkpoint.entry.characters.crc`: the next entry, and what was given of a reply."""

    def __init__(self, cursor: str | None, own: str | None) -> None:
        self.state = State()
        self.own = own  # the signal whose turn alone is shown
        self.begin: tuple[int, int] | None = None
        self.given = self.crc = 0
        self.replied: str | None = None  # the step of the latest reply
        self._spoken: set[str] = set()  # the texts that a hosted turn has given
        if cursor is not None:
            if not (parts := re.fullmatch(r"(\d{1,12})\.(\d{1,9})\.(\d{1,12})\.(\d{1,10})", str(cursor))):
                raise Refused(f"{str(cursor)[:40]!r} is not a cursor from this stream.")
            self.begin, self.given, self.crc = (int(parts[1]), int(parts[2])), int(parts[3]), int(parts[4])
        self._cursor_seq = self.begin[0] if self.begin else 0

    def start_again(self) -> None:
        """The store went back, and the session took another way. Give it the whole journal next."""
        self.begin, self.state = max(self.begin or (0, 0), (self.state.seq + 1, 0)), State()

    def take(self, session: str, news: list[Checkpoint], signal: str | None) -> list[StreamEvent]:
        """The events of the next checkpoints. With no cursor, they begin where `signal` came in."""
        if self.begin is None and news:
            self.begin = _beginning(news, signal)
        events = [event for checkpoint in news for event in self._events(checkpoint)]
        if self.begin and self.begin[0] > self.state.seq + 1:
            raise Refused(f'That is not a cursor from the stream of session "{session}": it is past the end.')
        return events

    @property
    def replying(self) -> Step | None:
        """The step whose text, from `given` on, this reader should be told as it is written."""
        steps = (step for step in self.state.under_way.values() if step.replies_to_user)
        return next(steps, None) if self._shows("text") else None

    def more(self, step: Step, text: str) -> StreamEvent:
        return self._text(text, self.state.seq + 1, 0, step.id, step.planned.agent)

    def rest(self) -> StreamEvent:
        status = senders_status(self.state, self.own)
        return StreamEvent(type="rest", cursor=f"{self.state.seq + 1}.0.0.0", status=status)

    def _shows(self, type: str) -> bool:
        """Of other turns, only an ask or a wait that holds this reader's own message up."""
        senders = self.state.senders
        if self.own is None:
            return True
        if (turn := senders.by_signal.get(self.own)) is None:  # it is still on its way
            return False
        check = self.state.check_step(e.MAIN) if type == "text" and self.state.urgent else None
        if check and isinstance(held := self.state.judged_by(check), Queued):  # the text can only be its refusal
            return turn is held.turn
        return turn is senders.latest or (type in ("ask", "wait") and not turn.ended)

    def _event(self, type: Any, seq: int, index: int, **fields: Any) -> StreamEvent:
        return StreamEvent(type=type, cursor=f"{seq}.{index}.{self.given}.{self.crc}", **fields)

    def _text(self, text: str, seq: int, index: int, step: str, agent: str | None) -> StreamEvent:
        self.given, self.crc = self.given + len(text), zlib.crc32(text.encode(), self.crc)
        return self._event("text", seq, index, text=text, step=step, agent=agent)

    def _events(self, checkpoint: Checkpoint) -> Iterator[StreamEvent]:
        for index, entry in enumerate(checkpoint.entries):
            if (checkpoint.seq, index) >= (self.begin or (0, 0)):
                yield from (event for event in self._of(entry, checkpoint.seq, index) if self._shows(event.type))
            self._note_spoken(entry)
            self.state.apply(entry, checkpoint.at, checkpoint.run)
            turn = self.state.senders.by_signal.get(self.own or "")
            if turn and turn.ended and checkpoint.seq < self._cursor_seq:
                self.own = None  # the cursor is from after that turn, so the reader wants what came next
        self.state.close(checkpoint, checkpoint.hash)

    def _note_spoken(self, entry: e.Entry) -> None:
        match entry:
            case e.TurnStarted():
                self._spoken = set()
            case e.Finished() if (step := self.state.steps[entry.step]).replies_to_user:
                self.replied = entry.step
                if step.traits.prompts and entry.reply:
                    self._spoken.add(entry.reply.message.content.strip())
            case e.Saved() if self.state.hosting.imported:  # those were said before the session began
                self._spoken.update(message.content.strip() for message in entry.messages[-1:])

    def _of(self, entry: e.Entry, seq: int, index: int) -> Iterator[StreamEvent]:
        state = self.state
        match entry:
            case e.Asked(ask=ask):
                about = _about(state.steps[ask.step]) if ask.step else {}
                own = {"ask": ask} if ask.for_people else {"wait": as_wait(ask)}
                shown = {"place": ask.place} | (
                    {"arguments": ask.arguments} if ask.kind == "approval" and about else {}
                )
                yield self._event("ask" if ask.for_people else "wait", seq, index + 1, **about | own | shown)
            case e.Corrected(thread=e.MAIN):
                yield self._event("reset", seq, index + 1, step=self.replied, agent=state.agent)
            case e.HandedOff(thread=e.MAIN):
                yield self._event("handoff", seq, index + 1, agent=entry.agent, step=entry.step)
            case e.Saved() if hands_off(state, entry):
                yield self._event("handoff", seq, index + 1, agent=entry.agent, step=entry.step)
            case e.TurnEnded() if state.kind == "agent" and state.hosting.stopped:
                yield from self._answered(state.hosting.stopped, seq, index)
            case e.Cancelled():
                yield from self._dropped(seq, index)
            case e.Faulted() if entry.fault.type == PAUSED:  # it starts again once the pause is over
                pass
            case e.Attempted() if not (step := state.steps[entry.step]).traits.background:
                yield self._event("step", seq, index + 1, phase="started", **_about(step))
            case e.Finished() | e.Faulted() if not (step := state.steps[entry.step]).traits.background:
                yield from self._said(step, entry, seq, index)
                if isinstance(entry, e.Faulted):
                    # A check's error may quote the text that it holds back.
                    why = "The check failed." if step.traits.checks else entry.fault.told or entry.fault.message
                    yield self._event("step", seq, index + 1, phase="failed", text=why, **_about(step))
                elif not (entry.question and step.planned.call_id is not None):  # which the answer will finish
                    yield self._finished(step, entry, seq, index + 1)
            case e.Settled() if (step := state.steps[entry.step]).planned.call_id is not None:
                yield self._finished(step, entry, seq, index + 1)

    def _finished(self, step: Step, entry: e.Finished | e.Settled, seq: int, index: int) -> StreamEvent:
        return self._event("step", seq, index, phase="finished", **_about(step), **_result(step, entry))

    def _dropped(self, seq: int, index: int) -> Iterator[StreamEvent]:
        """A cancel drops a hosted turn's open calls with no entry of their own."""
        calls = [step for step in self.state.outer.values() if step.traits.inline and step.planned.call_id is not None]
        for step in calls:
            end = e.Settled(step=step.id, cause="cancelled", value=cancelled_call(step))
            yield self._finished(step, end, seq, index + (step is calls[-1]))

    def _answered(self, stopped: e.Stopped, seq: int, index: int) -> Iterator[StreamEvent]:
        """A hosted turn's reply may come from its own code, a tool or a guardrail, and not from a model."""
        last = [message.content for message in self.state.threads[e.MAIN].messages[-1:] if message.role != "user"]
        reply = "".join(last) if stopped.reply is None else stopped.reply
        if reply.strip() in self._spoken:
            return
        if stopped.blocked and self._spoken and not self.given:
            yield self._event("reset", seq, index, step=self.replied, agent=self.state.agent)
        yield from self._rest_of(reply, seq, index, stopped.step, self.state.agent)

    def _said(self, step: Step, entry: e.Finished | e.Faulted, seq: int, index: int) -> Iterator[StreamEvent]:
        """What is left to tell of the text that an attempt's end gives the customer."""
        id = step.id
        if step.replies_to_user:
            reply = entry.reply.message if isinstance(entry, e.Finished) and entry.reply else None
            is_held = reply and step.traits.replies and self.state.needs_check(self.state.threads[e.MAIN], Held(reply))
            whole = entry.kept or "" if isinstance(entry, e.Faulted) else reply.content if reply and not is_held else ""
        elif step.traits.checks and step.planned.thread == e.MAIN and isinstance(entry, e.Finished):
            held = self.state.judged_by(step)
            if held.message.role == "assistant":
                id, whole = self.replied or id, held.message.content if entry.value is None else entry.value
            else:
                is_told = entry.blocked and (isinstance(held, Queued) or self.state.refuses_turn(step))
                whole = entry.value if is_told else ""
        else:
            return
        yield from self._rest_of(whole, seq, index, id, step.planned.agent)

    def _rest_of(self, whole: str, seq: int, index: int, step: str, agent: str | None) -> Iterator[StreamEvent]:
        if self.given > len(whole) or self.crc != zlib.crc32(whole[: self.given].encode()):
            self.given = self.crc = 0
            yield self._event("reset", seq, index, step=step, agent=agent)
        if rest := whole[self.given :]:
            yield self._text(rest, seq, index, step, agent)
        self.given = self.crc = 0


def _about(step: Step) -> dict[str, Any]:
    planned = step.planned
    about = {"step": step.id, "name": step.name, "kind": step.kind, "place": step.place or None}
    about |= {"agent": planned.agent, "parent": caller_of(planned)}
    return about | ({} if planned.call_id is None else {"call_id": planned.call_id, "arguments": step.arguments})


def _result(step: Step, entry: e.Finished | e.Settled) -> dict[str, Any]:
    if step.planned.call_id is None:
        return {}
    failed = entry.error if isinstance(entry, e.Finished) else entry.cause not in ("answered", "agent", "handoff")
    return {"result": entry.value, "error": failed, "content": replace(step, result=entry).content()}


def _beginning(checkpoints: list[Checkpoint], signal: str | None) -> tuple[int, int]:
    """Where this reader's own signal came in, or else where the latest turn began."""
    for checkpoint in reversed(checkpoints):
        for index, entry in reversed(list(enumerate(checkpoint.entries))):
            if getattr(entry, "signal", None) == signal if signal else isinstance(entry, e.TurnStarted | e.Forked):
                return checkpoint.seq, index
    return checkpoints[-1].seq + 1, 0
