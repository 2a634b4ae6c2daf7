"""Entries: the immutable facts that a journal is made of.

Saved journals must open for ever, and older workers read them too. Never change a default or remove a field,
and list whatever you add in `formats.FORMATS`. docs/format.md has the rules.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from threadline.journal.kinds import INLINE_TRAITS, TRAITS, StepKind, Traits
from threadline.journal.records import (
    Approvers,
    Attachments,
    Definition,
    Fault,
    IfBusy,
    Message,
    OpenAsk,
    Record,
    Reply,
)

DEFAULT = "default value"  # the writer of a default that was filled in beside something hidden
BRANCH_END = "(end of branch)"  # where `Goto([])` goes. No step can have this name.
EVENT_ID = "event:"  # how the id of an event's signal begins, if it has a message id
MAIN = ""  # the thread of a session's own agent, or the frame of its own graph. An inner one has its step's id.


class Signalled(Record):
    """An entry that a signal caused. Its id makes a second delivery harmless."""

    signal: str | None = None
    """The signal's id."""
    by: str | None = None
    """Who sent it."""
    sent_at: datetime | None = None
    verified: bool = False
    """`by`, and any roles, come from a sign-in."""
    traceparent: str | None = None
    """The span that its sender was in, as W3C Trace Context writes it."""

    @property
    def sender(self) -> dict[str, Any]:
        """Who acted and when, for an entry that follows from this one."""
        return {"by": self.by, "sent_at": self.sent_at, "verified": self.verified}


class Framed(Record):
    """An entry about one graph's values or progress: the session's own, a subgraph or a mapped item."""

    frame: str = MAIN
    """The id of the subgraph's or the item's step. Empty for the session's own graph."""


# The session


class Opened(Record):
    """The first entry of a session."""

    type: Literal["opened"] = "opened"
    session: str
    program: str
    kind: Literal["agent", "graph"]
    trace_id: str
    labels: dict[str, str] = {}
    """The session's labels. A fork has its source's."""


class Forked(Signalled):
    """The first entry of a fork's own. Unfinished steps start afresh: attempts, asks and approvals lapse."""

    type: Literal["forked"] = "forked"
    session: str
    trace_id: str
    source: str
    source_trace_id: str
    source_checkpoint: str


class Defined(Record):
    """The session goes on with this definition of its program."""

    type: Literal["defined"] = "defined"
    version: str
    definition: Definition


class BreakpointsSet(Record):
    """The session's breakpoints are now these."""

    type: Literal["breakpoints_set"] = "breakpoints_set"
    before: list[str] = []
    after: list[str] = []


class Failed(Record):
    """The session has failed, and waits for `resume`."""

    type: Literal["failed"] = "failed"
    error: str
    partial: bool = False
    """Only items of maps have failed, and the other items go on."""


class Resumed(Signalled):
    """Someone has told the session to go on."""

    type: Literal["resumed"] = "resumed"
    skip: bool = False
    """The entries that follow end the items and undos that had failed."""


class Cancelled(Signalled):
    """The turn has ended early."""

    type: Literal["cancelled"] = "cancelled"
    reason: str | None = None
    interrupted: bool = False
    """A queued message ended it, and stays to get the next turn."""


class Aborted(Signalled):
    """Work stops in a frame and those inside it, and their finished steps are to be undone.

    Then comes `Cancelled`, or for a mapped item, `Settled`.
    """

    type: Literal["aborted"] = "aborted"
    scope: str = MAIN
    reason: str | None = None
    keeps: list[str] = []
    """The steps that are seen through first."""
    not_undone: list[str] = []
    """The steps that have an undo and had failed, so that nobody knows what they did."""


class Undone(Record):
    """An undo has finished, and the changes before this merged its update."""

    type: Literal["undone"] = "undone"
    step: str


class Ignored(Signalled):
    """A signal that changed nothing, and why."""

    type: Literal["ignored"] = "ignored"
    name: str
    reason: str
    payload: str
    """The start of what it carried."""


# Turns


