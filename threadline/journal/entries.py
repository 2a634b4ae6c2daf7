"""Entries: the immutable facts that a journal is made of.

Saved journals must open for ever, and older workers read them too. Never change a default or remove a field,
and list whatever you add in `formats.FORMATS`. docs/format.md has the rules.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from threadline.journal.kinds import TRAITS, StepKind, Traits
from threadline.journal.records import Definition, Fault, Message, OpenAsk, Record, Reply

DEFAULT = "default value"  # the writer of a default that was filled in beside something hidden
BRANCH_END = "(end of branch)"  # where `Goto([])` goes. No step can have this name.
MAIN = ""  # the thread of a session's own agent. An agent used as a tool or step has that step's id.


class Signalled(Record):
    """An entry that a signal caused. Its id makes a second delivery harmless."""

    signal: str | None = None
    by: str | None = None
    sent_at: datetime | None = None


# The session


class Opened(Record):
    type: Literal["opened"] = "opened"
    session: str
    program: str
    kind: Literal["agent", "graph"]
    trace_id: str


class Forked(Signalled):
    """The first entry of a fork's own. Unfinished steps start afresh: attempts, asks and approvals lapse."""

    type: Literal["forked"] = "forked"
    session: str
    trace_id: str
    source: str
    source_trace_id: str
    source_checkpoint: str


class Defined(Record):
    type: Literal["defined"] = "defined"
    version: str
    definition: Definition


class BreakpointsSet(Record):
    type: Literal["breakpoints_set"] = "breakpoints_set"
    before: list[str] = []
    after: list[str] = []


class Failed(Record):
    type: Literal["failed"] = "failed"
    error: str


class Resumed(Signalled):
    type: Literal["resumed"] = "resumed"


class Cancelled(Signalled):
    type: Literal["cancelled"] = "cancelled"
    reason: str | None = None


class Ignored(Signalled):
    """A signal that changed nothing, and why."""

    type: Literal["ignored"] = "ignored"
    name: str
    reason: str
    payload: str  # its start only


# Turns


class Received(Signalled):
    """A message joins the queue. Each gets a turn of its own, in order."""

    type: Literal["received"] = "received"
    message: Message


class TurnStarted(Signalled):
    """An agent takes the oldest queued message, if there is one. A graph begins at its start steps."""

    type: Literal["turn_started"] = "turn_started"


class TurnEnded(Record):
    type: Literal["turn_ended"] = "turn_ended"
    output: Any = None  # an agent's typed answer


class ThreadOpened(Record):
    """An agent starts work as another program's tool or step."""

    type: Literal["thread_opened"] = "thread_opened"
    step: str
    agent: str
    message: Message


class Corrected(Record):
    """The model is told that its answer doesn't fit the agent's output type."""

    type: Literal["corrected"] = "corrected"
    thread: str = MAIN
    text: str


class Instructed(Record):
    """The result of an agent's instructions function."""

    type: Literal["instructed"] = "instructed"
    thread: str = MAIN
    text: str


class Trimmed(Record):
    """From here on the model sees the summary, the pinned message, and the messages from `start`."""

    type: Literal["trimmed"] = "trimmed"
    thread: str = MAIN
    start: int
    pinned: int | None = None  # the request that began the turn, when the cut falls after it
    clip: int | None = None  # the most characters of any one message
    summary: str | None = None


class LimitsRaised(Record):
    type: Literal["limits_raised"] = "limits_raised"
    limits: dict[str, float | None]  # None lifts one


# State


class Edited(Signalled):
    """A person made the changes that follow."""

    type: Literal["edited"] = "edited"
    replaces: list[str] = []  # fields of the round's updates that couldn't be merged, and now won't be


class Migrated(Record):
    """The changes that follow fit the state to its model's new shape."""

    type: Literal["migrated"] = "migrated"
    fields: dict[str, str]


class AnswerWritten(Record):
    """The changes that follow put an ask's answer in its field. After an edit, the edit has replaced the answer."""

    type: Literal["answer_written"] = "answer_written"
    ask: str


class Changed(Record):
    """The effect of a write, so that readers need no reducer."""

    type: Literal["changed"] = "changed"
    field: str
    op: Literal["set", "append", "merge", "remove"]
    value: Any = None
    writer: str  # a step's name, or "input", "edit", "migration" or DEFAULT
    delta: Any = None  # as stored, in place of a value that repeats much of the field. See `changes.whole`.

    def embedded(self) -> Sequence[Record]:
        """An agent's conversation, which only an edit sets. A graph may have a field of the same name."""
        if (self.field, self.writer) == ("messages", "edit") and isinstance(self.value, list):
            with suppress(ValidationError):
                return [Message.model_validate(message) for message in self.value]
        return ()


class WriteKept(Record):
    """A write to a field that today's model lacks. Its reducer is unknown, so it waits until the field is back."""

    type: Literal["write_kept"] = "write_kept"
    field: str
    value: Any = None
    writer: str
    ask: str | None = None  # if the value is an answer


class KeptWritesMerged(Record):
    """The changes that follow merge the writes that were kept for these fields. After an edit, it has replaced them."""

    type: Literal["kept_writes_merged"] = "kept_writes_merged"
    fields: list[str]


class InvariantBroken(Record):
    """One of the program's invariants held before this checkpoint, and doesn't now. The session goes on."""

    type: Literal["invariant_broken"] = "invariant_broken"
    name: str
    detail: str


class InvariantMended(Record):
    type: Literal["invariant_mended"] = "invariant_mended"
    name: str


