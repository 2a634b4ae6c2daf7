"""The lines of a session's conversation: its messages, and those that came or were written and never joined it."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from threadline.journal import entries as e
from threadline.journal.records import Message
from threadline.logic.conversation import Queued
from threadline.logic.narrate import purpose, verdict
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.words import plural
from threadline.web.places import Line, Place


class Talk:
    def __init__(self, state: State, session: Place) -> None:
        self._state, self._session = state, session
        self.messages: list[Message] = []
        self.told = 0  # how many of the messages have a line
        self._spoken: list[Line] = []  # those lines
        self._tools: dict[str | None, str] = {}  # by call id
        self._imported: dict[int, Message] = {}  # those that have no line yet, by identity
        self._label = ""  # for the first message that the entry adds
        self._outside: list[Message] = []  # those that a cancel may drop
        self._entry: e.Entry | None = None
        self._authors: dict[tuple[str, ...], str] = {}  # of a hosted turn's replies, which are saved later

    def before(self, entry: e.Entry, seq: int) -> None:
        """Call this before the state takes an entry in, and `after` once it has."""
        state = self._state
        self._label, self._outside, self._entry = "", [], entry
        if e.MAIN not in state.threads:
            return
        match entry:
            case e.Received() if entry.history:
                self._imported = {id(message): message for message in entry.history} | self._imported
            case e.Joined() if entry.ask:
                self._add(seq, state.urgent[entry.message].message, f"answers {entry.ask}")
            case e.Joined():
                self._label = "steers the turn"
            case e.Asked(ask=ask) if ask.by_message:
                self._add(seq, Message(role="assistant", content=ask.question), f"question {ask.id}, from {ask.tool}")
            case e.Faulted() if entry.kept:
                self._label = "interrupted"
            case e.Finished() if entry.reply and (planned := state.steps[entry.step].planned).inline and planned.agent:
                self._authors[_wording(entry.reply.message)] = planned.agent
            case e.TurnEnded() if state.hosting.stopped:
                self._answered(state.hosting.stopped, seq)
            case e.Cancelled():
                self._outside = [message for message, _ in pending(state)]
            case e.Finished() if (step := state.steps[entry.step]).traits.checks and step.planned.thread == e.MAIN:
                self._judged(step, entry, seq)

    def _judged(self, check: Step, entry: e.Finished, seq: int) -> None:
        if entry.value is None:
            return
        held = self._state.judged_by(check)
        self._add(seq, held.message, f"{verdict(entry)} by {check.name}", is_left_out=True)
        if held.message.role == "assistant":
            self._label = f"from {check.name}"
        elif entry.blocked and (isinstance(held, Queued) or self._state.refuses_turn(check)):
            self._add(seq, Message(role="assistant", content=entry.value), f"from {check.name}")

    def _answered(self, stopped: e.Stopped, seq: int) -> None:
        self._authors = {}
        if stopped.reply and stopped.reply not in [message.content for message in self.messages[-1:]]:
            label = "from a guardrail" if stopped.blocked else "reply"
            self._add(seq, Message(role="assistant", content=stopped.reply), label)

    def after(self, seq: int) -> None:
        thread, session = self._state.threads.get(e.MAIN), self._session
        if thread is None:
            return
        if thread.messages is not self.messages:
            self._begin_again(thread.messages, seq, not (isinstance(self._entry, e.Saved) and self._entry.step))
        new = self.messages[self.told :]
        if self._outside:
            stay = {id(message) for message in new} | {id(message) for message, _ in pending(self._state)}
            for message in self._outside:
                if id(message) not in stay:
                    self._add(seq, message, "dropped unchecked", is_left_out=True)
        for message in new:
            self._spoken.append(self._line(seq, message, self._label))
            session.lines.append(self._spoken[-1])
            self._label = ""
        self.told = len(self.messages)

    def _begin_again(self, messages: list[Message], seq: int, is_edit: bool) -> None:
        """After an edit or a framework's rewrite. The messages that it left keep their lines, and every note stays."""
        old, kept = self._spoken, kept_by_edit(self.messages[: self.told], messages)
        who, label, count = "An edit", "edited", len(messages)
        if not is_edit:  # what it has added at the end is told as any new message is
            who, label, count = "The program", "rewritten", max(kept, default=-1) + 1
        fresh = [self._line(seq, message, label) for message in messages[:count]]
        self._spoken = [old[kept[j]] if j in kept else line for j, line in enumerate(fresh)]
        becomes: dict[int, list[Line]] = {}  # by the identity of an old line. `id(None)` is before the first.
        i = j = 0
        for next_j, next_i in [*kept.items(), (count, len(old))]:
            gone, written = old[i:next_i], fresh[j:next_j]
            becomes |= {id(line): written[n : n + 1] for n, line in enumerate(gone)}
            if (removed := len(gone) - len(written)) > 0:
                becomes[id(gone[-removed])] = [Line(seq, None, f"{who} removed {plural(removed, 'message')} here")]
            elif removed:
                before = old[next_i - 1] if next_i else None
                becomes.setdefault(id(before), [before] if before else []).extend(written[len(gone) :])
            i, j = next_i + 1, next_j + 1
        lines, stays = becomes.pop(id(None), []), True
        left, spoken = {id(old[i]) for i in kept.values()}, set(map(id, old))
        for line in self._session.lines:
            if id(line) in spoken:
                stays = id(line) in left
                lines += becomes.get(id(line), [line])
            elif stays or not line.message:  # one that never joined the conversation goes with the message before it
                lines.append(line)
        self._session.lines, self.messages, self.told = lines, messages, count

    def _add(self, seq: int, message: Message, label: str, is_left_out: bool = False) -> None:
        line = Line(seq, message, speaker=speaker(self._state, message), label=label, is_left_out=is_left_out)
        self._session.lines.append(line)

    def _line(self, seq: int, message: Message, label: str = "") -> Line:
        if message.tool_calls:
            self._tools = {call.id: call.name for call in message.tool_calls}
        who = speaker(self._state, message)
        if self._imported.pop(id(message), None):
            who, label = message.role.capitalize(), "imported"
        elif message.role == "assistant" and isinstance(self._entry, e.Saved) and self._entry.agent:
            who = self._authors.get(_wording(message), who)  # a handoff may be saved with it
        return Line(seq, message, self._tools.get(message.tool_call_id, ""), speaker=who, label=label)