class Received(Signalled):
    """A message joins the queue. It gets a turn of its own, in order, unless it joins another's."""

    type: Literal["received"] = "received"
    message: Message
    if_busy: IfBusy = "queue"
    answers: str | None = None
    """The tool's question that was open when it came."""
    history: list[Message] = []
    """The conversation that the session opens with."""


class Joined(Record):
    """A queued message becomes part of the turn that is under way: as its next message, or as an ask's answer."""

    type: Literal["joined"] = "joined"
    message: int
    """Its number among the session's, from 1."""
    ask: str | None = None


class HandedOff(Record):
    """Another agent has the conversation, once the last reply's calls all have their results."""

    type: Literal["handed_off"] = "handed_off"
    thread: str = MAIN
    agent: str
    step: str | None = None
    """The call that asked for it. None for an edit."""


class TurnStarted(Signalled):
    """An agent takes the oldest queued message, if there is one. A graph begins at its start steps."""

    type: Literal["turn_started"] = "turn_started"


class TurnEnded(Record):
    """An agent has answered, or a graph has finished."""

    type: Literal["turn_ended"] = "turn_ended"
    output: Any = None
    """An agent's typed answer."""


class ThreadOpened(Record):
    """An agent starts work as another program's tool or step."""

    type: Literal["thread_opened"] = "thread_opened"
    step: str
    agent: str
    message: Message


class FrameOpened(Record):
    """A graph starts work as another's step or item. The changes that follow are its input."""

    type: Literal["frame_opened"] = "frame_opened"
    step: str
    graph: str


class MapOpened(Record):
    """A map has its items. It comes again after an edit or a migration, for those that haven't begun."""

    type: Literal["map_opened"] = "map_opened"
    step: str
    count: int
    items: Any = None
    """The list, with tags for its types. None where the items are as before."""
    into: str | None = None


class Reset(Record):
    """An edit has changed the input of a subgraph, a map or an agent that had done nothing, so it opens again."""

    type: Literal["reset"] = "reset"
    step: str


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
    pinned: int | None = None
    """The request that began the turn, when the cut falls after it."""
    clip: int | None = None
    """The most characters of any one message."""
    summary: str | None = None


class LimitsRaised(Record):
    """A person has raised the session's limits."""

    type: Literal["limits_raised"] = "limits_raised"
    limits: dict[str, float | None]
    """The new limits, by name. Another agent's or graph's is named as in "steps of payer". None lifts one."""


# State


class Edited(Signalled):
    """A person made the changes that follow."""

    type: Literal["edited"] = "edited"
    replaces: list[str] = []
    """Fields of the round's updates that couldn't be merged, and now won't be."""


class Migrated(Framed):
    """The changes that follow fit the state to its model's new shape."""

    type: Literal["migrated"] = "migrated"
    fields: dict[str, str]


class AnswerWritten(Framed):
    """The changes that follow put an ask's answer in its field. After an edit, the edit has replaced the answer."""

    type: Literal["answer_written"] = "answer_written"
    ask: str


class Changed(Framed):
    """The effect of a write, so that readers need no reducer."""

    type: Literal["changed"] = "changed"
    field: str
    op: Literal["set", "append", "merge", "remove"]
    value: Any = None
    writer: str
    """A step's name, or "input", "edit", "migration" or "default value"."""
    delta: Any = None
    """As stored, in place of a value that repeats much of the field."""

    def embedded(self) -> Sequence[Record]:
        """An agent's conversation, which only an edit sets. A graph may have a field of the same name."""
        if (self.field, self.writer) == ("messages", "edit") and isinstance(self.value, list):
            with suppress(ValidationError):
                return [Message.model_validate(message) for message in self.value]
        return ()


class WriteKept(Framed):
    """A write to a field that today's model lacks. Its reducer is unknown, so it waits until the field is back."""

    type: Literal["write_kept"] = "write_kept"
    field: str
    value: Any = None
    writer: str
    ask: str | None = None
    """The ask, if the value is its answer."""


