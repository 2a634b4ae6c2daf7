"""A session's steps, each under the agent, subgraph or map whose work it is part of.

Thousands of items may wait at once, so those that can move are kept apart, and a decision looks only at them.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from threadline.journal import entries as e
from threadline.logic.frames import FanOut, Frame
from threadline.logic.step import Running, Step
from threadline.logic.thread import Thread


@dataclass(kw_only=True)
class StepTree:
    steps: dict[str, Step] = field(default_factory=dict)
    unfinished: dict[str, Step] = field(default_factory=dict)  # those of `steps` that are still to get a result
    working: dict[str, Step] = field(default_factory=dict)  # those of them that wait for no ask, resume or other step
    given_up: dict[str, Step] = field(default_factory=dict)  # those of them that wait for `resume`
    step_count: int = 0
    # What steps have opened, by the step's id:
    threads: dict[str, Thread] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    maps: dict[str, FanOut] = field(default_factory=dict)

    @property
    def busy(self) -> bool:
        """Whether an attempt is under way. Telling people of an ask doesn't count."""
        return any(step.running and not step.traits.background for step in self.working.values())

    def running(self, step: str, attempt: int) -> Running | None:
        found = self.steps.get(step)
        return found.running if found and found.attempts == attempt else None

    def has_ended(self, step: str, attempt: int) -> bool:
        """False for an attempt that is under way, and for one that this state is too early to know."""
        if found := self.steps.get(step):
            return found.attempts >= attempt and not self.running(step, attempt)
        return int(step.removeprefix("s")) <= self.step_count

    def in_order(self) -> list[Step]:
        """The working steps, oldest first."""
        return sorted(self.working.values(), key=lambda step: step.number)

    def children(self, parent: str) -> list[Step]:
        if not parent:
            return [step for step in self.steps.values() if not step.planned.parent]
        return [self.steps[id] for id in self.steps[parent].children]

    def under(self, parent: str) -> list[Step]:
        """At any depth."""
        if not parent:
            return list(self.steps.values())
        return [found for child in self.children(parent) for found in (child, *self.under(child.id))]

    def open_calls(self, thread: str | None) -> list[Step]:
        """The planned calls of a thread's last reply that have no result."""
        calls = self.threads[thread].calls if thread is not None else []
        return [self.unfinished[id] for id in calls if id in self.unfinished]

    def summary_step(self, thread: str) -> Step | None:
        return next((step for step in self.children(thread) if step.traits.summarises), None)

    def guards(self, step: Step) -> list[Step]:
        """The reads that run again before an approved call does."""
        return [other for other in self.children(step.planned.parent) if other.planned.guards == step.id]

    # For the fold

    def plant(self, planned: e.Planned) -> Step:
        step = self.steps[planned.step] = self.unfinished[planned.step] = Step(planned, planned.arguments)
        self.step_count += 1
        if parent := self.steps.get(planned.parent):
            parent.children[step.id] = None
            step.frame = parent.id if parent.traits.opens_frame else parent.frame
            step.items, step.place = parent.items, parent.place
        if planned.map:
            step.items += ((planned.map, step.id),)
            step.place += f"[{planned.index}]"
        elif planned.traits.opens_frame or planned.traits.opens_map:
            step.place += f"/{step.name}" if step.place else step.name
        return step

    def sort(self, step: Step) -> None:
        """Put a step that has changed where it now belongs."""
        is_open = step.id in self.unfinished
        for index, belongs in (
            (self.working, is_open and not (step.opened or step.ask or step.gave_up)),
            (self.given_up, is_open and step.gave_up),
        ):
            if belongs:
                index[step.id] = step
            else:
                index.pop(step.id, None)

    def halt(self, step: Step) -> None:
        """It will get no result, if it has none. It stays, since a step under it may go on."""
        self.unfinished.pop(step.id, None)
        self.threads.pop(step.id, None)
        self.sort(step)

    def drop(self, steps: Iterable[Step]) -> None:
        """With all that is under them."""
        for step in list(steps):
            if step.id in self.steps:
                self.drop(self.children(step.id))
                self.halt(step)
                self.frames.pop(step.id, None)
                self.maps.pop(step.id, None)
                del self.steps[step.id]
                if parent := self.steps.get(step.planned.parent):
                    del parent.children[step.id]
