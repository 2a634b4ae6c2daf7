"""The functions that stand between an agent and the world: `check_input`, `check_output` and `on_tool_error`."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from threadline.errors import DefinitionError
from threadline.logic.programs import functions
from threadline.logic.programs.context import Context

MaybeText = str | None | Awaitable[str | None]
Check = Callable[[str, Context], MaybeText] | Callable[[str], MaybeText]
"""A function of `(text)` or `(text, ctx)` that checks a message or a reply.

It may be async. It returns None to pass the text or text to replace it, or raises `Blocked` to stop it.
"""
ErrorHandler = Callable[[Exception, Context], MaybeText] | Callable[[Exception], MaybeText]
"""A function of `(error)` or `(error, ctx)` that says what the model is told of a tool's exception."""


@dataclass(frozen=True)
class Guard:
    option: str
    function: Callable[..., Any]
    takes_context: bool = field(compare=False)

    @property
    def name(self) -> str:
        return functions.name_of(self.function)


def guard(agent: str, option: str, function: Any) -> Guard:
    """Raises DefinitionError."""
    if callable(function) and not functions.yields(function):
        with suppress(TypeError, ValueError):
            signature = inspect.signature(function)
            for count in (2, 1):
                with suppress(TypeError):
                    second = list(signature.bind(*range(count)).arguments)[1:]
                    if all(_wants_context(signature.parameters[name]) for name in second):
                        return Guard(option, function, takes_context=count == 2)
    subject = "error" if option == "on_tool_error" else "text"
    raise DefinitionError(f'`{option}` of agent "{agent}" must be a function of ({subject}) or ({subject}, ctx).')


def _wants_context(parameter: inspect.Parameter) -> bool:
    """One with a default, as in `(text, limit=500)`, is the function's own business."""
    optional = parameter.default is not parameter.empty
    return not optional or parameter.name in ("ctx", "context") or "Context" in str(parameter.annotation)