class Routed(Record):
    """A round of graph steps is merged, and these run next."""

    type: Literal["routed"] = "routed"
    next: list[str] = []
    joins: dict[str, list[str]] = {}  # for each join that still waits, the steps that have arrived


# Steps


class Planned(Record):
    type: Literal["planned"] = "planned"
    step: str
    kind: StepKind
    name: str  # the tool, the graph step, the hook's event, or "model" or "summary"
    thread: str | None = None  # None for steps outside any conversation
    agent: str | None = None  # whose model or tool it is
    call_id: str | None = None
    arguments: dict[str, Any] | None = None  # None for a call whose arguments are not a JSON object
    guards: str | None = None  # for a read that runs again, the approved step that waits for it

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]


class Attempted(Record):
    """An activity is about to be scheduled."""

    type: Literal["attempted"] = "attempted"
    step: str
    attempt: int
    idempotent: bool = True
    timeout: float  # seconds
    model: str | None = None
    task_queue: str | None = None  # where it runs, if not on the session's
    calls: Literal["activity", "workflow"] | None = None  # it runs one of Temporal's, which knows nothing of sessions


class Question(Record):
    """A graph step's `Ask`."""

    text: str
    into: str | None = None
    deadline: float | None = None  # seconds
    has_default: bool = False
    default: Any = None


class Ended(Record):
    step: str
    attempt: int
    started_at: datetime
    ended_at: datetime


class Finished(Ended):
    type: Literal["finished"] = "finished"
    value: Any = None  # a tool's result, or a graph step's update
    error: bool = False  # the value is a ToolError's message
    reply: Reply | None = None
    goto: list[str | Literal["(end of branch)"]] | None = None  # empty ends the graph
    question: Question | None = None
    delta: Any = None  # as stored, in place of an update that repeats much of the state. See `changes.whole`.
    fields: dict[str, str] | None = None  # the state model that a graph step ran with, if it isn't the definition's


class Faulted(Ended):
    type: Literal["faulted"] = "faulted"
    fault: Fault


class Late(Ended):
    """An attempt returned after it had timed out, was cancelled or was taken for lost."""

    type: Literal["late"] = "late"
    name: str
    arguments: dict[str, Any] | None = None  # those that it ran on
    value: Any = None
    error: bool = False
    settles: bool = False  # the step was still open, and the `Finished` that follows gives it this result


class RetrySet(Record):
    type: Literal["retry_set"] = "retry_set"
    step: str
    at: datetime
    fallback: bool = False  # switch to the fallback model
    bare: bool = False  # leave out reasoning items and provider fields, from the messages so far


class GaveUp(Record):
    """The step waits for `resume`."""

    type: Literal["gave_up"] = "gave_up"
    step: str
    error: str


class Settled(Record):
    """A step gets its result without an attempt that gave it."""

    type: Literal["settled"] = "settled"
    step: str
    cause: Literal["invalid", "rejected", "answered", "exhausted", "cancelled", "agent"]
    value: Any = None


# Inside an attempt


class Prompted(Ended):
    """One `ctx.llm` call."""

    type: Literal["prompted"] = "prompted"
    id: str  # unique within the attempt
    model: str
    instructions: str | None = None
    messages: list[Message]
    reply: Reply | None = None
    fault: Fault | None = None


class MemoryRef(Record):
    namespace: list[str]
    key: str
    version: int  # 0 for a key that doesn't exist
    value: Any = None
    written_by: str | None = None  # a session's id
    expires_at: datetime | None = None


class MemoryUsed(Ended):
    """One `ctx.memory` call, with the memories that it read or wrote."""

    type: Literal["memory_used"] = "memory_used"
    id: str  # unique within the attempt
    op: Literal["get", "search", "put", "delete"]
    namespace: list[str]
    query: str | None = None
    items: list[MemoryRef] = []
    conflict: bool = False  # a conditional put that wrote nothing


# Asks


class Asked(Record):
    type: Literal["asked"] = "asked"
    ask: OpenAsk
    exact: dict[str, Any] = {}  # the saved forms of arguments that would change if those shown were validated again


class Decided(Signalled):
    type: Literal["decided"] = "decided"
    ask: str
    verdict: Literal["approve", "reject", "answer", "withdraw"]
    arguments: dict[str, Any] | None = None  # only where the person changed them
    exact: dict[str, Any] = {}  # as in `Asked`, for those arguments
    reason: str | None = None
    value: Any = None
    expired: bool = False  # the deadline decided


class Rechecked(Record):
    """The expired reads behind an approved step ran again. If one changed, a new ask follows."""

    type: Literal["rechecked"] = "rechecked"
    step: str
    changed: bool


Entry = Annotated[
    Opened
    | Forked
    | Defined
    | BreakpointsSet
    | Failed
    | Resumed
    | Cancelled
    | Ignored
    | Received
    | TurnStarted
    | TurnEnded
    | ThreadOpened
    | Corrected
    | Instructed
    | Trimmed
    | LimitsRaised
    | Edited
    | Migrated
    | AnswerWritten
    | Changed
    | WriteKept
    | KeptWritesMerged
    | InvariantBroken
    | InvariantMended
    | Routed
    | Planned
    | Attempted
    | Finished
    | Faulted
    | Late
    | RetrySet
    | GaveUp
    | Settled
    | Prompted
    | MemoryUsed
    | Asked
    | Decided
    | Rechecked,
    Field(discriminator="type"),
]
