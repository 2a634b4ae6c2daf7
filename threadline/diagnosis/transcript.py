"""What a session did, as lines in an order that doesn't depend on timing.

A step's ask, result and sub-agent stand under the step, whichever of several parallel steps ended first.
Attempts that were retried leave no line.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from threadline.journal import entries as e
from threadline.journal.changes import Expander
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, OpenAsk

Kind = Literal["user", "assistant", "call", "step", "result", "ask", "decision", "change", "edit", "failure", "cancel"]

_NOT_RUN = ("invalid", "cancelled")


@dataclass(eq=False)
class Line:
    """One thing that happened, with what belongs under it."""

    kind: Kind
    name: str
    value: Any
    checkpoint: int
    note: str = (
        ""  # an ask's cause, the step that wrote a change, why a result's step didn't run, or "final" for a reply
    )
    under: list["Line"] = field(default_factory=list)


class Writers:
    """Tells a person's and a migration's changes from those of a step that is named "edit", "input" or "migration"."""

    def __init__(self) -> None:
        self._expected: tuple[str, ...] = ()

    def outside(self, entry: e.Entry) -> str | None:
        """Give it every entry. Returns the writer of a change that no step made."""
        if isinstance(entry, e.Changed) and entry.writer == e.DEFAULT:
            return "migration"
        if isinstance(entry, e.Changed):
            return entry.writer if entry.writer in self._expected else None
        if isinstance(entry, e.Migrated):
            self._expected = ("migration", "edit", "input")
        else:
            given = isinstance(entry, e.Received | e.TurnStarted)
            self._expected = ("input",) if given else ("edit",) if isinstance(entry, e.Edited) else ()
        return None


class Transcript:
    """A journal's lines, turn by turn."""

    def __init__(self, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self.turns: list[list[Line]] = [[]]  # the first holds what came before any turn
        self._queue: deque[Line] = deque()
        self._steps: dict[str, tuple[e.Planned, Line | None]] = {}
        self._asks: dict[str, tuple[OpenAsk, list[Line], Line]] = {}
        self._attempted: set[str] = set()  # any later ask about these comes from an attempt that was cut off
        self._program = ""
        self._writers, self._expander = Writers(), Expander()
        for checkpoint in checkpoints:
            self.add(checkpoint)

    def lines(self) -> list[Line]:
        return [line for turn in (*self.turns, self._queue) for line in flatten(turn)]

    def add(self, checkpoint: Checkpoint) -> None:
        for entry in self._expander.expand(checkpoint).entries:
            self._follow_session(entry, checkpoint.seq)
            self._follow_steps(entry, checkpoint.seq)

    def _place(self, id: str | None) -> list[Line]:
        """Where the lines of a step or a thread go."""
        line = self._steps[id][1] if id else None
        return self.turns[-1] if line is None else line.under

    def _follow_session(self, entry: e.Entry, seq: int) -> None:
        turn, outside = self.turns[-1], self._writers.outside(entry)
        match entry:
            case e.Opened():
                self._program = entry.program
            case e.Forked():  # they are asked afresh
                self._attempted.clear()
                while self._asks:
                    _, place, line = self._asks.popitem()[1]
                    place.remove(line)
                for planned, call in self._steps.values():
                    if call and planned.traits.calls_tool and not any(line.kind == "result" for line in call.under):
                        call.under.clear()
            case e.Received():
                self._queue.append(Line("user", "user", _said(entry.message), seq))
            case e.TurnStarted():
                self.turns.append([self._queue.popleft()] if self._queue else [])
            case e.TurnEnded():
                _mark_final(turn)
            case e.Changed() if outside != "migration":
                kind: Kind = "edit" if outside == "edit" else "change"
                turn.append(Line(kind, entry.field, {entry.op: entry.value}, seq, "" if outside else entry.writer))
            case e.WriteKept():
                turn.append(Line("change", entry.field, {"kept": entry.value}, seq, entry.writer))
            case e.Failed():
                turn.append(Line("failure", self._program, entry.error, seq))
            case e.Cancelled():
                turn += [*self._queue, Line("cancel", self._program, entry.reason or "", seq)]
                self._queue.clear()
                self._steps.clear()
            case e.Asked():
                ask, place = entry.ask, self._place(entry.ask.step)
                cause = "cut_off" if ask.step in self._attempted else ask.cause
                place.append(Line("ask", ask.tool or ask.cause, ask.question, seq, cause))
                self._asks[ask.id] = ask, place, place[-1]
            case e.Decided():
                ask, place, line = self._asks.pop(entry.ask)
                details = {"arguments": entry.arguments, "value": entry.value, "reason": entry.reason}
                given = {name: value for name, value in details.items() if value is not None}
                if entry.verdict != "withdraw":
                    line.under.append(Line("decision", entry.verdict, given or "", seq, ask.cause))

    def _follow_steps(self, entry: e.Entry, seq: int) -> None:
        if isinstance(entry, e.Planned):
            line = None
            if entry.call_id is not None:
                line = Line("call", entry.name, entry.arguments, seq, entry.agent or "")
            elif entry.thread is None and not entry.traits.background:
                line = Line("step", entry.name, "", seq, entry.kind)
            if line:
                self._place(entry.thread).append(line)
            self._steps[entry.step] = entry, line
        elif isinstance(entry, e.Attempted):
            self._attempted.add(entry.step)
        elif isinstance(entry, e.Finished | e.Settled):
            planned, line = self._steps[entry.step]
            if line:
                cause = entry.cause if isinstance(entry, e.Settled) else ""
                if cause == "agent":
                    _mark_final(line.under)
                value = f"Error: {entry.value}" if isinstance(entry, e.Finished) and entry.error else entry.value
                line.under.append(Line("result", planned.name, value, seq, cause if cause in _NOT_RUN else ""))
            elif planned.traits.replies and isinstance(entry, e.Finished) and entry.reply:
                message = entry.reply.message
                if message.content or not message.tool_calls:
                    said = Line("assistant", planned.agent or self._program, message.content, seq)
                    self._place(planned.thread).append(said)


def flatten(lines: Iterable[Line], order: Callable[[Line], Any] | None = None) -> Iterator[Line]:
    """With `order`, the calls of one reply are sorted by it."""
    lines = list(lines)
    if order:
        starts = [0] * len(lines)
        for index, line in enumerate(lines[1:], 1):
            before = lines[index - 1]
            together = line.kind == before.kind == "call" and line.checkpoint == before.checkpoint
            starts[index] = starts[index - 1] if together else index
        keys = {
            line: (start, order(line) if line.kind == "call" else "") for start, line in zip(starts, lines, strict=True)
        }
        lines.sort(key=keys.__getitem__)
    for line in lines:
        yield line
        yield from flatten(line.under, order)


def _said(message: Message) -> Any:
    return {"text": message.content, "images": message.images} if message.images else message.content


def _mark_final(lines: list[Line]) -> None:
    if reply := next((line for line in reversed(lines) if line.kind == "assistant"), None):
        reply.note = "final"
