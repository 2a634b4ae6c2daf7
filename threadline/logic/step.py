"""A step that has been planned and whose result hasn't been used yet."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from threadline.journal.entries import MAIN, Attempted, Called, Finished, Planned, Question, Settled
from threadline.journal.ids import attempt_id, idempotency_key
from threadline.journal.kinds import StepKind, Traits
from threadline.journal.records import AskDecision, Difference, Fault, Message
from threadline.journal.values import as_text, dumps
from threadline.logic.snapshots import Pending

TOGETHER = " + "  # in a hosted step's name, between the nodes that it runs side by side


@dataclass
class Running:
    entry: Attempted
    run: str
    since: datetime

    @property
    def id(self) -> str:
        return attempt_id(self.entry.step, self.entry.attempt)

    @property
    def activity(self) -> str:
        """The id of the activity that it belongs to, which is that of the activity's first attempt."""
        return self.entry.batch or self.id


@dataclass
class Step:
    planned: Planned
    arguments: dict[str, Any] | None  # what runs: the model's, the ask's, or the approver's own
    exact: dict[str, Any] = field(default_factory=dict)  # as in `Asked`
    attempts: int = 0
    failures: int = 0  # since the last resume, or the switch to the fallback model
    losses: int = 0  # attempts that were cut off, which don't count as failures
    began: bool = False  # an attempt that has ended may have run its function
    inherited: bool = False  # it had begun in the session that this one was forked from
    offered_at: datetime | None = None  # since when it has waited for a worker to begin an attempt
    idempotent: bool = True  # as declared when the last attempt began
    work: str | None = None  # as in its first attempt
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
    question: Question | None = None  # what a tool or an item returned, whose answer is its result
    decisions: list[AskDecision] = field(default_factory=list)
    calls: dict[str, Called] = field(default_factory=dict)  # the latest of each `ctx.once` call, by id
    request: Any = None  # a hosted model call's, whole
    asked_with: tuple[dict[str, Any] | None, ...] = ()  # the arguments that it had at each of its asks
    raised: Any = None  # as in `Fault`, if that is how a hosted call's last attempt ended
    paused: bool = False  # its last attempt ended at a pause inside it
    # Where it is:
    frame: str = MAIN
    items: tuple[tuple[str, str], ...] = ()  # each map and item that it is, or is part of, outermost first
    place: str = ""  # as in "pay_all[17]/kyc": where the steps that it holds are, or else where it is
    opened: bool = False  # its thread, frame or map
    worked: bool = False  # it, or a step under it, has a result or may have had an effect
    children: dict[str, None] = field(default_factory=dict)

    def key(self, trace: str) -> str:
        return idempotency_key(trace, self.id, self.work)

    def afresh(self) -> "Step":
        """As a fork has it. Attempts, asks and approvals lapse, but no function that has returned runs again."""
        if self.question:
            return replace(self, ask=None, gave_up=None)
        if self.traits.inline and self.fault and self.raised:  # its framework has gone on from that exception
            return replace(self)
        fresh = Step(self.planned, self.planned.arguments, calls=self.calls, opened=self.opened, children=self.children)
        fresh.worked = self.worked if self.opened else bool(self.calls)
        fresh.request, fresh.asked_with = self.request, (*self.asked_with, self.arguments)
        fresh.inherited = self.inherited or self.began or bool(self.running)
        return replace(fresh, frame=self.frame, items=self.items, place=self.place)

    @property
    def is_fixed(self) -> bool:
        """Whether a hosted framework lets the call be approved or rejected, and not changed."""
        return bool(self.planned.inline and self.planned.inline.fixed)

    @property
    def unsettled_call(self) -> Called | None:
        """One that began and has no result, so that a person must say what happened."""
        return next((call for call in self.calls.values() if call.outcome == "unknown" and not call.idempotent), None)

    @property
    def number(self) -> int:
        return int(self.planned.step[1:])

    @property
    def item(self) -> str:
        """The innermost item that it is, or is part of. MAIN if there is none."""
        return self.items[-1][1] if self.items else MAIN

    @property
    def takes_breakpoints(self) -> bool:
        planned = self.planned
        if self.traits.inline:
            return self.traits.calls_tool and not planned.guards
        return not (planned.guards or planned.map or planned.undoes or self.traits.background)

    def is_among(self, breakpoints: list[str]) -> bool:
        names = self.name.split(TOGETHER) if self.traits.hosts else [self.name]
        return self.takes_breakpoints and any(name in breakpoints for name in names)

    @property
    def id(self) -> str:
        return self.planned.step

    @property
    def kind(self) -> StepKind:
        return self.planned.kind

    @property
    def name(self) -> str:
        return self.planned.name

    @cached_property
    def traits(self) -> Traits:
        return self.planned.traits

    @property
    def replies_to_user(self) -> bool:
        """What other agents write is their caller's business."""
        if self.planned.inline:
            return self.planned.inline.speaks
        return self.traits.replies and self.planned.thread == MAIN

    def writes(self) -> list[Pending]:
        """A graph step's update, without what an edit has replaced."""
        update = self.result.value if self.result and self.traits.returns_update else None
        if not isinstance(update, dict):  # or the sentence that stands for a lost value
            return []
        return [Pending(self.name, k, v, self.fields or {}) for k, v in update.items() if k not in self.replaced]

    def message(self) -> Message:
        """A call's result, for its thread."""
        files = self.result.files if isinstance(self.result, Finished) else []
        return Message(role="tool", content=self.content(), tool_call_id=self.planned.call_id, files=files)

    def content(self) -> str:
        """The result, as the model reads it."""
        assert self.result is not None
        text = as_text(self.result.value)
        if isinstance(self.result, Finished) and self.result.error:
            text = f"Error: {text}"
        return self.amendment + text

    @property
    def amendment(self) -> str:
        return f"The approver changed the arguments to {dumps(self.arguments)}. Result: " if self.amended else ""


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
