"""What a session did, as lines in an order that doesn't depend on timing.

A step's ask, result, sub-agent, inner graph and items stand under the step, whichever of several parallel steps ended
first. Attempts that were retried leave no line, nor does a check that passes. An event stands under its wait however
early it came, and a message where it took effect. An edit stands before all that came after it.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, count, takewhile
from typing import Any, Literal

from threadline.journal import entries as e, tags
from threadline.journal.changes import Expander
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message, OpenAsk
from threadline.logic.narrate import verdict
from threadline.logic.programs import files
from threadline.logic.step_tree import StepTree
from threadline.logic.words import plural

Kind = Literal[
    "user", "assistant", "call", "step", "item", "once", "undo", "result", "change", "edit",
    "ask", "vote", "escalation", "decision", "wait", "event", "failure", "abort", "cancel",
    "handoff", "verdict", "history",
]  # fmt: skip

_NOT_RUN = ("invalid", "cancelled", "failed", "aborted")
_clock = count()


@dataclass(eq=False)
class Line:
    """One thing that happened, with what belongs under it."""

    kind: Kind
    name: str
    value: Any
    checkpoint: int
    note: str = ""  # an ask's cause, a change's writer, why a result's step didn't run, a verdict, or "final"
    place: str = ""  # the subgraph or item, as in "pay_all[17]/kyc"
    worded: bool = False  # its value may come from what a model wrote
    under: list["Line"] = field(default_factory=list)
    written: int = field(default_factory=_clock.__next__, repr=False)  # orders the lines by when each got its value

    def revise(self, value: Any) -> None:
        if value != self.value:
            self.value, self.written = value, next(_clock)


@dataclass(eq=False)
class _Node:
    """A turn or a step: where its lines go, and what is known of it while they do."""

    lines: list[Line]
    place: str = ""
    path: tuple[int, ...] = ()  # its position, which is the same in whatever order steps ended
    parent: "_Node | None" = None
    planned: e.Planned | None = None
    line: Line | None = None  # None for a step that has none, such as a model call
    attempted: bool = False  # any later ask about it comes from an attempt that was cut off
    pause: e.Question | None = None  # what it returned in place of a result
    worded: bool = False
    items: Any = None
    writers: dict[str, "_Node"] = field(default_factory=dict)  # its graph's latest steps, by name
    worded_fields: set[str] = field(default_factory=set)
    speaks_aside: bool = False  # its agent's last reply has calls, so any text in it is no answer
    calls: dict[str, Line] = field(default_factory=dict)  # of `ctx.once`
    abort: Line | None = None  # or cancel
    undone: list[tuple[int, ...]] = field(default_factory=list)  # sorts the lines under that

    def add(self, kind: Kind, name: str, value: Any, seq: int, note: str = "") -> Line:
        self.lines.append(line := Line(kind, name, value, seq, note, self.place))
        return line

    @property
    def has_stopped(self) -> bool:
        return bool(self.abort or (self.parent and self.parent.has_stopped))

    @property
    def has_worded_input(self) -> bool:
        return bool(self.parent and (self.parent.worded_fields or self.parent.has_worded_input))


@dataclass
class _Asked:
    ask: OpenAsk
    node: _Node
    line: Line  # that of its first asking, if it was withdrawn and asked anew


@dataclass
class _Hosted:
    """What is known of a hosted framework's work."""

    known: int = 0  # how many messages it has saved
    is_imported: bool = False  # the next that it saves were said before the session began
    has_stopped: bool = False  # short of its end, so that the next step is the same one
    last: Message | None = None  # that it has saved in this turn
    # By call id: the lines of its reply's calls so far, each with its position in that reply, and its own position.
    asked_for: dict[str, tuple[dict[Line, int], int]] = field(default_factory=dict)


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
        if isinstance(entry, e.Saved):
            self._expected = () if entry.step else ("edit",)
        elif isinstance(entry, e.Migrated):
            self._expected = ("migration", "edit", "input")
        else:
            given = isinstance(entry, e.Received | e.TurnStarted)
            self._expected = ("input",) if given else ("edit",) if isinstance(entry, e.Edited) else ()
        return None