class KeptWritesMerged(Framed):
    """The changes that follow merge the writes that were kept for these fields. After an edit, it has replaced them."""

    type: Literal["kept_writes_merged"] = "kept_writes_merged"
    fields: list[str]


class InvariantBroken(Record):
    """One of the program's invariants held before this checkpoint, and doesn't now. The session goes on."""

    type: Literal["invariant_broken"] = "invariant_broken"
    name: str
    detail: str


class InvariantMended(Record):
    """An invariant that was broken holds again."""

    type: Literal["invariant_mended"] = "invariant_mended"
    name: str


class Routed(Framed):
    """A round of graph steps is merged, and these run next."""

    type: Literal["routed"] = "routed"
    next: list[str] = []
    joins: dict[str, list[str]] = {}
    """For each join that still waits, the steps that have arrived."""


# Hosted programs


class Given(Record):
    """What a hosted framework gets with its next turn: a graph's input, or messages that close a cancelled turn."""

    type: Literal["given"] = "given"
    input: dict[str, Any] = {}
    messages: list[Message] = []


class Saved(Record):
    """A hosted framework's own state, with its conversation. The changes that follow show its other values."""

    type: Literal["saved"] = "saved"
    framework: str
    step: str | None = None
    """The step that saved it. None for an edit or an import."""
    value: Any = None
    delta: Any = None
    """In place of the value, its difference from the last."""
    keeps: int = 0
    """How many messages of the conversation stay."""
    messages: list[Message] = []
    """The messages that follow those."""
    next: list[str] = []
    agent: str | None = None
    """The agent that has the conversation."""
    imported: bool = False


class Stopped(Record):
    """Why a hosted step is about to finish, if not only to let the next begin."""

    type: Literal["stopped"] = "stopped"
    step: str
    saves: int
    """The number of the session's `Saved` entries. It counts only on top of those."""
    waits: list[str] = []
    """The calls that couldn't go on."""
    ends_turn: bool = False
    reply: str | None = None
    output: Any = None
    blocked: bool = False


# Steps


class InlineCall(Record):
    """What is known of a call or a pause that a hosted framework has come to."""

    key: str
    """What it is found by when its code runs again. It begins with its scope and a dot."""
    inside: str | None = None
    """The step of the tool that it is made in."""
    needs_approval: bool = False
    """Whether the framework's own rule asks for approval."""
    hint: str | None = None
    """What that rule tells the approver."""
    fixed: bool = False
    """It allows no change of the arguments."""
    ahead: bool = False
    """The framework asked for approval before it came to the call."""
    instead_of: str | None = None
    """A call of the same tool that this code made when it last ran, and didn't now."""
    speaks: bool = False
    """Its text is streamed."""
    request: Any = None
    """A model call's instructions, tools and messages."""
    delta: Any = None
    """In place of `request`, its difference from the same agent's last."""


class Planned(Framed):
    """A step is to run. Later entries name it by the id in `step`."""

    type: Literal["planned"] = "planned"
    step: str
    kind: StepKind
    name: str
    """The tool, the graph step, the hook's event, or "model" or "summary"."""
    thread: str | None = None
    """The conversation that it is part of, which is empty for the session's own. None for steps outside any."""
    agent: str | None = None
    """The agent whose model or tool it is."""
    call_id: str | None = None
    arguments: dict[str, Any] | None = None
    """A call's arguments. None if they are not a JSON object."""
    guards: str | None = None
    """For a read that runs again, the approved step that waits for it."""
    map: str | None = None
    """For an item, its map's step."""
    index: int | None = None
    undoes: str | None = None
    """For an undo, the step that had finished."""
    inline: InlineCall | None = None

    @property
    def parent(self) -> str:
        """The step whose work it is part of, or MAIN."""
        return self.map or self.thread or self.frame

    @property
    def traits(self) -> Traits:
        return (INLINE_TRAITS if self.inline else TRAITS)[self.kind]


