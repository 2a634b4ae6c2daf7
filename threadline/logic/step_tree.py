"""A session's steps, each under the agent, subgraph or map whose work it is part of.

Thousands of items may wait, wake or fail at once. So steps are filed by where they stand, and a decision looks only
at the front of each queue.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Literal

from threadline.journal import entries as e
from threadline.journal.ids import split_attempt_id
from threadline.logic.frames import FanOut, Frame
from threadline.logic.step import Running, Step
from threadline.logic.thread import Thread

FRONT = 50  # how many steps of a queue a decision looks at

Standing = Literal["running", "queued", "retrying", "given up"]


@dataclass(kw_only=True)
class StepTree:
    steps: dict[str, Step] = field(default_factory=dict)
    unfinished: dict[str, Step] = field(default_factory=dict)  # those of `steps` that are still to get a result
    step_count: int = 0
    # Of the unfinished:
    outer: dict[str, Step] = field(default_factory=dict)  # those that are part of no item
    working: dict[str, Step] = field(default_factory=dict)  # those that wait for no ask, resume or other step
    given_up: dict[str, Step] = field(default_factory=dict)  # those that wait for `resume`
    under_way: dict[str, Step] = field(default_factory=dict)
    # Of the items' steps:
    _queued: dict[str, dict[str, Step]] = field(default_factory=dict)  # by outermost map, first come first
    _retrying: list[tuple[datetime, str]] = field(default_factory=list)  # sorted
    _filed: dict[str, tuple[Standing, datetime | None]] = field(default_factory=dict)
    _items: dict[tuple[str, Standing], Counter[str]] = field(default_factory=dict)  # by map: its items' steps
    # What steps have opened, by the step's id:
    threads: dict[str, Thread] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    maps: dict[str, FanOut] = field(default_factory=dict)

    @property
    def busy(self) -> bool:
        """Whether an attempt is under way. Telling people of an ask doesn't count."""
        return any(not step.traits.background for step in self.under_way.values())

    def running(self, step: str, attempt: int) -> Running | None:
        found = self.steps.get(step)
        return found.running if found and found.attempts == attempt else None

    def running_in(self, activity: str) -> list[Running]:
        """The attempts that are under way in an activity, oldest first."""
        if (first := self.running(*split_attempt_id(activity))) and not first.entry.batch:
            return [first]
        found = (step.running for step in self.under_way.values())
        return [running for running in found if running and running.entry.batch == activity]

    def has_ended(self, step: str, attempt: int) -> bool:
        """False for an attempt that is under way, and for one that this state is too early to know."""
        if found := self.steps.get(step):
            return found.attempts >= attempt and not self.running(step, attempt)
        return int(step.removeprefix("s")) <= self.step_count

    def in_order(self) -> list[Step]:
        """The working steps that a decision looks at, oldest first."""
        found = {id: step for id, step in self.outer.items() if id in self.working} | self.under_way
        for queue in self._queued.values():
            found.update(islice(queue.items(), FRONT))
        found.update((id, self.steps[id]) for _, id in self._retrying[:FRONT])
        return sorted(found.values(), key=lambda step: step.number)

    def count_items(self, map: str, standing: Standing, but: Iterable[Standing] = ()) -> int:
        """How many of a map's items have a step that stands so, and none that stands in one of the other ways."""
        own = self._items.get((map, standing), Counter()).keys()
        others = (self._items.get((map, other), Counter()).keys() for other in but)
        return len(own) - len({item for other in others for item in own & other})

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

    def check_step(self, thread: str) -> Step | None:
        return next((step for step in self.children(thread) if step.traits.checks), None)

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
        works = is_open and not (step.opened or step.ask or step.gave_up)
        for index, belongs in (
            (self.outer, is_open and not step.items),
            (self.working, works),
            (self.given_up, is_open and step.gave_up),
            (self.under_way, is_open and step.running),
        ):
            if belongs:
                index[step.id] = step
            else:
                index.pop(step.id, None)
        if not step.items:
            return
        if filed := self._filed.pop(step.id, None):
            self._file(step, *filed, -1)
        if works or step.id in self.given_up:
            standing: Standing = "running" if step.running else "retrying" if step.retry_at else "queued"
            self._filed[step.id] = filed = (standing if works else "given up", step.retry_at)
            self._file(step, *filed, 1)

    def _file(self, step: Step, standing: Standing, retry_at: datetime | None, change: int) -> None:
        for map, item in step.items:
            counts = self._items.setdefault((map, standing), Counter())
            counts[item] += change
            if not counts[item]:
                del counts[item]
            if not counts:
                del self._items[map, standing]
        if standing == "retrying" and retry_at and change > 0:
            insort(self._retrying, (retry_at, step.id))
        elif standing == "retrying" and retry_at:
            del self._retrying[bisect_left(self._retrying, (retry_at, step.id))]
        elif standing == "queued":
            queue = self._queued.setdefault(outermost := step.items[0][0], {})
            if change > 0:
                queue[step.id] = step
            elif queue.pop(step.id) and not queue:
                del self._queued[outermost]

    def note_work(self, id: str) -> None:
        while (step := self.steps.get(id)) and not step.worked:
            step.worked, id = True, step.planned.parent

    def empty(self, step: Step) -> None:
        """Drop what it has opened."""
        self.drop(self.children(step.id))
        for opened in (self.threads, self.frames, self.maps):
            opened.pop(step.id, None)

    def halt(self, step: Step) -> None:
        """It will get no result, if it has none. It stays, since a step under it may go on."""
        self.unfinished.pop(step.id, None)
        self.threads.pop(step.id, None)
        self.sort(step)

    def drop(self, steps: Iterable[Step]) -> None:
        """With all that is under them."""
        for step in list(steps):
            if step.id in self.steps:
                self.empty(step)
                self.halt(step)
                del self.steps[step.id]
                if parent := self.steps.get(step.planned.parent):
                    del parent.children[step.id]