def _wording(message: Message) -> tuple[str, ...]:
    return message.content, *(call.id for call in message.tool_calls)


def kept_by_edit(old: Sequence[Message], new: Sequence[Message]) -> dict[int, int]:
    """For each new message that an edit left as it was, its old position."""
    a, b = ([message.model_dump_json() for message in side] for side in (old, new))
    most = min(len(a), len(b))
    start = next((n for n in range(most) if a[n] != b[n]), most)
    end = next((n for n in range(most - start) if a[-1 - n] != b[-1 - n]), most - start)
    between = SequenceMatcher(None, a[start : len(a) - end], b[start : len(b) - end]).get_matching_blocks()
    blocks = [
        (0, 0, start),
        *((start + i, start + j, size) for i, j, size in between),
        (len(a) - end, len(b) - end, end),
    ]
    return {j + n: i + n for i, j, size in blocks for n in range(size)}


def speaker(state: State, message: Message) -> str:
    return "User" if message.role == "user" else state.agent or state.program


def pending(state: State) -> list[tuple[Message, str]]:
    """The messages that aren't in the conversation yet, each with why."""
    if (thread := state.threads.get(e.MAIN)) is None:
        return []
    check = state.check_step(e.MAIN)
    judged = check and state.judged_by(check)
    doing = "its check failed" if check and check.gave_up else "being checked"
    held = [(one.message, doing if one is judged else "held for a check") for one in thread.held]
    return held + [
        (one.message, doing if one is judged else f"queued{purpose(state, one.entry)}") for one in state.inbox
    ]
