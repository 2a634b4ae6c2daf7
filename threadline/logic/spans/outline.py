"""What a trace needs to know of a session's open steps. Unlike the whole state, it holds no values or messages."""

from collections import Counter
from dataclasses import dataclass, field

from threadline.journal import entries as e
from threadline.logic.spans.span import Value
from threadline.logic.step import Step
from threadline.logic.step_tree import StepTree

Where = dict[str, Value | None]


@dataclass
class Outline(StepTree):
    programs: dict[str, str] = field(default_factory=dict)  # by step, the agent or graph that it has started
    counts: dict[str, Counter[str]] = field(default_factory=dict)  # of each open map's items
    failing: dict[str, set[str]] = field(default_factory=dict)  # by step, its children that wait for `resume`
    fitted: set[str] = field(default_factory=set)  # the frames whose shape has been recorded
    undoable: set[str] = field(default_factory=set)  # the names of steps that have an undo
    finished: dict[str, Where] = field(default_factory=dict)  # where such steps of this turn were
    hooks: dict[str, Where] = field(default_factory=dict)  # for each open call of `on_ask`, where its ask is
    kept: set[str] = field(default_factory=set)  # the steps that an abort sees through

    def plan(self, planned: e.Planned) -> None:
        self.plant(planned)
        if planned.map:
            self.counts[planned.map]["begun"] += 1

    def open(self, entry: e.ThreadOpened | e.FrameOpened | e.MapOpened) -> None:
        self.steps[entry.step].opened = True
        if isinstance(entry, e.MapOpened):
            self.counts.setdefault(entry.step, Counter())["total"] = entry.count
        else:
            self.programs[entry.step] = entry.agent if isinstance(entry, e.ThreadOpened) else entry.graph

    def end(self, id: str, aborted: bool = False) -> None:
        step = self.steps[id]
        if step.planned.map:
            self.counts[step.planned.map]["aborted" if aborted else "done"] += 1
        if step.place and step.name in self.undoable:
            self.finished[id] = self.where(id)
        self.mend(id)
        for gone in (step, *self.under(id)):
            for table in (self.programs, self.counts, self.failing, self.hooks):
                table.pop(gone.id, None)
            self.fitted.discard(gone.id)
        self.drop([step])

    def reset(self, id: str) -> None:
        for gone in self.under(id):
            self.programs.pop(gone.id, None)
            self.fitted.discard(gone.id)
        self.fitted.discard(id)
        self.counts.pop(id, None)
        self.empty(self.steps[id])
        self.steps[id].opened = False

    def stop(self, scope: str, keeps: list[str]) -> list[Step]:
        """Halt the steps inside a frame that hold none of `keeps`, and return them."""
        self.kept.update(keeps)
        going_on = {step.id for id in keeps for step in self.around(id)}
        stopped = [step for step in self.under(scope) if step.id in self.unfinished and step.id not in going_on]
        for step in reversed(stopped):  # inner steps first, while those around them are still known to be failing
            self.mend(step.id)
            self.halt(step)
            if step.planned.map:
                self.counts[step.planned.map]["cancelled"] += 1
        return stopped

    def around(self, id: str) -> list[Step]:
        """A step and those that hold it, innermost first."""
        return [self.steps[id], *self.around(self.steps[id].planned.parent)] if id in self.steps else []

    def fail(self, id: str) -> None:
        self.failing.setdefault(id, set())
        for step in self.around(id):
            self.failing.setdefault(step.planned.parent, set()).add(step.id)

    def mend(self, id: str) -> None:
        """Nothing in this step waits for `resume` any more."""
        for step in self.around(id) if id in self.failing else ():
            del self.failing[step.id]
            (others := self.failing.get(step.planned.parent, set())).discard(step.id)
            if others or step.planned.parent not in self.failing:
                return

    def where(self, id: str | None) -> Where:
        """The attributes that say which subgraph and item a step is part of. An undo is where its step was."""
        if (step := self.steps.get(id or "")) is None:
            return {}
        if step.id in self.hooks:
            return self.hooks[step.id]
        if step.planned.undoes in self.finished:
            return self.finished[step.planned.undoes]
        found: Where = {"threadline.place": step.place or None}
        if step.items:
            item = self.steps[step.item].planned
            found |= {"threadline.map": item.map, "threadline.item": item.index}
        return found

    def progress(self, map: str, paused: bool) -> Where:
        """As a map's span ends. No item is running then: each that is still open has failed, waits or is stopped."""
        counts = self.counts[map]
        failed = len(self.failing.get(map, ()))
        numbers = {name: counts[name] for name in ("done", "aborted", "cancelled")} | {"failed": failed, "waiting": 0}
        numbers["waiting" if paused else "cancelled"] += counts["begun"] - sum(numbers.values())
        numbers["total"] = counts["total"]
        return {f"threadline.items.{name}": number for name, number in numbers.items()}
