"""The two sides of hosting: what an adapter does for its framework, and what a session gives it meanwhile.

An adapter goes on from the framework's own saved state. Whatever ran after that state was saved runs again, after
a pause or a kill, so each model call, tool call and pause goes through the `Run`, which answers from the journal
what it has seen before. It finds a call again by its scope: a name for a stretch of code that is only ever run
from its start, such as one task of a superstep. A scope is the same in every run of that stretch, and names nothing
else in the turn. One attempt runs it once at most. Calls that are made inside a tool are kept apart by the `Run`.

When a call raises `Paused`, let its siblings end, save what the framework can, and let that leave `advance`.
"""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from threadline.errors import DefinitionError, Paused as Paused
from threadline.journal.records import Message, StepSpec, Usage
from threadline.logic.programs.context import Memory

T = TypeVar("T")


class NotRun(DefinitionError):
    """From a tool call's `invoke`: today's code can't begin it. The session fails until `resume`."""


@dataclass(frozen=True)
class FoundTool:
    name: str
    description: str = ""
    schema: dict[str, Any] = field(default_factory=dict)
    # From a call's arguments to their validated values by name, defaults included. Raises ValueError.
    validate: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    holds_calls: bool = False  # it only runs another agent, whose calls are recorded, so it is safe to run again


@dataclass(frozen=True)
class Description:
    """What can be told of a program without running it. It must be the same in every process."""

    converses: bool
    tools: Sequence[FoundTool] = ()
    steps: Sequence[StepSpec] = ()
    fields: dict[str, str] = field(default_factory=dict)  # each with its type
    model: str | None = None
    instructions: str | None = None


@dataclass(frozen=True)
class Savepoint:
    """The framework's state, and what readers are shown of it. All of it is plain JSON, and is never changed later."""

    saved: Any  # stored as its difference from the last, so keep what grows in lists, with no blob around them
    messages: Sequence[Message] = ()  # the conversation that a new turn would go on from, if this one were dropped
    values: Mapping[str, Any] = field(default_factory=dict)  # the rest of its state
    next: Sequence[str] = ()  # the nodes or the agent that run next, which name the next step
    agent: str | None = None  # the one that has the conversation, where agents hand it to each other


@dataclass(frozen=True)
class Answer:
    """The end of a turn."""

    reply: str | None = None  # if it isn't the last message's text
    output: Any = None
    blocked: bool = False  # a guardrail has stopped the message or its reply


@dataclass(frozen=True)
class ModelCall:
    scope: str
    model: str
    messages: Sequence[Message]
    instructions: str | None = None
    tools: Sequence[str] = ()
    agent: str | None = None  # or the node
    speaks: bool = True  # its text is streamed to the session's readers, unless it is made inside a tool
    in_order: bool = False  # its scope makes one model call at a time, so it is found again whatever it sends


@dataclass(frozen=True)
class ModelResult:
    saved: Any  # the reply in the framework's own form
    message: Message
    usage: Usage  # its cost is worked out from the model's name
    model: str | None = None  # as the provider reported it
    provider: str | None = None


@dataclass(frozen=True)
class ToolCall:
    scope: str
    name: str
    arguments: dict[str, Any]
    id: str | None = None  # the model's
    agent: str | None = None  # or the node
    needs_approval: bool = False  # by the framework's own rule
    hint: str | None = None  # what that tells the approver
    editable: bool = True  # whether the approver may change the arguments
    alone: bool = False  # its scope has no other call, so it is found again whatever its arguments
    refusals: tuple[type[Exception], ...] = ()  # the exceptions which mean that it did nothing
    pauses: tuple[type[BaseException], ...] = ()  # the framework's own, which may come out of the tool


@dataclass(frozen=True)
class ToolResult:
    saved: Any  # in the framework's own form, with whatever else the tool changed there
    shown: Any
    error: bool = False


@dataclass(frozen=True)
class Verdict:
    """What became of a tool call."""

    # approved: only from `approval`. answered: a person gave the result. failed: it timed out for the last time.
    outcome: Literal["returned", "approved", "rejected", "answered", "failed"]
    arguments: dict[str, Any]  # those that it runs on
    saved: Any = None  # if it has returned
    told: Any = None  # otherwise, what the model is to get as its result
    reason: str | None = None  # for a rejection, the person's
    note: str = ""  # if the approver changed the arguments, the words that tell the model, to go before the result


OnText = Callable[[str], None]
CallTool = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


class Run(Protocol):
    """One attempt at a hosted step. Its methods work from any thread and any event loop."""

    @property
    def session(self) -> str: ...

    @property
    def saved(self) -> Any:
        """As in the latest `Savepoint` before this attempt, or None. Don't change it."""

    @property
    def begins(self) -> bool:
        """Whether the turn is new to `saved`. If that is in the middle of another turn, the other was cancelled."""

    @property
    def imported(self) -> bool:
        """Whether `saved` comes from `threadline import`, and no savepoint has been made of it yet."""

    @property
    def messages(self) -> Sequence[Message]:
        """If it begins: what to add to the conversation. It may have any role, and may be empty."""

    @property
    def input(self) -> Mapping[str, Any]:
        """If it begins: what `start` was given."""

    @property
    def context(self) -> Mapping[str, Any]:
        """What senders have attached to the session."""

    @property
    def memory(self) -> Memory: ...

    async def model(self, call: ModelCall, invoke: Callable[[OnText], Awaitable[ModelResult]]) -> Any:
        """The reply's `saved`. Raises Paused, or what `invoke` raised now or before."""

    async def tool(self, call: ToolCall, invoke: CallTool) -> Verdict:
        """Raises Paused, or what `invoke` raised now or before.

        `invoke` gets the tool's name and the arguments to run on. It may first be given other tools, whose
        `fresh_for` has run out. Once it has begun it is seen through, even if its caller is cancelled.
        """

    async def approval(self, call: ToolCall, *, if_needed: bool = False) -> Verdict:
        """For a framework that asks before it comes to the call, which needs an id. Raises Paused.

        The decision holds when `tool` is given a call with that id and name, whatever the framework does meanwhile.
        if_needed: ask only if `needs_approval` or the tool's rules say so, and never about a call that has begun.
        """

    def retry(self, scope: str) -> None:
        """The framework is about to run a scope again by a policy of its own, in this attempt.

        A call with effects that has its result is then given that, once, and any other is made anew.
        """

    async def ask(self, scope: str, name: str, text: str, value: Any = None, *, takes_answer: bool = True) -> Any:
        """A person's answer, or without `takes_answer`, None once they let it go on. Raises Paused.

        A scope has one such pause. Rejecting it cancels the turn.
        """

    async def save(self, savepoint: Savepoint) -> None:
        """Put it in the journal. Of two at once, the one whose call began later wins."""

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """In a function that isn't async, what `await` does."""


class Adapter(Protocol):
    framework: ClassVar[str]  # the name of its extra

    def describe(self) -> Description:
        """Raises DefinitionError for what can't be hosted."""

    async def advance(self, run: Run) -> Answer | None:
        """Do the next step, save, and return None if the turn has more. Raises Paused.

        Raise DefinitionError for state that can't be saved. Any exception fails the session until `resume`.
        """

    def check_input(self, input: Mapping[str, Any]) -> None:
        """Raises ValueError for what `start` can't take. It must not block."""

    def edit(self, saved: Any, messages: Sequence[Message] | None, values: Mapping[str, Any]) -> Savepoint:
        """With the conversation replaced and these values set. Raises ValueError. It must not block."""
