"""The parts that entries are made of. A field typed `Any` holds plain JSON (see `values.plain`)."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from threadline.journal.values import fingerprint

Status = Literal["running", "waiting", "idle", "done", "failed", "cancelled"]
"""Where a session stands. It rests in any status but "running"."""
Api = Literal["chat", "responses"]
"""Which of OpenAI's APIs is spoken: Chat Completions or Responses."""
_LOST = "[threadline: a value of"
IfBusy = Literal["queue", "steer", "interrupt"]
"""What a message does during a turn: wait for its end, join it before its next model call, or end it."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def embedded(self) -> Sequence["Record"]:
        """The records that this one holds as plain JSON. They count towards its format."""
        return ()


class Call(Record):
    """A model's request to run a tool."""

    id: str
    """The id that its result is sent back under."""
    name: str
    """The tool's name."""
    arguments: str
    """The arguments as the model wrote them, which may not be JSON."""


class Native(Record):
    """What a provider sent besides text and calls. It goes back unchanged, to the same API and model only."""

    api: Api
    """The API that it came by."""
    model: str
    """The model that it came from."""
    data: Any
    """The provider's own JSON, such as reasoning items."""


class Attachment(Record):
    """A file that a model is given as a file."""

    media_type: str
    """Such as "application/pdf"."""
    data: str
    """The content, in base64."""
    name: str | None = None
    """What the model and people see it as."""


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
    """Who it is from."""
    content: str = ""
    """Its text."""
    images: list[str] = []
    """Its images, as https: or data: URLs."""
    tool_calls: list[Call] = []
    """The calls that an assistant's message makes."""
    tool_call_id: str | None = None
    """The call that a tool's message answers."""
    native: Native | None = None
    """What the provider sent with it."""
    files: Attachments = []
    """The files that go with it."""


class Usage(Record):
    """The tokens and the cost of model calls. Two can be added with `+`."""

    input_tokens: int = 0
    """The tokens that were sent, cached ones included."""
    output_tokens: int = 0
    """The tokens that came back, reasoning included."""
    cached_tokens: int = 0
    """The input tokens that were read from the provider's cache."""
    reasoning_tokens: int = 0
    """The output tokens that were spent on reasoning."""
    cost: float | None = 0.0
    """In US dollars. None once any call's price is unknown."""

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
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
    """What the model said."""
    usage: Usage
    """What the call used."""
    model: str
    """The model's name, as the provider reported it."""
    provider: str
    """The provider's name."""
    finish: Literal["stop", "tool_calls", "refusal"] = "stop"
    """Why the answer ended."""
    window: int | None = None
    """The model's context window in tokens, where the price library knows it."""


Remedy = Literal[
    "retry",  # it may pass by itself
    "none",  # it won't
    "trim",  # the request was longer than the model's window
    "bare",  # the server refused reasoning items or provider fields
    "deploy",  # the worker didn't start the step, so nothing ran
]


class Fault(Record):
    """Why an attempt ended with no result."""

    type: str
    """An exception's class, a provider's code, or "worker_lost", "timeout" or "cancelled"."""
    message: str
    """The cause, in words."""
    remedy: Remedy = "retry"
    """What could cure it: "retry", "none", "trim" for a request that was longer than the model's window, "bare" if the
    server refused reasoning items or provider fields, or "deploy" if the worker didn't start the step.
    """
    retry_after: float | None = None
    """How many seconds to wait before the next attempt."""
    traceback: str | None = None
    """The end of the exception's traceback."""
    usage: Usage | None = None
    """What a failed model call still used."""
    provider: str | None = None
    """For a model call, the provider's name."""
    began: bool = True
    """False where no worker began the attempt, which is then neither a failure nor a loss."""
    told: str | None = None
    """What the model is told of it, where `on_tool_error` has said."""
    raised: Any = None
    """In a hosted call, what it takes to raise the exception again."""

    @property
    def cut_off(self) -> bool:
        """Whether the attempt's function may still be running, and return later."""
        return self.type in ("worker_lost", "timeout", "cancelled")


class Failure(Record):
    """Why a step's `on_error` was taken."""

    step: str
    """The name of the step that failed."""
    message: str
    """Its error."""


class Difference(Record):
    """A read that gave another result when it was run again."""

    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """What it was called with."""
    before: Any = None
    """Its earlier result."""
    after: Any = None
    """Its result now."""


class Approvers(Record):
    """Who must approve."""

    count: int = 1
    """How many different people."""
    roles: list[str] = []
    """Each approver needs one of these."""
    escalate_after: float | None = None
    """After how many seconds the ask is escalated."""
    escalate_to: list[str] = []
    """The roles that may approve too, from then on."""


class AskDecision(Record):
    """What one person decided, or a deadline."""

    ask: str
    """The ask's id."""
    step: str | None = None
    """The name of the step or tool that it was about."""
    verdict: Literal["approve", "reject", "answer"]
    """What was decided."""
    by: str | None = None
    """Who decided."""
    roles: list[str] = []
    """The roles that they had."""
    at: datetime
    """When."""
    reason: str | None = None
    """The reason that they gave."""
    value: Any = None
    """The answer."""
    expired: bool = False
    """The deadline decided."""
    escalated: bool = False
    """The ask had been escalated by then."""
    verified: bool = False
    """`by` and `roles` come from a sign-in."""