class Attempted(Record):
    """An attempt is about to begin."""

    type: Literal["attempted"] = "attempted"
    step: str
    attempt: int
    idempotent: bool = True
    timeout: float
    """In seconds."""
    model: str | None = None
    task_queue: str | None = None
    """Where it runs, if not on the session's task queue."""
    calls: Literal["activity", "workflow"] | None = None
    """Set where it runs a plain Temporal activity or workflow."""
    within: str | None = None
    """For a hosted call, which has no activity: the id of the attempt that makes it."""
    batch: str | None = None
    """Where it shares an activity: the id of that activity's first attempt."""
    work: str | None = None
    """A digest of what the step is given, which is then part of its idempotency key."""


class Question(Record):
    """The `Ask`, `Wait` or `Sleep` that a step returned."""

    text: str
    into: str | None = None
    deadline: float | None = None
    """In seconds."""
    has_default: bool = False
    default: Any = None
    kind: Literal["question", "event", "sleep"] = "question"
    event: str | None = None
    until: datetime | None = None
    """A time, in place of `deadline`."""
    approvers: Approvers | None = None
    covers: list[str] = []
    is_result: bool = False
    """It is a tool's or an item's, so the step has no result until the answer gives it one."""


class Ended(Record):
    """An entry about the end of an attempt, or of a call inside one."""

    step: str
    attempt: int
    started_at: datetime
    ended_at: datetime


class Finished(Ended):
    """An attempt has given its step a result."""

    type: Literal["finished"] = "finished"
    value: Any = None
    """A tool's result, a graph step's update, or the text that a check puts in a message."""
    error: bool = False
    """The value is a `ToolError`'s message."""
    reply: Reply | None = None
    goto: list[str | Literal["(end of branch)"]] | None = None
    """The steps to run next. An empty list ends the graph."""
    question: Question | None = None
    delta: Any = None
    """As stored, in place of an update that repeats much of the state."""
    fields: dict[str, str] | None = None
    """The state model that a graph step ran with, if it isn't the definition's."""
    abort: str | None = None
    """The reason, if the step returned an `Abort`."""
    files: Attachments = []
    """The files that a tool returned, or a message's as its check has changed them."""
    blocked: bool = False
    """A check stopped the message, and the value is the reply."""
    saved: Any = None
    """A hosted call's result in its framework's own form."""


class Faulted(Ended):
    """An attempt has ended with no result."""

    type: Literal["faulted"] = "faulted"
    fault: Fault
    kept: str | None = None
    """Of an interrupted reply, the text that had been streamed."""


class Late(Ended):
    """An attempt returned after it had timed out, was cancelled or was taken for lost."""

    type: Literal["late"] = "late"
    name: str
    arguments: dict[str, Any] | None = None
    """The arguments that it ran on."""
    value: Any = None
    error: bool = False
    settles: bool = False
    """The step was still open, and the `Finished` that follows gives it this result."""


class RetrySet(Record):
    """A step will be tried again, at the time `at`."""

    type: Literal["retry_set"] = "retry_set"
    step: str
    at: datetime
    fallback: bool = False
    """Switch to the fallback model."""
    bare: bool = False
    """Leave out reasoning items and provider fields, from the messages so far."""


class GaveUp(Record):
    """A step won't be tried again until `resume`."""

    type: Literal["gave_up"] = "gave_up"
    step: str
    error: str


class Settled(Record):
    """A step gets its result without an attempt that gave it."""

    type: Literal["settled"] = "settled"
    step: str
    cause: Literal[
        "invalid",
        "rejected",
        "answered",
        "exhausted",
        "cancelled",
        "agent",
        "graph",
        "map",
        "aborted",
        "failed",
        "handoff",
    ]
    value: Any = None


# Inside an attempt


class Prompted(Ended):
    """One `ctx.llm` call."""

    type: Literal["prompted"] = "prompted"
    id: str
    """Unique within the attempt."""
    model: str
    instructions: str | None = None
    messages: list[Message]
    reply: Reply | None = None
    fault: Fault | None = None


