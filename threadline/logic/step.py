"""A step that has been planned and whose result hasn't been used yet."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadline.journal.entries import MAIN, Attempted, Finished, Planned, Settled
from threadline.journal.kinds import StepKind, Traits
from threadline.journal.records import Difference, Fault
from threadline.journal.values import as_text, dumps
from threadline.logic.snapshots import Pending


@dataclass
class Running:
    entry: Attempted
    run: str
    since: datetime


@dataclass
class Step:
    planned: Planned
    arguments: dict[str, Any] | None  # what runs: the model's, the ask's, or the approver's own
    exact: dict[str, Any] = field(default_factory=dict)  # as in `Asked`
    attempts: int = 0
    failures: int = 0  # since the last resume, or the switch to the fallback model
    losses: int = 0  # attempts that were cut off, which don't count as failures
    began: bool = False  # an attempt that has ended may have run its function
    idempotent: bool = True  # as declared when the last attempt began
    running: Running | None = None
    fault: Fault | None = None  # one that nothing has been decided about yet
    retry_at: datetime | None = None
    fallback: bool = False
    gave_up: str | None = None
    ask: str | None = None
    released: bool = False  # past its breakpoint
    approved: bool = False
    amended: bool = False  # the approver changed the arguments
    rechecked: bool = False  # since the last approval
    rechecked_at: datetime | None = None
    differences: list[Difference] = field(default_factory=list)  # those that its approver was shown
    fields: dict[str, str] | None = None  # the state model that its result was made under
    replaced: frozenset[str] = frozenset()  # fields of its update that an edit has replaced
    result: Finished | Settled | None = None

    @property
    def id(self) -> str:
        return self.planned.step

    @property
    def kind(self) -> StepKind:
        return self.planned.kind

    @property
    def name(self) -> str:
        return self.planned.name

    @property
    def traits(self) -> Traits:
        return self.planned.traits

    @property
    def replies_to_user(self) -> bool:
        """What other agents write is their caller's business."""
        return self.traits.replies and self.planned.thread == MAIN

    def writes(self) -> list[Pending]:
        """A graph step's update, without what an edit has replaced."""
        update = self.result.value if self.result and self.traits.returns_update else None
        if not isinstance(update, dict):  # or the sentence that stands for a lost value
            return []
        return [Pending(self.name, k, v, self.fields or {}) for k, v in update.items() if k not in self.replaced]

    def content(self) -> str:
        """The result, as the model reads it."""
        assert self.result is not None
        text = as_text(self.result.value)
        if isinstance(self.result, Finished) and self.result.error:
            text = f"Error: {text}"
        if self.amended:
            text = f"The approver changed the arguments to {dumps(self.arguments)}. Result: {text}"
        return text


@dataclass
class CutOff:
    """What an attempt that may still return was running on."""

    name: str
    arguments: dict[str, Any] | None
    amended: bool
    cancelled: bool  # as opposed to timed out or lost
    returned: bool = False
    outdated: bool = False  # the state that it read has been edited, and it can be run again


@dataclass
class Read:
    """The latest result of a `fresh_for` tool, for one set of arguments."""

    agent: str
    tool: str
    arguments: dict[str, Any]
    value: Any
    at: datetime
