"""The part of the fold that is about a hosted framework: its saved state, and the calls that it made in this turn."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from threadline.journal import deltas, entries as e
from threadline.logic.step import Step
from threadline.logic.thread import Thread

PAUSED = "paused"  # the type of the fault of a tool that a pause inside it has ended
OTHER_VALUES = "state"  # the field of a hosted conversation that has the framework's values but for its messages


@dataclass
class Hosting:
    framework: str | None = None  # the one that `saved` is from
    saved: Any = None
    saves: int = 0
    imported: bool = False  # `saved` is as it came
    edited: bool = False  # since the framework last ran
    known: int = 0  # how many of the conversation's messages it has
    next: list[str] = field(default_factory=list)
    requests: dict[str, Any] = field(default_factory=dict)  # by agent, its latest model request

    # Of this turn:
    begins: bool = False  # `saved` has nothing of it
    input: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    model_calls: int = 0
    keys: dict[str, str] = field(default_factory=dict)  # the step of each call, in order
    finished: dict[str, Step] = field(default_factory=dict)  # calls, by step
    stopped: e.Stopped | None = None  # the latest step's
    waiting: list[str] = field(default_factory=list)  # the next step is due when one of these calls can go on

    @property
    def has_paused(self) -> bool:
        return bool(self.stopped and self.stopped.waits)

    def is_changed(self, thread: Thread) -> bool:
        """Whether the conversation is another than the one that the framework left."""
        return self.edited or len(thread.messages) > self.known

    def save(self, entry: e.Saved, thread: Thread | None) -> None:
        self.saved = entry.value if entry.delta is None else deltas.patch(self.saved, entry.delta)
        self.framework, self.saves, self.next = entry.framework, self.saves + 1, entry.next
        self.begins, self.input, self.imported = False, {}, entry.imported
        self.edited = entry.step is None
        if thread:
            thread.agent = entry.agent or thread.first_agent
            if entry.keeps < len(thread.messages):
                thread.replace(thread.messages[: entry.keeps])
            for message in entry.messages:
                thread.add(message)
            self.known = len(thread.messages)

    def plan(self, step: Step) -> None:
        if (call := step.planned.inline) is None:
            self.steps, self.stopped = self.steps + 1, None
            return
        self.keys[call.key] = step.id
        if step.traits.prompts:
            agent = step.planned.agent or ""
            step.request = call.request if call.delta is None else deltas.patch(self.requests.get(agent), call.delta)
            self.requests[agent], self.model_calls = step.request, self.model_calls + 1
        elif step.traits.pauses and (asked := dict(step.arguments or {})).pop("takes_answer"):
            step.question, step.arguments = e.Question(text=asked.pop("text"), is_result=True), asked or None

    def finish(self, step: Step, unfinished: Iterable[Step]) -> None:
        if step.traits.inline:
            self.finished[step.id], step.request = step, None
            return
        calls = [call for call in unfinished if call.traits.inline]
        if isinstance(step.result, e.Settled):  # a call's exception has ended it
            self.waiting = [call.id for call in calls if call.ask or call.raised]
        elif self.stopped and self.stopped.waits:  # its framework may have stopped short of a call that waits
            self.waiting = list(dict.fromkeys([*self.stopped.waits, *(call.id for call in calls if call.ask)]))
        else:
            self.waiting = []

    def end_turn(self) -> None:
        self.begins, self.input, self.steps, self.model_calls = False, {}, 0, 0
        self.keys, self.finished, self.stopped, self.waiting, self.next = {}, {}, None, [], []


def scope_of(step: Step) -> str:
    assert step.planned.inline
    return step.planned.inline.key.partition(".")[0]
