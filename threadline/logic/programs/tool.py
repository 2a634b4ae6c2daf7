"""`@tool`: a function that a model may call."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload, runtime_checkable

from threadline.errors import DefinitionError
from threadline.journal.records import Approvers, ToolSpec
from threadline.journal.values import plain
from threadline.logic.programs import functions, options
from threadline.logic.programs.options import Duration, Retry, as_retry, check_name, optional_seconds, seconds
from threadline.logic.programs.places import Target, check_queue
from threadline.logic.programs.program import Program
from threadline.logic.programs.signature import Signature

ApprovalRule = bool | Callable[[dict[str, Any]], object] | options.Approval
"""Whether a call needs approval: True, False, a function of the validated arguments, or an `Approval`."""


class Parameters(Protocol):
    """A tool's arguments: how to describe them and how to check them."""

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema that the model is given."""

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The values to call the function with. Raises InvalidArguments."""

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Valid arguments with their defaults written out, so that a deploy can't change what was approved."""


@dataclass(frozen=True, eq=False)
class Tool:
    """Something that a model may call. `tool` makes one, and describes the options.

    Calling it calls the function itself, as in a unit test.

    Attributes:
        name: The name that the model calls it by.
        description: What the model is told of it.
        parameters: Describes and checks its arguments.
        function: The function that it runs.
        context_parameter: The parameter that takes the `Context`.
        approval: Whether a call needs approval.
        idempotent: Whether a call that was cut off may be retried unasked.
        fresh_for: For how many seconds its result holds.
        deadline: How many seconds an approval may wait.
        default: What is decided at the deadline.
        retry: How often a call is tried.
        timeout: For each attempt, in seconds.
        agent: Set when the tool is an agent, which runs in the caller's session.
        hands_to: Set when calling it gives that agent the conversation.
        unbound: It is a method, and becomes a tool as an attribute of an instance.
        task_queue: Where it runs, if not on the session's task queue.
        target: Set when Temporal runs the function, as an activity or a workflow of its own.
    """

    name: str
    description: str
    parameters: Parameters
    function: Callable[..., Any]
    context_parameter: str | None = None
    approval: ApprovalRule = False
    idempotent: bool = True
    fresh_for: float | None = None
    deadline: float | None = None
    default: Literal["approve", "reject"] = "reject"
    retry: Retry = Retry()  # noqa: RUF009
    timeout: float = 600.0
    agent: Program | None = None
    hands_to: Program | None = None
    unbound: bool = False
    task_queue: str | None = None
    target: Target | None = None

    def __post_init__(self) -> None:
        check_name("a tool", self.name)
        self.check_options()

    def check_options(self) -> None:
        if not isinstance(self.approval, bool | options.Approval) and not callable(self.approval):
            raise DefinitionError(f'`approval` of tool "{self.name}" must be an Approval, True, False or a function.')
        if inspect.iscoroutinefunction(self.approval):
            raise DefinitionError(f'The approval rule of tool "{self.name}" must not be async.')
        if self.default not in ("approve", "reject"):
            raise DefinitionError(f'`default` of tool "{self.name}" must be "approve" or "reject".')
        if self.fresh_for is not None and (self.approval or not self.idempotent):
            raise DefinitionError(
                f'Tool "{self.name}" has `fresh_for`, so it runs again unasked. '
                "It must be idempotent and need no approval."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, as in a unit test."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        if instance is None or not self.unbound:
            return self
        return dataclasses.replace(self, function=MethodType(self.function, instance), unbound=False)

    @property
    def approval_rule(self) -> bool | Callable[[dict[str, Any]], object]:
        """Whether a call needs approval, or the function that says."""
        return (self.approval.when or True) if isinstance(self.approval, options.Approval) else self.approval

    @property
    def approvers(self) -> Approvers | None:
        return self.approval.approvers if isinstance(self.approval, options.Approval) else None

    @cached_property
    def short_spec(self) -> ToolSpec:
        """As release 1.0 gives it, with nothing from the docstring in the schema."""
        if not isinstance(self.parameters, Signature):
            return self.spec
        return self.spec.model_copy(update={"parameters": plain(self.parameters.bare_schema)})

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as the model is offered it, and as a definition records it."""
        return ToolSpec(
            name=self.name,
            description=self.description,
            parameters=plain(self.parameters.schema),
            approval="rule" if callable(self.approval_rule) else "always" if self.approval else "never",
            idempotent=self.idempotent,
            fresh_for=self.fresh_for,
            approvers=self.approvers,
        )


@runtime_checkable
class Toolset(Protocol):
    """Tools that are known only once a worker connects to their source."""

    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """A context manager that gives the tools. A worker enters it when it starts, and leaves it when it stops."""


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool`, which describes each."""

    name: str | None
    description: str | None
    approval: ApprovalRule
    idempotent: bool | None
    fresh_for: Duration | None
    deadline: Duration | None
    default: Literal["approve", "reject"]
    retry: Retry | int
    timeout: Duration
    task_queue: str | None


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...


@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...


def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: ApprovalRule = False,
    idempotent: bool | None = None,
    fresh_for: Duration | None = None,
    deadline: Duration | None = None,
    default: Literal["approve", "reject"] = "reject",
    retry: Retry | int = 3,
    timeout: Duration = 600.0,
    task_queue: str | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of any callable, sync or async. Its docstring and type hints are what the model sees.

    Args:
        function: The callable. Leave it out to give options, as in `@tool(approval=True)`.
        name: The name that the model calls it by. Default: the function's.
        description: What the model is told of it. Default: the docstring.
        approval: True, or a function of the validated arguments, to ask a person first. An `Approval` says who.
        idempotent: Whether a call that was cut off may be retried unasked. Default: true without `approval`.
        fresh_for: How long the result holds. After that it is read again before an approval is acted on.
        deadline: How long an approval may wait. Default: for ever.
        default: What is decided at the deadline.
        retry: For an idempotent tool: a `Retry`, or a number of attempts.
        timeout: For each attempt.
        task_queue: Run it on that queue's workers, which need the same program.

    Raises:
        DefinitionError: The function or an option can't be used.
    """

    def declare(function: Callable[..., Any]) -> Tool:
        if not callable(function):
            raise DefinitionError(f"@tool goes on a function, not on {function!r}. Options take keywords.")
        if isinstance(inner := functions.innermost(function), Tool):
            raise DefinitionError(
                f'"{inner.name}" is a tool already, and its options would be lost. Bind or wrap its `.function`.'
            )
        named = check_name("a tool", name or functions.name_of(function))
        first = [given.name for given in functions.open_parameters(function)[:1]]
        unbound = first == ["self"] and inspect.isfunction(function) and _is_in_a_class(function)
        signature = Signature(named, function, unbound)
        return Tool(
            name=named,
            description=description or functions.docstring_of(function),
            parameters=signature,
            function=function,
            context_parameter=signature.context_parameter,
            approval=approval,
            idempotent=not approval if idempotent is None else idempotent,
            fresh_for=optional_seconds("fresh_for", fresh_for),
            deadline=optional_seconds("deadline", deadline),
            default=default,
            retry=as_retry(retry),
            timeout=seconds("timeout", timeout),
            unbound=unbound,
            task_queue=check_queue(task_queue),
        )

    return declare if function is None else declare(function)


def _is_in_a_class(function: Callable[..., Any]) -> bool:
    *outer, _ = function.__qualname__.split(".")
    return bool(outer) and outer[-1] != "<locals>"
