"""A journal as the page tells it. One pass keeps enough to show any checkpoint with no second fold."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic_core import from_json

from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, OpenAsk, Status
from threadline.journal.values import brief
from threadline.logic.narrate import narrate
from threadline.logic.state import State
from threadline.logic.views import upcoming
from threadline.logic.words import PAST_TENSE, duration

Tone = Literal["plain", "good", "bad", "killed"]

_MAX_RESULTS = 8  # shown with an ask
_NOTED = (e.Forked, e.Defined, e.Edited, e.Resumed, e.Cancelled, e.Trimmed, e.Rechecked)
_TROUBLES = (e.Faulted, e.Late, e.Failed, e.Ignored, e.InvariantBroken)


@dataclass(frozen=True, slots=True)
class Line:
    """In the conversation: a message, or a note on what happened between two."""

    seq: int
    message: Message | None = None
    text: str = ""  # the note, or for a result its tool
    tone: Tone = "plain"


@dataclass(frozen=True, slots=True)
class Result:
    seq: int
    name: str
    arguments: dict[str, Any] | None
    value: Any
    error: bool
    at: datetime
    fresh_for: float | None

    @property
    def expired(self) -> bool:
        return self.fresh_for is not None and _seconds(self.at, datetime.now(UTC)) > self.fresh_for


@dataclass(frozen=True)
class Facts:
    """What led to an ask."""

    seq: int
    request: str | None = None
    task: str | None = None  # what an inner agent was given
    said: str | None = None  # the model's words beside its call
    results: list[Result] = field(default_factory=list)
    refusal: str | None = None  # of the latest decision on it, whose sender may not have stayed to hear


@dataclass(frozen=True, slots=True)
class Page:
    """One checkpoint. A conversation only grows or is replaced, so its past is a list and a length."""

    seq: int
    at: datetime
    status: Status
    events: list[str]
    next: list[str]
    lines: list[Line]
    line_count: int
    messages: list[Message]
    message_count: int
    first_write: int
    write_count: int


class Story:
    def __init__(self) -> None:
        self.state = State()
        self.pages: list[Page] = []
        self.facts: dict[str, Facts] = {}  # for each open ask
        self.decisions: dict[str, str] = {}  # for each settled one
        self._lines: list[Line] = []
        self._messages: list[Message] = []
        self._told = 0  # how many of the messages have a line
        self._tools: dict[str | None, str] = {}  # by call id
        self._writes: list[e.Changed] = []
        self._results: deque[Result] = deque(maxlen=_MAX_RESULTS)

    def add(self, checkpoint: Checkpoint) -> None:
        state, seq, first_write = self.state, checkpoint.seq, len(self._writes)
        events = []
        for stored in checkpoint.entries:
            entry = state.whole(stored)
            if told := narrate(state, entry):
                events.append(told)
            self._follow(entry, checkpoint, told or "", events)
            state.apply(entry, checkpoint.at, checkpoint.run)
            self._catch_up(seq)
        state.close(checkpoint, checkpoint.hash)
        self.pages.append(
            Page(
                seq=seq,
                at=checkpoint.at,
                status=checkpoint.status,
                events=events,
                next=upcoming(state),
                lines=self._lines,
                line_count=len(self._lines),
                messages=self._messages,
                message_count=self._told,
                first_write=first_write,
                write_count=len(self._writes),
            )
        )

    def values(self, seq: int) -> dict[str, Any]:
        """A graph's fields, or an agent's `context`, at a checkpoint."""
        past = State(kind="graph")
        for write in self._writes[: self.pages[seq - 1].write_count if seq else 0]:
            past.apply(write, self.pages[0].at, "")
        return past.values

    def writes(self, page: Page) -> list[e.Changed]:
        return self._writes[page.first_write : page.write_count]

    def _follow(self, entry: e.Entry, checkpoint: Checkpoint, told: str, events: list[str]) -> None:
        """Before the state takes the entry in."""
        seq = checkpoint.seq
        if isinstance(entry, e.Ignored) and (id := _ask_named_in(entry)) in self.facts:
            self.facts[id] = replace(self.facts[id], refusal=entry.reason)
        match entry:
            case e.Changed() if self.state.kind == "graph" or entry.field != "messages":
                self._writes.append(entry)
            case e.Finished() if not (step := self.state.steps[entry.step]).traits.background:
                events.append(f"{step.name} finished in {duration(_seconds(entry.started_at, entry.ended_at))}")
                if step.traits.runs_function:
                    self._keep_result(entry, seq)
            case e.Faulted(fault=fault) if fault.type == "worker_lost":
                self._note(seq, f"The worker was lost during {self.state.steps[entry.step].name}", "killed")
            case e.Asked():
                self.facts[entry.ask.id] = self._facts(entry.ask, seq)
            case e.Decided():
                self.facts.pop(entry.ask, None)
                self.decisions[entry.ask] = text = _decision(self.state.asks[entry.ask], entry, checkpoint.at)
                self._note(seq, text, "good" if entry.verdict in ("approve", "answer") else "bad")
            case _ if told and isinstance(entry, _NOTED + _TROUBLES):
                text = told if isinstance(entry, e.Ended) else told[0].upper() + told[1:]  # that begins with a name
                self._note(seq, text, "bad" if isinstance(entry, _TROUBLES) else "plain")

    def _note(self, seq: int, text: str, tone: Tone) -> None:
        self._lines.append(Line(seq, None, text, tone))

    def _catch_up(self, seq: int) -> None:
        thread = self.state.threads.get(e.MAIN)
        if thread is None:
            return
        edit = None
        if thread.messages is not self._messages:
            edit = [line for line in self._lines if line.seq == seq and not line.message]
            self._lines, self._messages, self._told = [], thread.messages, 0
        for message in self._messages[self._told :]:
            if message.tool_calls:
                self._tools = {call.id: call.name for call in message.tool_calls}
            self._lines.append(Line(seq, message, self._tools.get(message.tool_call_id, "")))
        self._told = len(self._messages)
        self._lines += edit or []

    def _keep_result(self, entry: e.Finished, seq: int) -> None:
        step = self.state.steps[entry.step]
        tool = self.state.tool_spec(step.planned.agent, step.name)
        fresh_for = tool.fresh_for if tool else None
        for older in [kept for kept in self._results if (kept.name, kept.arguments) == (step.name, step.arguments)]:
            self._results.remove(older)
        self._results.append(
            Result(seq, step.name, step.arguments, entry.value, entry.error, entry.started_at, fresh_for)
        )

    def _facts(self, ask: OpenAsk, seq: int) -> Facts:
        threads, step = self.state.threads, self.state.steps.get(ask.step or "")
        main = threads.get(e.MAIN)
        own = threads.get(step.planned.thread) if step and step.planned.thread is not None else None
        last = own.messages[-1] if own and own.messages else None
        return Facts(
            seq,
            request=main.messages[main.request].content if main and main.messages else None,
            task=own.messages[0].content if own and own.messages and own is not main else None,
            said=last.content if last and last.role == "assistant" else None,
            results=list(self._results),
        )


def _ask_named_in(entry: e.Ignored) -> str:
    """The journal keeps only the start of an ignored payload, so its JSON may break off."""
    with suppress(ValueError):
        payload = from_json(entry.payload.removesuffix("…"), allow_partial=True)
        if isinstance(payload, dict):
            return str(payload.get("ask"))
    return ""


def _seconds(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0)


def _decision(ask: OpenAsk, entry: e.Decided, now: datetime) -> str:
    at = min(entry.sent_at, now) if entry.sent_at and entry.sent_at.tzinfo else now
    by = " by the deadline" if entry.expired else f" by {entry.by}" if entry.by else ""
    text = f"{PAST_TENSE[entry.verdict].capitalize()}{by} after {duration(_seconds(ask.asked_at, at))}"
    if entry.arguments is not None:
        text += f", with the arguments changed to {brief(entry.arguments, 400)}"
    if entry.verdict == "answer":
        text += f", with {brief(entry.value, 400)}"
    return f"{text}: {brief(entry.reason, 400)}" if entry.reason else text
