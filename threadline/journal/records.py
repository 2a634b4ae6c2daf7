"""The parts that entries are made of. A field typed `Any` holds plain JSON (see `values.plain`)."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from threadline.journal.values import fingerprint

Status = Literal["running", "waiting", "idle", "done", "failed", "cancelled"]
Api = Literal["chat", "responses"]
_LOST = "[threadline: a value of"
IfBusy = Literal["queue", "steer", "interrupt"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def embedded(self) -> Sequence["Record"]:
        """The records that this one holds as plain JSON. They count towards its format."""
        return ()


class Call(Record):
    """A model's request to run a tool."""

    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON


class Native(Record):
    """What a provider sent besides text and calls. It goes back unchanged, to the same API and model only."""

    api: Api
    model: str
    data: Any


class Attachment(Record):
    """A file that a model is given as a file."""

    media_type: str
    data: str  # base64
    name: str | None = None


def _unless_lost(files: Any) -> Any:
    """Several files can be one large value, and a store that has lost it gives a sentence in its place."""
    if not isinstance(files, str | list) or (isinstance(files, str) and not files.startswith(_LOST)):
        return files
    listed = [files] if isinstance(files, str) else files
    lost = {"media_type": "application/octet-stream"}
    return [lost | {"data": file} if isinstance(file, str) and file.startswith(_LOST) else file for file in listed]


Attachments = Annotated[list[Attachment], BeforeValidator(_unless_lost)]


class Message(Record):
    """One message of a conversation, in a form that belongs to no provider."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    images: list[str] = []  # https: or data: URLs
    tool_calls: list[Call] = []
    tool_call_id: str | None = None
    native: Native | None = None
    files: Attachments = []


class Usage(Record):
    input_tokens: int = 0  # cached tokens included
    output_tokens: int = 0  # reasoning tokens included
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = 0.0  # US dollars; None once any call's price is unknown

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            cost=None if self.cost is None or other.cost is None else round(self.cost + other.cost, 10),
        )


class Reply(Record):
    """One whole answer from a model."""

    message: Message
    usage: Usage
    model: str  # as the provider reported it
    provider: str
    finish: Literal["stop", "tool_calls", "refusal"] = "stop"
    window: int | None = None  # the model's context window in tokens, where the price library knows it


Remedy = Literal[
    "retry",  # it may pass by itself
    "none",  # it won't
    "trim",  # the request was longer than the model's window
    "bare",  # the server refused reasoning items or provider fields
    "deploy",  # the worker didn't start the step, so nothing ran
]


class Fault(Record):
    """Why an attempt ended with no result."""

    type: str  # an exception's class, a provider's code, or "worker_lost", "timeout" or "cancelled"
    message: str
    remedy: Remedy = "retry"
    retry_after: float | None = None  # seconds
    traceback: str | None = None
    usage: Usage | None = None  # a failed model call can still cost tokens
    provider: str | None = None
    began: bool = True  # False where no worker began the attempt, which is then neither a failure nor a loss
    told: str | None = None  # what the model is told of it, where `on_tool_error` has said
    raised: Any = None  # in a hosted call, what it takes to raise the exception again

    @property
    def cut_off(self) -> bool:
        """Whether the attempt's function may still be running, and return later."""
        return self.type in ("worker_lost", "timeout", "cancelled")


class Failure(Record):
    """Why a step's `on_error` was taken."""

    step: str
    message: str


class Difference(Record):
    """A read that gave another result when it was run again."""

    tool: str
    arguments: dict[str, Any]
    before: Any = None
    after: Any = None


class Approvers(Record):
    """Who must approve."""

    count: int = 1
    roles: list[str] = []  # each approver needs one of them
    escalate_after: float | None = None  # seconds
    escalate_to: list[str] = []


class AskDecision(Record):
    """What one person decided, or a deadline."""

    ask: str
    step: str | None = None  # the name of the step or tool that it was about
    verdict: Literal["approve", "reject", "answer"]
    by: str | None = None
    roles: list[str] = []
    at: datetime
    reason: str | None = None
    value: Any = None
    expired: bool = False  # the deadline decided
    escalated: bool = False  # the ask had been, by then
    verified: bool = False  # `by` and `roles` come from a sign-in


class OpenAsk(Record):
    """A pause for a person. In the journal, a wait for an event or a time is one too."""

    id: str
    kind: Literal["approval", "question", "unknown_outcome", "event", "sleep"]
    cause: Literal["rule", "stale_read", "cut_off", "step", "limit", "breakpoint", "amended", "changed"]
    question: str
    asked_at: datetime
    step: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    into: str | None = None  # the state field that takes the answer
    differences: list[Difference] = []
    deadline: datetime | None = None
    default: Literal["approve", "reject", "answer"] = "reject"  # what the deadline decides
    default_value: Any = None
    remind_at: datetime | None = None
    place: str | None = None  # the subgraph or item that it comes from, as in "pay_all[17]/kyc"
    call: str | None = None  # the id of the `ctx.once` call that it is about
    event: str | None = None  # the name of the one that it waits for
    count: int = 1  # of the people who must approve
    roles: list[str] = []  # each of them needs one
    approvals: list[AskDecision] = []  # so far
    escalate_at: datetime | None = None
    escalate_to: list[str] = []  # the roles that may approve too, from then on
    escalated: bool = False
    covers: list[str] = []  # the state's fields whose values are its `arguments`
    by_message: bool = False  # a tool's question to the customer, whose next message answers it

    @property
    def for_people(self) -> bool:
        return self.kind not in ("event", "sleep")

    @property
    def seal(self) -> str:
        """Names this very ask. Its id alone can come again, in a session that was deleted and made anew."""
        return fingerprint(self.id, self.asked_at.timestamp(), self.tool, self.arguments)[:24]


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    approval: Literal["never", "always", "rule"] = "never"
    idempotent: bool = True
    fresh_for: float | None = None  # seconds
    approvers: Approvers | None = None


class StepSpec(Record):
    name: str
    after: list[str] = []
    goes_to: list[str] = []
    start: bool = False
    idempotent: bool = True
    agent: str | None = None
    graph: str | None = None  # the one that it runs inside its own
    maps: bool = False  # it runs its function, agent or graph for each item of a list
    undo: str | None = None  # the function's name
    on_error: str | None = None


class Definition(Record):
    """What a program was declared to be, so that readers need none of the application's code."""

    name: str
    kind: Literal["agent", "graph"]
    model: str | None = None
    instructions: str | None = None  # for computed instructions, the function's name and a hash of its code
    settings: dict[str, Any] = {}
    tools: list[ToolSpec] = []
    output: dict[str, Any] | None = None  # JSON Schema
    handoffs: list[str] = []  # the agents that it may give the conversation to
    check_input: str | None = None  # the function's name, as for the next two
    check_output: str | None = None
    on_tool_error: str | None = None
    steps: list[StepSpec] = []
    fields: dict[str, str] = {}  # a graph's state: each field's type
    agents: list["Definition"] = []  # the agents that it uses as tools or steps, or hands off to, at any depth
    graphs: list["Definition"] = []  # likewise, the graphs
    host: str | None = None  # the framework that it is written in. Its `tools` are then those of all its agents.
