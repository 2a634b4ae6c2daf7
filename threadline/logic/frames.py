"""A graph's values and progress. One frame serves the session's own graph, a subgraph and a mapped item alike."""

from dataclasses import dataclass, field, replace
from typing import Any

from threadline.journal import changes, entries as e, tags
from threadline.journal.records import Approvers, AskDecision, Failure, OpenAsk
from threadline.journal.values import same
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.spelling import Fields
from threadline.logic.snapshots import Pending, Snapshot, defaults_after
from threadline.logic.waits import Wait


@dataclass(kw_only=True)
class Frame:
    owner: str = e.MAIN  # the step that runs it
    graph: str = ""  # its name. Empty for the session's own.

    values: dict[str, Any] = field(default_factory=dict)  # a graph's fields, or an agent's `context`
    fields: Fields | None = None  # the shape that `values` was last fitted to
    field_types: Fields = field(default_factory=dict)  # the latest of every field that it has ever had
    snapshots: list[Snapshot] = field(default_factory=list)  # for writes from before a migration, while any may wait
    defaults: dict[str, list[Path]] = field(default_factory=dict)  # by field: filled in, and not written since
    written_since_hidden: dict[str, set[str]] = field(default_factory=dict)  # for each field that the model lacks
    kept_writes: list[e.WriteKept] = field(default_factory=list)

    round: list[str] = field(default_factory=list)  # the steps that merge together
    routed: bool = False  # it has its first steps
    next: list[str] = field(default_factory=list)
    joins: dict[str, list[str]] = field(default_factory=dict)
    graph_steps: int = 0  # in this run
    pauses: list[Wait] = field(default_factory=list)  # what merged steps returned, until the answer is written
    approved: list[Wait] = field(default_factory=list)  # those that cover fields, while the approval stands
    doubted: list[Wait] = field(default_factory=list)  # void, and due again unless the next step asks the same
    decisions: list[AskDecision] = field(default_factory=list)
    approvers: Approvers | None = None  # of the latest `Approval` that this run has passed
    failures: dict[str, Failure] = field(default_factory=dict)  # by the `on_error` step that is to be told
    undoable: dict[str, str] = field(default_factory=dict)  # by name, the latest of each step that has an undo
    aborted: e.Aborted | None = None  # until its undos have run

    def snapshot(self) -> Snapshot:
        defaults = [path for paths in self.defaults.values() for path in paths]
        return Snapshot(self.fields, dict(self.field_types), changes.detached(self.values), defaults)

    def copy(self) -> "Frame":
        """Its values as they are now, with all that fitting them to a later model takes."""
        return Frame(
            owner=self.owner,
            graph=self.graph,
            values=changes.detached(self.values),
            fields=self.fields,
            field_types=dict(self.field_types),
            defaults=dict(self.defaults),
            written_since_hidden={name: set(names) for name, names in self.written_since_hidden.items()},
            kept_writes=list(self.kept_writes),
            decisions=list(self.decisions),
        )

    def answered(self) -> list[tuple[OpenAsk, Any]]:
        """The answers that were given, and are not yet written."""
        return [(wait.ask, wait.answer.value) for wait in self.pauses if wait.ask and wait.answer]

    def pause(self, ask: str) -> Wait | None:
        return next((wait for wait in self.pauses if wait.ask and wait.ask.id == ask), None)

    def covered(self, wait: Wait) -> dict[str, Any]:
        """The values of the fields that it covers. If one is gone, it may be any that the model has gained since."""
        known, names = self.fields or {}, wait.question.covers if wait.question else []
        if not all(name in known for name in names):
            names = [*names, *([name for name in known if name not in wait.fields] or known)]
        return {name: tags.untagged(self.values[name]) for name in names if name in known and name in self.values}

    @property
    def is_unconfirmed(self) -> bool:
        """Whether something that was approved has been changed, and not yet approved again."""
        return any(wait.again for wait in self.pauses)

    # The fold

    def begin(self) -> None:
        self.routed, self.graph_steps, self.approved, self.decisions = False, 0, [], []
        self.approvers, self.failures, self.undoable = None, {}, {}

    def stop(self) -> None:
        self.next, self.joins, self.pauses, self.approved, self.doubted = [], {}, [], [], []

    def migrate(self, entry: e.Migrated) -> None:
        if self.round or self.pauses or self.kept_writes:
            self.snapshots = [*(s for s in self.snapshots if s.fields != self.fields), self.snapshot()]
        hiding = self.values.keys() - entry.fields.keys()
        self.written_since_hidden = {name: self.written_since_hidden.get(name, set()) for name in hiding}
        self.fields = entry.fields
        self.field_types |= entry.fields

    def forget_models(self) -> None:
        """Call this where every update and answer so far has been written."""
        if not self.kept_writes:
            self.snapshots = []

    def note_merged(self, write: Pending) -> None:
        for snapshot in self.snapshots:
            if snapshot.fields == write.model != self.fields:
                snapshot.since.append(write)

    def write_answer(self, id: str) -> None:
        wait = self.pause(id)
        assert wait and wait.ask and wait.answer
        self.pauses.remove(wait)
        self.note_merged(Pending(wait.asker, wait.ask.into or "", wait.answer.value, wait.fields, id))

    def change(self, entry: e.Changed) -> None:
        if marks := defaults_after(self.defaults.pop(entry.field, []), self.values, entry):
            self.defaults[entry.field] = marks
        fitting = entry.writer in (e.DEFAULT, "migration")
        for written in () if fitting else self.written_since_hidden.values():
            written.add(entry.field)
        standing = [(wait, self.covered(wait)) for wait in self.approved if not fitting and not _answers(entry, wait)]
        changes.apply(self.values, entry)
        for wait, before in standing:
            if not same(before, self.covered(wait)):
                # Steps' updates merge while their round is open. All else comes from outside.
                self._void(wait, ask_again=entry.writer == "edit" or not self.round)

    def _void(self, wait: Wait, ask_again: bool) -> None:
        """A step may go on to change what was approved, as a loop does. A person or an event may not."""
        assert wait.ask
        self.approved.remove(wait)
        self.decisions = [decision for decision in self.decisions if decision.ask != wait.ask.id]
        if ask_again:
            due = self.doubted if self.next == [wait.asker] and not self.round else self.pauses
            due.append(replace(wait, ask=None, answer=None, again=True))


def _answers(entry: e.Changed, wait: Wait) -> bool:
    return wait.ask is not None and (entry.writer, entry.field) == (wait.asker, wait.ask.into)


@dataclass(slots=True)
class ItemResult:
    value: Any = None  # with tags
    fields: Fields | None = None  # the state model of the map's graph when the value was made
    frame: Frame | None = None  # in place of a value, a graph's last state
    aborted: bool = False


@dataclass
class FanOut:
    """A map's items and their results."""

    count: int
    items: Any  # a list, or the sentence that stands for a lost one
    into: str | None  # as it was when the map opened
    planned: int = 0
    results: dict[int, ItemResult] = field(default_factory=dict)
    aborted: int = 0
    stale: bool = False  # its graph's state has changed since the items were read
    converted: bool = False  # and not only by gaining fields


@dataclass
class Undo:
    """A finished step that has an undo."""

    step: str
    name: str
    items: tuple[str, ...]  # those that it was part of
    place: str
    frame: Frame  # as the step left it
    writes: list[Pending]  # its update, until its round is merged into `frame`