class Transcript:
    """A journal's lines, turn by turn."""

    def __init__(self, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self.turns: list[list[Line]] = [[]]  # the first holds what came before any turn
        self._queue: dict[int, Line] = {}  # by the message's number. A line's note is its `if_busy`.
        self._message_count = 0
        self._nodes = {e.MAIN: _Node(self.turns[0])}
        self._asks: dict[str, _Asked] = {}
        self._withdrawn: dict[tuple[_Node, str | None], _Asked] = {}
        self._events: dict[int, Line] = {}  # those that no wait has taken, by number
        self._event_count = 0
        self._undo: _Node | None = None  # the one whose update is being merged
        self._program, self._is_agent, self._hosted = "", False, _Hosted()
        self._writers, self._expander, self._tree = Writers(), Expander(), StepTree()
        for checkpoint in checkpoints:
            self.add(checkpoint)

    def lines(self) -> list[Line]:
        events = sorted(self._events.values(), key=lambda line: line.name)
        turns = (*self.turns, self._queue.values(), events)
        return [line for turn in turns for line in _edits_first(list(flatten(turn)))]

    def under(self, step: str) -> list[Line]:
        """For MAIN, the latest turn."""
        return self._nodes[step].lines

    def add(self, checkpoint: Checkpoint) -> None:
        self._withdrawn.clear()
        for entry in self._expander.expand(checkpoint).entries:
            self._follow_session(entry, checkpoint.seq)
            self._follow_messages(entry, checkpoint.seq)
            self._follow_hosting(entry, checkpoint.seq)
            self._follow_state(entry, checkpoint.seq)
            self._follow_steps(entry, checkpoint.seq)
            self._follow_waits(entry, checkpoint.seq)

    def _follow_session(self, entry: e.Entry, seq: int) -> None:
        turn = self._nodes[e.MAIN]
        match entry:
            case e.Opened():
                self._program, self._is_agent = entry.program, entry.kind == "agent"
            case e.Forked():
                self._start_afresh()
            case e.TurnStarted():
                self.turns.append([self._queue.pop(next(iter(self._queue)))] if self._queue else [])
                self._nodes[e.MAIN] = _Node(self.turns[-1], worded_fields=turn.worded_fields)
            case e.TurnEnded():
                _mark_final(turn.lines)
            case e.Failed() if not entry.partial:
                turn.add("failure", self._program, entry.error, seq)
            case e.GaveUp() if (step := self._tree.steps[entry.step]).items:  # the session's error has several
                self._nodes[entry.step].add("failure", step.name, entry.error, seq)
            case e.Aborted():
                scope = self._nodes[entry.scope]
                name = scope.planned.name if scope.planned else self._program
                scope.abort = scope.add("abort", name, entry.reason or "", seq)
            case e.Cancelled():
                numbers = takewhile(
                    lambda n: not (entry.interrupted and self._queue[n].note == "interrupt"), self._queue
                )
                turn.lines += map(self._queue.pop, list(numbers))
                turn.abort = turn.add("cancel", self._program, entry.reason or "", seq)

    def _follow_messages(self, entry: e.Entry, seq: int) -> None:
        turn = self._nodes[e.MAIN]
        match entry:
            case e.Received():
                _add_history(turn, entry.history, seq)
                self._message_count += 1
                self._queue[self._message_count] = Line("user", "user", _said(entry.message), seq, entry.if_busy)
            case e.Joined() if entry.message in self._queue:  # an answer's images join a second time
                turn.lines.append(self._queue.pop(entry.message))
            case e.HandedOff() if entry.step:
                self._nodes[entry.step].add("handoff", entry.agent, "", seq)
            case e.HandedOff():
                turn.add("edit", "agent", {"set": entry.agent}, seq)
            case e.Faulted() if entry.kept:
                planned = self._tree.steps[entry.step].planned
                turn.add("assistant", planned.agent or self._program, entry.kept, seq)

    def _follow_hosting(self, entry: e.Entry, seq: int) -> None:
        turn, hosted = self._nodes[e.MAIN], self._hosted
        match entry:
            case e.TurnStarted():
                self._hosted = _Hosted(hosted.known)
            case e.Given():
                for name, value in entry.input.items():
                    turn.add("change", name, {"set": value}, seq)
            case e.Saved():
                if hosted.is_imported:
                    _add_history(turn, entry.messages, seq)
                elif entry.step and entry.messages:
                    hosted.last = entry.messages[-1]
                elif not entry.step and (entry.messages or entry.keeps < hosted.known):
                    said = [_with_calls(message) for message in entry.messages]
                    turn.add("edit", "messages", {f"keep {entry.keeps}, then": said}, seq)
                hosted.known, hosted.is_imported = entry.keeps + len(entry.messages), entry.imported
            case e.Stopped(ends_turn=True) if self._is_agent:  # its reply may come from no model
                last = hosted.last.content if hosted.last and hosted.last.role != "user" else ""
                reply = last if entry.reply is None else entry.reply
                if reply and not any(line.kind == "assistant" and line.value == reply for line in turn.lines):
                    turn.add("assistant", self._program, reply, seq)
            case e.Stopped():
                hosted.has_stopped = bool(entry.waits)
            case e.Settled() if self._tree.steps[entry.step].traits.hosts:
                hosted.has_stopped = True
            case e.Finished() if entry.reply and self._tree.steps[entry.step].traits.prompts:
                siblings: dict[Line, int] = {}
                hosted.asked_for |= {call.id: (siblings, n) for n, call in enumerate(entry.reply.message.tool_calls)}

    def _place_call(self, line: Line, id: str, lines: list[Line]) -> None:
        """A framework comes to a reply's calls in any order. They stand in the reply's."""
        siblings, position = self._hosted.asked_for.get(id, ({}, 0))
        siblings[line] = position
        if later := [other for other, its in siblings.items() if its > position and other in lines]:
            lines.insert(min(map(lines.index, later)), lines.pop())

    def _judge(self, node: _Node, entry: e.Finished, seq: int) -> None:
        assert node.planned and node.parent
        line = Line("verdict", node.planned.name, f"{verdict(entry)}: {entry.value}", seq, verdict(entry), node.place)
        if node.planned.name == "check_output":
            line.worded, line.note = True, "aside" if node.parent.speaks_aside and not entry.blocked else line.note
        else:
            line.worded = node.planned.thread != e.MAIN
        if (number := (node.planned.arguments or {}).get("message")) not in self._queue:
            node.lines.append(line)
            return
        self._queue[number].under.append(line)
        if entry.blocked:
            node.lines.append(self._queue.pop(number))

    def _start_afresh(self) -> None:
        """A fork asks again, also about a call that was approved and hadn't returned."""
        while self._asks:
            asked = self._asks.popitem()[1]
            asked.node.lines.remove(asked.line)
        for node in self._nodes.values():
            node.attempted = False
            is_call = node.line and node.planned and node.planned.traits.calls_tool
            if is_call and not (node.pause or node.has_stopped or any(line.kind == "result" for line in node.lines)):
                inner = [line for line in node.lines if line.kind in ("assistant", "call")]  # a hosted tool's
                node.lines[:] = [*inner, *node.calls.values()]

    def _follow_state(self, entry: e.Entry, seq: int) -> None:
        outside = self._writers.outside(entry)
        match entry:
            case e.Changed() if outside != "migration":
                frame = self._nodes[entry.frame]
                note = "" if outside and not entry.frame else entry.writer  # an inner graph's input is the code's doing
                kind: Kind = "edit" if outside == "edit" else "change"
                node = self._undo if self._undo and not outside else frame
                value = files.abridged(entry.value) if self._is_agent and entry.field == "messages" else entry.value
                line = node.add(kind, entry.field, {entry.op: value}, seq, note)
                if not outside and (writer := frame.writers.get(entry.writer)) and writer.worded:
                    frame.worded_fields.add(entry.field)
                line.worded = frame.has_worded_input if outside else entry.field in frame.worded_fields
            case e.WriteKept():
                self._nodes[entry.frame].add("change", entry.field, {"kept": entry.value}, seq, entry.writer)
            case e.Reset():  # it had done nothing
                node = self._nodes[entry.step]
                node.lines.clear()
                if node.line and node.line.kind == "step":  # a map's count
                    node.line.revise("")
            case e.MapOpened():
                node = self._nodes[entry.step]
                assert node.line
                node.line.revise(plural(entry.count, "item"))
                if entry.items is not None:
                    node.items = entry.items
                    for index, line in enumerate(line for line in node.lines if line.kind == "item"):
                        line.revise(_item(node, index))

    def _follow_steps(self, entry: e.Entry, seq: int) -> None:
        match entry:
            case e.Planned():
                self._nodes[entry.step] = self._plant(entry, seq)
            case e.Attempted():
                self._nodes[entry.step].attempted = True
            case e.Called():
                node, value = self._nodes[entry.step], {"arguments": entry.arguments}
                if entry.id not in node.calls:
                    node.calls[entry.id] = node.add("once", entry.name, None, seq)
                outcome = {"result": tags.untagged(entry.value)} if entry.has_result else {"error": entry.error}
                node.calls[entry.id].revise(value | outcome)
            case e.Finished() if entry.question and entry.question.is_result:
                self._nodes[entry.step].pause, self._nodes[entry.step].attempted = entry.question, False
            case e.Finished() | e.Settled():
                self._end(self._nodes[entry.step], entry, seq)
            case e.Undone():
                self._undo = None

    def _plant(self, entry: e.Planned, seq: int) -> _Node:
        outer = (entry.inline and entry.inline.inside) or entry.parent
        parent, place = self._nodes[outer], self._tree.plant(entry).place
        node = _Node(parent.lines, place, (*parent.path, len(parent.lines)), parent, entry)
        if entry.undoes:
            node.place = self._nodes[entry.undoes].place
            node.line = _add_undo(parent, self._nodes[entry.undoes], Line("undo", entry.name, "", seq, "", node.place))
        elif entry.map:
            node.line = parent.add("item", entry.name, _item(parent, entry.index or 0), seq, entry.kind)
            node.line.place, node.line.worded = place, parent.has_worded_input
        elif entry.call_id is not None:
            node.line = parent.add("call", entry.name, entry.arguments, seq, entry.agent or "")
            self._place_call(node.line, entry.call_id, parent.lines)
        elif entry.traits.hosts:  # its calls may outlive it, so nothing stands under it
            if not (self._is_agent or self._hosted.has_stopped):
                parent.add("step", entry.name, "", seq, entry.kind)
            self._hosted.has_stopped = False
        elif entry.thread is None and not (entry.traits.background or entry.inline):
            node.line, parent.writers[entry.name] = parent.add("step", entry.name, "", seq, entry.kind), node
        if node.line:
            node.lines = node.line.under
        if entry.traits.opens_thread or (entry.traits.opens_frame and node.has_worded_input):
            around: _Node | None = node
            while around:
                around.worded, around = True, around.parent
        return node

    def _end(self, node: _Node, entry: e.Finished | e.Settled, seq: int) -> None:
        planned, value = node.planned, entry.value
        assert planned
        if node.line:
            cause = entry.cause if isinstance(entry, e.Settled) else ""
            if cause == "agent":
                _mark_final(node.lines)
            if isinstance(entry, e.Finished) and entry.error:
                value = f"Error: {value}"
            elif cause == "aborted" and not node.abort:  # or it would look like one that returned None
                value = "Skipped."
            elif (node.pause and node.pause.kind == "sleep") or cause in ("graph", "map"):
                value = ""  # it says only what the time is, or the lines before it have it
            node.add("result", planned.name, value, seq, cause if cause in _NOT_RUN else "")
            if planned.undoes:
                self._undo = node
        elif planned.traits.checks and isinstance(entry, e.Finished) and value is not None:
            self._judge(node, entry, seq)
        elif (planned.traits.replies or planned.traits.prompts) and isinstance(entry, e.Finished) and entry.reply:
            message = entry.reply.message
            self._nodes[planned.parent].speaks_aside = bool(message.tool_calls)
            if message.content or not message.tool_calls:
                node.add("assistant", planned.agent or self._program, message.content, seq)

    def _follow_waits(self, entry: e.Entry, seq: int) -> None:
        match entry:
            case e.Asked():
                self._asks[entry.ask.id] = self._ask(entry.ask, self._nodes[entry.ask.step or entry.frame], seq)
            case e.Escalated():
                asked = self._asks[entry.ask]
                _answer(asked, "escalation", asked.line.name, ", ".join(asked.ask.escalate_to), seq)
            case e.Voted():
                _answer(self._asks[entry.ask], "vote", entry.verdict, _given(entry), seq)
            case e.Decided():
                self._decide(self._asks.pop(entry.ask), entry, seq)
            case e.Notified():
                self._event_count += 1
                self._events[self._event_count] = Line("event", entry.event, entry.value, seq)
            case e.EventRefused():  # as one that comes on time and is refused, it leaves no line
                del self._events[entry.number]

    def _ask(self, ask: OpenAsk, node: _Node, seq: int) -> _Asked:
        name, value = ask.tool or ask.cause, _question(ask)
        if earlier := self._withdrawn.pop((node, ask.tool), None):
            _answer(earlier, "ask", name, value, seq)
            return _Asked(ask, node, earlier.line)
        cause = "cut_off" if node.attempted else ask.cause
        return _Asked(ask, node, node.add("ask" if ask.for_people else "wait", name, value, seq, cause))

    def _decide(self, asked: _Asked, entry: e.Decided, seq: int) -> None:
        ask = asked.ask
        self._events.pop(entry.event or 0, None)
        if entry.verdict == "withdraw":
            self._withdrawn[asked.node, ask.tool] = asked
        elif ask.kind == "sleep":
            _answer(asked, "event", "end of sleep", "", seq)
        elif ask.event and not entry.expired:
            _answer(asked, "event", ask.event, tags.untagged(entry.value), seq)
        else:
            _answer(asked, "decision", entry.verdict, _given(entry), seq)


def _add_undo(scope: _Node, undone: _Node, line: Line) -> Line:
    """They run newest first, which depends on timing. Under the abort they stand last step first."""
    assert scope.abort
    order = tuple(-position for position in undone.path)
    index = bisect(scope.undone, order)
    scope.undone.insert(index, order)
    scope.abort.under.insert(index, line)
    return line


def _item(map: _Node, index: int) -> Any:
    return tags.untagged(map.items[index]) if isinstance(map.items, list) else map.items  # or it is lost


def _question(ask: OpenAsk) -> Any:
    if ask.count == 1 and not ask.roles:
        return ask.question
    return {"approvers": ask.count, "roles": ask.roles, "question": ask.question}


def _given(entry: e.Voted | e.Decided) -> Any:
    details = {name: getattr(entry, name, None) for name in ("arguments", "value", "reason")}
    return {name: value for name, value in details.items() if value is not None} or ""


def _answer(asked: _Asked, kind: Kind, name: str, value: Any, seq: int) -> None:
    asked.line.under.append(Line(kind, name, value, seq, place=asked.line.place))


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


def _edits_first(lines: list[Line]) -> list[Line]:
    """A step that was planned before an edit has its result under it, and that must not come before its cause."""
    latest = list(accumulate((line.written for line in lines), max))
    places = {
        line: (min(bisect(latest, line.written), index), 0, line.written) if line.kind == "edit" else (index, 1, 0)
        for index, line in enumerate(lines)
    }
    return sorted(lines, key=places.__getitem__)


def _said(message: Message) -> Any:
    text = files.in_words(message)
    return {"text": text, "images": message.images} if message.images else text


def _with_calls(message: Message) -> Any:
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return [_said(message), *calls] if calls else _said(message)


def _add_history(turn: _Node, messages: list[Message], seq: int) -> None:
    for message in messages:
        turn.add("history", message.role, _with_calls(message), seq)


def _mark_final(lines: list[Line]) -> None:
    if reply := next((line for line in reversed(lines) if line.kind == "assistant"), None):
        reply.note = "final"
