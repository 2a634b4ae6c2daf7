"""What reaches a session from outside: signals, and the outcomes of attempts."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from threadline.journal.entries import EVENT_ID, Entry, Faulted, Finished, InlineCall
from threadline.journal.kinds import StepKind
from threadline.journal.records import IfBusy
from threadline.journal.values import dumps
from threadline.logic.programs.adapter import Savepoint

SEALED = ":seal="  # in a decision's id, before its ask's seal


@dataclass(frozen=True)
class Signal:
    id: str
    name: str
    payload: Any  # plain JSON, or the raw text where it wasn't JSON
    at: datetime  # when the server took it, as nearly as is known
    sender: str | None = None  # Temporal's identity for whoever sent it
    lost: str | None = None  # says which of its large values the store no longer has
    streamed: dict[str, str] = field(default_factory=dict)  # for one that interrupts: a reply's text so far, by step

    @property
    def receipt(self) -> str | None:
        """The id under which its sender looks for a refusal, if it does."""
        wanted = isinstance(self.payload, dict) and self.payload.get("receipt") is True
        return str(self.payload.get("id")) if wanted else None


@dataclass(frozen=True)
class Outcome:
    end: Finished | Faulted
    before: tuple[Entry, ...] = ()  # what happened inside the attempt
    never_began: bool = False  # it is known not to have run, so even a step with effects is simply tried again
    may_wait: bool = False  # with that: the workflow offers the same attempt again, unless this ends it
    begun: tuple[Entry, ...] = ()  # for a lost hosted step, the plan and the attempt of each call with effects


@dataclass(frozen=True)
class Reached:
    """A hosted step has come to a call or a pause, perhaps not for the first time."""

    host: str  # that step
    within: str  # the attempt that makes the call: the step's own, or a tool's inside it
    kind: StepKind
    name: str
    call: InlineCall
    agent: str | None = None
    call_id: str | None = None
    arguments: dict[str, Any] | None = None
    model: str | None = None
    runs: bool = True  # False where it only asks for approval


@dataclass(frozen=True)
class CallEnded:
    """It goes by its key, since a store that has gone back may give its step another id."""

    key: str
    outcome: Outcome


@dataclass(frozen=True)
class Progressed:
    host: str
    savepoint: Savepoint
    number: int  # among the attempt's, since they may overtake each other


InnerFact = Reached | CallEnded | Progressed
Fact = Signal | Outcome | InnerFact


class Payload(BaseModel):
    """A misspelt key is an error: an approval with `args` for `arguments` must not run the model's own."""

    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    id: str | None = None
    by: str | None = None
    at: AwareDatetime | None = None
    receipt: bool = False  # the sender reads the answer, so a refusal needn't go in the journal
    labels: dict[str, str] = {}  # the first signal gives them to the session, and a later one must agree
    verified: bool = False
    traceparent: str | None = Field(default=None, pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")


class Breakpoints(Payload):
    pause_before: list[str] = []
    pause_after: list[str] = []


class ResumePayload(Breakpoints):
    skip: bool = False


class MessagePayload(Breakpoints):
    text: str
    message_id: str | None = None
    images: list[str] = []
    context: dict[str, Any] | None = None
    if_busy: IfBusy = "queue"
    history: list[Any] = []  # in Chat Completions form


class Typed(Payload):
    exact: Any = None  # its values again, with tags, where the sender's objects said more than their JSON does


class StartPayload(Breakpoints, Typed):
    input: dict[str, Any] = {}
    message_id: str | None = None


class DecisionPayload(Payload):
    ask: str
    reason: str | None = None
    roles: list[str] = []

    @property
    def seal(self) -> str:
        """That of the ask which the sender saw. It is part of the id, since release 1.0 refuses a key of its own."""
        return (self.id or "").partition(SEALED)[2]


class ApprovePayload(DecisionPayload, Typed):
    arguments: dict[str, Any] | None = None


class AnswerPayload(DecisionPayload, Typed):
    value: Any


class NotifyPayload(Typed):
    event: str
    value: Any = None
    message_id: str | None = Field(default=None, min_length=1)


class EditPayload(Typed):
    set: dict[str, Any] = Field(min_length=1)


class ForkPayload(Breakpoints, Typed):
    source: str
    checkpoint: int
    set: dict[str, Any] = {}


class ImportPayload(Payload):
    framework: str
    saved: Any
    context: dict[str, Any] = {}


class CancelPayload(Payload):
    reason: str | None = None


def signal_id(name: str, payload: Any, otherwise: str) -> str:
    """The id by which a second delivery is recognised."""
    if isinstance(payload, dict):
        if name in ("message", "start") and isinstance(payload.get("message_id"), str | int):
            return f"message:{payload['message_id']}"
        if name == "notify" and isinstance(payload.get("message_id"), str | int):
            return EVENT_ID + dumps([payload.get("event"), str(payload["message_id"])])
        if isinstance(payload.get("id"), str) and payload["id"]:
            return str(payload["id"])
    return otherwise
