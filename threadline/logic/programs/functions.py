"""What a user's callable takes and says of itself, be it a function, a method, a `partial` or an object."""

import inspect
import textwrap
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from threadline.errors import DefinitionError


def _unwrapped(function: Any) -> Any:
    """A wrapper stands for what it wraps, but a partial's or a method's `__wrapped__` lacks the bound arguments."""

    def stop(found: Any) -> bool:
        return isinstance(found, partial) or inspect.ismethod(found) or hasattr(found, "__signature__")

    return inspect.unwrap(function, stop=stop)


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that no `partial` has bound, by position or by name."""
    found = _unwrapped(function)
    if not isinstance(found, partial):
        return list(inspect.signature(found).parameters.values())
    return [given for given in open_parameters(found.func)[len(found.args) :] if given.name not in found.keywords]


def innermost(function: Callable[..., Any]) -> Any:
    found = _unwrapped(function)
    return innermost(found.func) if isinstance(found, partial) else found


def _layers(function: Any) -> list[Any]:
    found = _unwrapped(function)
    return [function, *(_layers(found.func) if isinstance(found, partial) else [])]


def _code_of(function: Callable[..., Any]) -> Any:
    found = innermost(function)
    if inspect.isclass(found):
        return found.__init__
    return inspect.unwrap(
        found if inspect.isroutine(found) or hasattr(found, "__signature__") else type(found).__call__
    )


def name_of(function: Callable[..., Any]) -> str:
    names = (getattr(layer, "__name__", None) for layer in _layers(function))
    return next(filter(None, names), type(innermost(function)).__name__)


def docstring_of(function: Callable[..., Any]) -> str:
    for layer in _layers(function):
        own = inspect.isroutine(layer) or inspect.isclass(layer) or "__doc__" in getattr(layer, "__dict__", ())
        if own and layer.__doc__ != partial.__doc__ and (text := inspect.getdoc(layer)):
            return text
    if inspect.isroutine(found := innermost(function)) or inspect.isclass(found):
        return ""
    return inspect.cleandoc(type(found).__call__.__doc__ or type(found).__doc__ or "")


def hint_of(what: str, function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time, so that a hint which is never used needn't be resolved. `empty` if it has none."""
    written = getattr(_unwrapped(function), "__annotations__", {}) if inspect.isfunction(_unwrapped(function)) else {}
    if (hint := written.get(parameter.name, parameter.annotation)) is parameter.empty:
        return hint
    holder = SimpleNamespace(__annotations__={parameter.name: hint})
    try:
        scope = getattr(_code_of(function), "__globals__", {})
        return typing.get_type_hints(holder, scope, include_extras=True)[parameter.name]
    except (NameError, TypeError) as error:
        raise DefinitionError(f"The type hints of {what} can't be resolved: {error}.") from None


def yields(function: Callable[..., Any]) -> bool:
    found = function if inspect.isroutine(function) else innermost(function)
    code = found if inspect.isroutine(found) or inspect.isclass(found) else type(found).__call__
    return inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code)


def described_parameters(docstring: str) -> dict[str, str]:
    """What a docstring says of each parameter, in Google's, NumPy's, Sphinx's or Epydoc's style."""
    if ":" not in docstring and "---" not in docstring:
        return {}
    import docstring_parser

    text = docstring.replace("Keyword Args:", "Args:").replace("Keyword Arguments:", "Args:")
    first, _, rest = text.partition("\n")
    if first.strip() in ("Args:", "Arguments:", "Parameters:") and not rest.startswith(" "):
        text = f"{first}\n{textwrap.indent(rest, '    ')}"  # `getdoc` has taken that indentation off
    described: dict[str, str] = {}
    # A line of prose among the parameters spoils their whole list.
    for lines in (text.splitlines(), [line for line in text.splitlines() if ":" in line]):
        with suppress(docstring_parser.ParseError):
            for item in docstring_parser.parse("\n".join(["", *lines])).params:
                for name in item.arg_name.split(",") if item.description and item.args[0] != "attribute" else ():
                    described[name.strip()] = " ".join(str(item.description).split())
        if described:
            break
    return described
