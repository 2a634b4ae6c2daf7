"""What passes between the workflow and its activities. It is plain JSON, and running workflows hold it:
add only keys that may be missing, and rename none.
"""

from typing import Any, Literal, NotRequired, TypedDict

from threadline.journal.kinds import TRAITS

# Of these messages. A `Start` or `Plan` that an older workflow would carry out wrongly must bear a higher one.
VERSION = 2  # which adds batches, and an activity's plan with several checkpoints

ADVANCE = "threadline.advance"
PREPARE_CALL = "threadline.prepare_call"  # a local activity, for a tool that is an activity or a workflow
AWAIT_CHILD = "threadline.await_child"  # an activity, for a child workflow that an earlier run started
CHILD_FAILED, CHILD_GONE = (
    "ChildFailed",
    "ChildGone",
)  # the types of its errors. The first has the child's as its cause.
WORKFLOW_TASK_SECONDS = 3  # how long a dead worker can hold a session's workflow task
HEARTBEAT_SECONDS = 3  # how long it can hold a step, where the plan doesn't say
WORKER_LOST = "worker_lost"  # the type of the error with which another worker fails a dead one's activities
LATE = "threadline.late"  # the signal by which a worker delivers a result whose activity has ended
CATCH_UP = "threadline.catch_up"  # the signal by which a running batch has its workflow read the store
LAST_CHECKPOINT = "threadline.last_checkpoint"  # the query for how far that has got
BATCH = "batch"  # the kind of an activity that attempts share
STORE_WAIT = 120  # seconds that an activity has beyond its attempts' own time limit, which the worker keeps

AT_REST = ("idle", "done", "cancelled")  # the statuses in which no turn is under way

CALLER = "caller:"  # how the key of the signal from a calling workflow begins

SESSION_FAILED = "SessionFailed"  # the type of the error with which a run that `raises` ends

# Memo keys, which the Temporal UI shows with no worker up. A run has one of the first three at a time.
WAITING_FOR = "waiting_for"
STOPPED = "stopped"
HANDED_BACK = "handed_back"  # also the type of the error by which `advance` says that a newer worker is up to take it
STORE_AWAY = "store_away"  # beside `waiting_for`, when that is the store

STATUS_ATTRIBUTE = "ThreadlineStatus"  # the search attribute. It is absent unless it is one of these:
LISTED_STATUSES, HELD_UP = ("waiting", "failed"), "held_up"
LISTED = "listed"  # as a detail of an error from `advance`, it means what a plan's key of that name does


def activity_name(kind: str) -> str:
    return f"threadline.{kind}"


_KINDS = [kind for kind, traits in TRAITS.items() if not (traits.holds_steps or traits.inline)]
STEP_ACTIVITIES = [activity_name(kind) for kind in (*_KINDS, BATCH)]


class SignalFact(TypedDict):
    """A signal, as the workflow received it."""

    type: Literal["signal"]
    name: str
    text: str  # the payload, unparsed, so that no payload can fail the workflow
    key: str  # stands in for an id where the sender gave none
    at: float
    exact: NotRequired[str]  # the payload's key of that name, from a parent that can't know which releases are live
    number: NotRequired[int]  # its place among this run's signals
    origin: NotRequired[tuple[str, int]]  # the run and the place, for one that was carried over
    misfit: NotRequired[str]  # what a direct start was given, where no program takes that


class LostFact(TypedDict):
    """An activity that ended with no result for some of its attempts."""

    type: Literal["lost"]
    attempt: str
    message: str
    at: float
    unstarted_in: NotRequired[str]  # the run which knows that no worker began it
    may_wait: NotRequired[bool]  # that run offers it again, if the next plan still has it
    begun: NotRequired[str]  # the calls with effects that it had begun, as its heartbeats have them


class Returned(TypedDict):
    """How a call ended."""

    attempt: str
    calls: str
    started: float
    at: float
    error: NotRequired[str]  # its type
    final: NotRequired[bool]  # the error forbids a retry
    inner: NotRequired[bool]  # the error is that of something which the child ran, so it says nothing of the rest
    tries: NotRequired[int]  # how many Temporal made, where it used up several


class OutcomeFact(TypedDict):
    """An attempt's entries, when its own worker couldn't record them, or did on a store that had gone back."""

    type: Literal["outcome"]
    text: str
    returned: NotRequired[Returned]  # with this, the text is a call's payload in base64, or its error's message
    batch: NotRequired[str]  # it counts only for that batch's attempts, since another chain may have used their ids