class OpenAsk(Record):
    """A pause for a person. In the journal, a wait for an event or a time is one too."""

    id: str
    """Its id in the session, such as "a1"."""
    kind: Literal["approval", "question", "unknown_outcome", "event", "sleep"]
    """What it wants. "unknown_outcome" asks what happened to a call that isn't idempotent and has no result."""
    cause: Literal["rule", "stale_read", "cut_off", "step", "limit", "breakpoint", "amended", "changed"]
    """Why it opened."""
    question: str
    """The text to show the person."""
    asked_at: datetime
    """When it opened."""
    step: str | None = None
    """The id of the step that it is about."""
    tool: str | None = None
    """The tool that it is about."""
    arguments: dict[str, Any] | None = None
    """The arguments that the person is deciding on."""
    into: str | None = None
    """The state field that takes the answer."""
    differences: list[Difference] = []
    """The reads whose results have changed since it was approved."""
    deadline: datetime | None = None
    """When `default` decides it."""
    default: Literal["approve", "reject", "answer"] = "reject"
    """What the deadline decides."""
    default_value: Any = None
    """The answer at the deadline."""
    remind_at: datetime | None = None
    """When `on_ask` is told that the deadline is near."""
    place: str | None = None
    """The subgraph or item that it comes from, as in "pay_all[17]/kyc"."""
    call: str | None = None
    """The id of the `ctx.once` call that it is about."""
    event: str | None = None
    """The name of the event that it waits for."""
    count: int = 1
    """How many people must approve."""
    roles: list[str] = []
    """Each approver needs one of these."""
    approvals: list[AskDecision] = []
    """The approvals so far."""
    escalate_at: datetime | None = None
    """When it is escalated."""
    escalate_to: list[str] = []
    """The roles that may approve too, from then on."""
    escalated: bool = False
    """Whether it has been."""
    covers: list[str] = []
    """The state's fields whose values are its `arguments`."""
    by_message: bool = False
    """It is a tool's question to the customer, whose next message answers it."""

    @property
    def for_people(self) -> bool:
        """Whether it waits for a person, and not for an event or a time."""
        return self.kind not in ("event", "sleep")

    @property
    def seal(self) -> str:
        """Names this very ask. Its id alone can come again, in a session that was deleted and made anew."""
        return fingerprint(self.id, self.asked_at.timestamp(), self.tool, self.arguments)[:24]


class ToolSpec(Record):
    """A tool, as a definition records it."""

    name: str
    """The name that the model calls it by."""
    description: str
    """What the model is told of it."""
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""
    approval: Literal["never", "always", "rule"] = "never"
    """When a call needs approval. With "rule", a function decides."""
    idempotent: bool = True
    """Whether a call that was cut off may be retried unasked."""
    fresh_for: float | None = None
    """For how many seconds its result holds."""
    approvers: Approvers | None = None
    """Who must approve."""


class StepSpec(Record):
    """A graph's step, as a definition records it."""

    name: str
    """Its name."""
    after: list[str] = []
    """The steps that it follows."""
    goes_to: list[str] = []
    """The steps that it may `Goto`."""
    start: bool = False
    """Whether the graph starts here."""
    idempotent: bool = True
    """Whether an attempt that was cut off may be retried unasked."""
    agent: str | None = None
    """The agent that it runs."""
    graph: str | None = None
    """The graph that it runs inside its own."""
    maps: bool = False
    """It runs its function, agent or graph for each item of a list."""
    undo: str | None = None
    """The name of its undo function."""
    on_error: str | None = None
    """The step to go to when its attempts are used up."""


class Definition(Record):
    """What a program was declared to be, so that readers need none of the application's code."""

    name: str
    """The program's name."""
    kind: Literal["agent", "graph"]
    """What sort of program it is."""
    model: str | None = None
    """An agent's model, by name."""
    instructions: str | None = None
    """An agent's instructions. For computed ones, the function's name and a hash of its code."""
    settings: dict[str, Any] = {}
    """The model's settings."""
    tools: list[ToolSpec] = []
    """An agent's tools."""
    output: dict[str, Any] | None = None
    """The JSON Schema of an agent's typed answer."""
    handoffs: list[str] = []
    """The agents that it may give the conversation to."""
    check_input: str | None = None
    """The name of the function that checks messages."""
    check_output: str | None = None
    """The name of the function that checks replies."""
    on_tool_error: str | None = None
    """The name of the function that words tools' errors."""
    steps: list[StepSpec] = []
    """A graph's steps."""
    fields: dict[str, str] = {}
    """The type of each field of a graph's state."""
    agents: list["Definition"] = []
    """The agents that it uses as tools or steps, or hands off to, at any depth."""
    graphs: list["Definition"] = []
    """The graphs that it uses, at any depth."""
    host: str | None = None
    """The framework that it is written in. Its `tools` are then those of all its agents."""