class Called(Ended):
    """One `ctx.once` call."""

    type: Literal["called"] = "called"
    id: str
    """The same in each attempt of its step."""
    number: int = 1
    """How often it has begun."""
    name: str
    arguments: dict[str, Any] = {}
    """The arguments. Positional ones are under "0", "1" and so on."""
    idempotent: bool = False
    # "refused": it is known to have done nothing, or may run again. Only the fold makes one "answered".
    outcome: Literal["unknown", "returned", "refused", "answered"] = "unknown"
    """It is "refused" if it is known to have done nothing, or may run again. "answered" is never stored."""
    value: Any = None
    """The result, with tags for its types."""
    error: str | None = None

    @property
    def has_result(self) -> bool:
        """Whether it returned, or a person has given its result."""
        return self.outcome in ("returned", "answered")


class MemoryRef(Record):
    """A memory, as a call read or wrote it."""

    namespace: list[str]
    key: str
    version: int
    """0 for a key that doesn't exist."""
    value: Any = None
    written_by: str | None = None
    """The id of the session that wrote it."""
    expires_at: datetime | None = None


class MemoryUsed(Ended):
    """One `ctx.memory` call, with the memories that it read or wrote."""

    type: Literal["memory_used"] = "memory_used"
    id: str
    """Unique within the attempt."""
    op: Literal["get", "search", "put", "delete"]
    namespace: list[str]
    query: str | None = None
    items: list[MemoryRef] = []
    conflict: bool = False
    """A conditional put that wrote nothing."""


# Asks


class Asked(Framed):
    """An ask or a wait has opened."""

    type: Literal["asked"] = "asked"
    ask: OpenAsk
    exact: dict[str, Any] = {}
    """The saved forms of arguments that would change if those shown were validated again."""


class Decided(Signalled):
    """An ask or a wait is over, with this verdict."""

    type: Literal["decided"] = "decided"
    ask: str
    verdict: Literal["approve", "reject", "answer", "withdraw"]
    arguments: dict[str, Any] | None = None
    """The call's arguments, only where the person changed them."""
    exact: dict[str, Any] = {}
    """As in `Asked`, for those arguments."""
    reason: str | None = None
    value: Any = None
    expired: bool = False
    """The deadline decided."""
    roles: list[str] = []
    event: int | None = None
    """The number of the kept event that is the answer."""


class Voted(Signalled):
    """One approval of several. The last is a `Decided`."""

    type: Literal["voted"] = "voted"
    ask: str
    verdict: Literal["approve", "answer"]
    reason: str | None = None
    value: Any = None
    roles: list[str] = []


class Escalated(Record):
    """An ask has stayed open for its `escalate_after`, so the roles in `escalate_to` may approve too."""

    type: Literal["escalated"] = "escalated"
    ask: str


class Notified(Signalled):
    """An event that nothing waits for yet. It is kept, under the next number."""

    type: Literal["notified"] = "notified"
    event: str
    value: Any = None
    exact: Any = None
    """The value with tags, where its sender's objects said more than their JSON does."""
    receipt: str | None = None
    """The id of this very signal, under which its sender finds a refusal."""


class EventRefused(Record):
    """A kept event doesn't fit the field of the wait that it was for, so the wait goes on."""

    type: Literal["event_refused"] = "event_refused"
    number: int
    ask: str
    reason: str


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
    | Aborted
    | Undone
    | Ignored
    | Received
    | Joined
    | HandedOff
    | TurnStarted
    | TurnEnded
    | ThreadOpened
    | FrameOpened
    | MapOpened
    | Reset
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
    | Given
    | Saved
    | Stopped
    | Planned
    | Attempted
    | Finished
    | Faulted
    | Late
    | RetrySet
    | GaveUp
    | Settled
    | Prompted
    | Called
    | MemoryUsed
    | Asked
    | Decided
    | Voted
    | Escalated
    | Notified
    | EventRefused
    | Rechecked,
    Field(discriminator="type"),
]
"""Any entry of a journal. Its `type` says which."""