Fact = SignalFact | LostFact | OutcomeFact


class Start(TypedDict):
    """A run's input."""

    threadline: int  # the version of these messages
    seq: NotRequired[int]  # the last checkpoint that the run before knew
    hash: NotRequired[str]
    inbox: NotRequired[list[Fact]]
    once: NotRequired[bool]  # close at the end of the turn, and return the result
    raises: NotRequired[bool]  # with `once`: fail if the session does, and don't wait for `resume`
    caller: NotRequired[str]  # the key of the signal whose turn that is, where an earlier run took it
    store: NotRequired[str]  # the id of the session's store
    children: NotRequired[dict[str, str]]  # by attempt, the child workflows that were still running
    new: NotRequired[bool]  # the sender has just found that history holds no checkpoint of the session


class AdvanceRequest(TypedDict):
    """The workflow's facts, and the last checkpoint that it knows."""

    seq: int
    hash: str
    facts: list[Fact]
    drained: bool  # these are all the facts that it has
    hold: bool  # start no attempt, since the run is about to continue as new
    now: float
    ours: bool  # False for a workflow that was started with no `Start`, which may not be a session at all
    result: bool  # a calling workflow waits for one
    caller: NotRequired[str]  # the key of its signal
    scheduled: NotRequired[bool]  # a schedule started the run, so nobody reads a refusal
    store: NotRequired[str]
    room: NotRequired[bool]  # history is far from Temporal's limits, so a hold may give way to a slow attempt
    follows: NotRequired[bool]  # the run was told how history ends: with its `hash`, or with nothing


class StepRequest(TypedDict):
    """Which attempt to run, or which batch, and the checkpoint that the store must have by then."""

    attempt: str
    seq: int
    hash: NotRequired[str]
    hold: NotRequired[bool]
    room: NotRequired[bool]
    store: NotRequired[str]
    task_queue: NotRequired[str]  # the session's, where the activity goes to another


class Attempt(TypedDict):
    """An activity that should be under way. A batch goes by its first attempt's id for as long as it has any."""

    id: str
    kind: str
    label: str
    timeout: float
    task_queue: NotRequired[str]
    offered_at: NotRequired[float]  # with `task_queue`: since when its step has waited for a worker
    calls: NotRequired[str]  # "activity" or "workflow", for a tool that is one
    child: NotRequired[str]  # the id of that workflow
    adopted: NotRequired[bool]  # an earlier run was to start it, so this one must not


class Call(TypedDict):
    """What to schedule for an attempt that `calls`. Times are in seconds."""

    name: str
    arguments: list[str]  # payloads, in base64
    timeout: float | None
    heartbeat: float | None
    tries: int
    delay: float
    max_delay: float
    activity_queue: NotRequired[str | None]  # for an activity on another task queue
    unserved: NotRequired[bool]  # no worker polls that


class Plan(TypedDict):
    """New checkpoints, and all that should be under way after them. The workflow makes it so."""

    seq: int
    hash: str
    status: str
    checkpoints: list[dict[str, Any]]
    attempts: list[Attempt]
    threadline: NotRequired[int]  # the version of these messages, where it is above 1
    wake: NotRequired[float]
    waiting_for: NotRequired[str]
    error: NotRequired[str]  # why the session has failed
    undoing: NotRequired[bool]  # it was cancelled or aborted, and undos are still due
    heartbeat: NotRequired[float]  # how long a worker may be silent about an attempt
    # From `advance` alone:
    store: NotRequired[str]
    bytes: NotRequired[int]  # of its checkpoints
    consumed: NotRequired[int]
    again: NotRequired[bool]  # the store was ahead, so this plan only catches history up
    most_events: NotRequired[int]  # the plugin's `max_history_events`
    refused: NotRequired[str]  # why the signal from a calling workflow was refused
    # Keep the search attribute. `advance` runs on the workflow's own worker, so no release that ignores this gets it.
    listed: NotRequired[bool]
    foreign: NotRequired[bool]  # the workflow's type is no program's
    result: NotRequired[dict[str, Any]]


class StepResult(TypedDict, total=False):
    """With no key at all, the attempt was no longer wanted."""

    ran: list[str]  # a batch's attempts, for people who read its history
    plan: Plan
    fact: OutcomeFact
    facts: list[OutcomeFact]  # those that a batch couldn't record
    call: Call  # from PREPARE_CALL alone
    unstarted: bool  # this worker couldn't read the session, so nothing ran
