"""`@tool`: a function that a model may call."""

import inspect
import typing
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol, overload, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from threadline.errors import DefinitionError, InvalidArguments, explain
from threadline.journal.records import ToolSpec
from threadline.journal.values import plain, revive
from threadline.logic.programs.context import Context
from threadline.logic.programs.options import Duration, Retry, as_retry, check_name, optional_seconds, seconds
from threadline.logic.programs.program import Program

ApprovalRule = bool | Callable[[dict[str, Any]], object]


class Parameters(Protocol):
    """A tool's arguments: how to describe them and how to check them."""

    @property
    def schema(self) -> dict[str, Any]: ...

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The values to call the function with. Raises InvalidArguments."""

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Valid arguments with their defaults written out, so that a deploy can't change what was approved."""


@dataclass(frozen=True, eq=False)
class Tool:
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
    agent: Program | None = None  # set when the tool is an agent, which runs in the caller's session

    def __post_init__(self) -> None:
        check_name("a tool", self.name)
        if not isinstance(self.approval, bool) and not callable(self.approval):
            raise DefinitionError(f'`approval` of tool "{self.name}" must be True, False or a function.')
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

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(
            name=self.name,
            description=self.description,
            parameters=plain(self.parameters.schema),
            approval="rule" if callable(self.approval) else "always" if self.approval else "never",
            idempotent=self.idempotent,
            fresh_for=self.fresh_for,
        )


@runtime_checkable
class Toolset(Protocol):
    """Tools that are known only once a worker connects to their source."""

    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]: ...


class Signature:
    """Parameters taken from a function's type hints."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.context_parameter: str | None = None
        self._names: dict[str, str] = {}  # fields are numbered, since `json` or `_id` can't name one
        fields: dict[str, Any] = {}
        hints = type_hints(f'tool "{name}"', function)
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(f'Tool "{name}" takes {parameter}. A model can give only named arguments.')
            if parameter.name not in hints:
                raise DefinitionError(
                    f'Parameter "{parameter.name}" of tool "{name}" has no type hint. '
                    f"Add one, such as `{parameter.name}: str`, so that the model knows what to send."
                )
            if hints[parameter.name] is Context:
                self.context_parameter = parameter.name
                continue
            self._names[key := f"field{len(fields)}"] = parameter.name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (Annotated[hints[parameter.name], Field(alias=parameter.name)], default)
        try:
            self._model: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema()
        except PydanticUserError as error:
            raise DefinitionError(
                f'Tool "{name}" has a parameter whose type JSON can\'t carry: {error.message.splitlines()[0]}'
            ) from None
        for described in (self.schema, *self.schema["properties"].values()):
            described.pop("title", None)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            parsed = self._model.model_validate(revive(arguments))
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from None
        return {name: getattr(parsed, key) for key, name in self._names.items()}

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        defaults = {name: plain(value) for name, value in self.parse(arguments).items() if name not in arguments}
        try:
            self.parse(arguments | defaults)
        except ValueError:  # a default that its own type refuses, as in `note: str = None`
            return arguments
        return arguments | defaults


def type_hints(what: str, function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise DefinitionError(f"The type hints of {what} can't be resolved: {error}.") from None


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...


@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    approval: ApprovalRule = ...,
    idempotent: bool | None = ...,
    fresh_for: Duration | None = ...,
    deadline: Duration | None = ...,
    default: Literal["approve", "reject"] = ...,
    retry: Retry | int = ...,
    timeout: Duration = ...,
) -> Callable[[Callable[..., Any]], Tool]: ...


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
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, sync or async. Its docstring and type hints are what the model sees.

    approval: True, or a function of the validated arguments, to ask a person first.
    idempotent: whether a call that was cut off may be retried unasked. Default: true without `approval`.
    fresh_for: how long the result holds. After that it is read again before an approval is acted on.
    deadline, default: how long an approval may wait, and what happens then.
    """

    def declare(function: Callable[..., Any]) -> Tool:
        if not callable(function):
            raise DefinitionError(f"@tool goes on a function, not on {function!r}. Options take keywords.")
        named = check_name("a tool", name or getattr(function, "__name__", None))
        signature = Signature(named, function)
        return Tool(
            name=named,
            description=description or inspect.getdoc(function) or "",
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
        )

    return declare if function is None else declare(function)
