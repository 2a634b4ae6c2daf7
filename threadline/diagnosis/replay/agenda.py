"""What a replay does next. Items begin, steps end and waits are answered in the record's order."""

import heapq
import math
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from threadline.diagnosis.replay.recording import Pasts
from threadline.journal import entries as e
from threadline.journal.records import OpenAsk
from threadline.logic.engine.steps import ready
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.waits import Wait, Waits

Target = Step | Wait  # for a map's step, its next item


@dataclass
class HeldWaits(Waits):
    """A deadline passes only where the record says that it did."""

    expiring: str | None = None

    def due(self, now: datetime) -> list[str]:
        return [self.expiring] if self.expiring else []

    def put_first(self, ask: OpenAsk) -> None:
        """Of the waits for one event, this one gets the next."""
        if ask.event and next(iter(self.by_event[ask.event])) != ask.id:
            self.by_event[ask.event] = {ask.id: None} | self.by_event[ask.event]


class Agenda:
    """A step that is ready is taken out of the engine's sight until its time, so that each decision stays small."""

    def __init__(self, state: State, pasts: Pasts) -> None:
        self._state, self._pasts = state, pasts
        self._heap: list[tuple[float, int, str]] = []  # with the id of a step or a wait
        self._listed: set[str] = set()
        self._at_limit: list[str] = []
        self._ties = count()

    def follow(self, entries: list[e.Entry]) -> None:
        """Give it the entries of each decision."""
        state = self._state
        if not state.waits.causes["limit"]:
            while self._at_limit:
                self._add(self._at_limit.pop())
        for entry in entries:
            match entry:
                case e.Asked():
                    self._add(entry.ask.id)
                case e.MapOpened():
                    self._add(entry.step)

    def take_ready(self) -> bool:
        """Returns whether that has brought steps into the engine's sight which it has yet to prepare."""
        state, front = self._state, self._state.in_order()
        for step in front:
            if ready(state, step):
                step.began |= self._pasts.of(step.id).began
                del state.unfinished[step.id]
                state.sort(step)  # out of every queue, until it is sorted again
                state.unfinished[step.id] = step
                self._add(step.id)
        return not {step.id for step in state.in_order()} <= {step.id for step in front}

    def release(self) -> None:
        """Show the engine all its steps again, as an edit or a resume needs."""
        for step in self._state.unfinished.values():
            self._state.sort(step)
            self._add(step.id)

    def skip(self) -> None:
        """Leave the first as it is for good."""
        heapq.heappop(self._heap)

    def first(self) -> tuple[float, Target | None]:
        """What has been dealt with leaves the list here, or moves on to its next vote or item."""
        state = self._state
        while self._heap:
            listed, _, id = self._heap[0]
            order, target = self._find(id)
            if target is not None and order == listed:
                if id not in state.maps or not state.waits.causes["limit"]:
                    return order, target
                self._at_limit.append(id)
            heapq.heappop(self._heap)
            self._listed.remove(id)
            if step := state.steps.get(id):
                state.sort(step)
            if order != listed:
                self._add(id)
        return math.inf, None

    def _add(self, id: str) -> None:
        order, target = self._find(id)
        if target is not None and id not in self._listed:
            self._listed.add(id)
            heapq.heappush(self._heap, (order, next(self._ties), id))

    def _find(self, id: str) -> tuple[float, Target | None]:
        """With the place of its answer in the record. Only a model call, a check or a read needs none."""
        state = self._state
        if (wait := state.waits.open.get(id)) and (decisions := self._pasts.decisions(wait)):
            return decisions[0].order, wait
        if (step := state.unfinished.get(id)) is None:
            return math.inf, None
        past = self._pasts.of(id)
        if fan := state.maps.get(id):
            order = past.item(fan.planned).planned
            can_plan = fan.planned < fan.count and not (step.gave_up or fan.stale)
            return order, step if can_plan and order < math.inf else None
        if not ready(state, step):
            return math.inf, None
        if step.traits.background or step.traits.summarises or (step.traits.checks and not past.step):
            return -1, step
        if past.result:
            return past.result.order, step
        return math.inf, step if step.traits.replies or step.traits.checks or step.planned.guards else None
