"""`ctx.once`: a call inside a step whose result is recorded, and which is never repeated unasked."""

import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from threadline.credentials import masked
from threadline.edges import clock
from threadline.edges.steps.calling import call
from threadline.edges.steps.notebook import Notebook
from threadline.errors import DefinitionError, ToolError, Unsettled, explain
from threadline.journal import entries as e
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.values import clean, cut, dumps, plain
from threadline.logic.programs import functions
from threadline.logic.programs.options import check_name
from threadline.logic.typed import loose


async def once(
    notebook: Notebook,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    idempotent: bool,
) -> Any:
    arguments, attempt = _arguments(check_name("a recorded call", name), function, args, kwargs), notebook.attempt
    key, now = attempt.take_key("once:", name, arguments), clock.now()
    entry = e.Called(
        step=attempt.step,
        attempt=attempt.number,
        started_at=now,
        ended_at=now,
        id=key,
        name=name,
        arguments=arguments,
        idempotent=idempotent,
    )
    try:
        return await _recorded(notebook, entry, function, partial(call, function, *args, **kwargs))
    except BaseException as error:  # the step's own timeout too
        attempt.unsettled = str(error) if isinstance(error, Unsettled) else attempt.unsettled
        attempt.return_key(key)  # a step that tries again by itself is making the same call
        raise


async def _recorded(
    notebook: Notebook, entry: e.Called, function: Callable[..., Any], run: Callable[[], Awaitable[Any]]
) -> Any:
    attempt, earlier = notebook.attempt, notebook.attempt.calls.get(entry.id)
    if earlier and earlier.outcome == "answered":
        try:
            return loose.validated(earlier.value, _returns(function))
        except ValueError as error:
            cause = explain(error).removeprefix(f"{type(error).__name__}: ")
            problem = clean(f"The answer isn't what it returns: {cause}")
            attempt.entries.append(entry.model_copy(update={"number": earlier.number, "error": problem}))
            raise Unsettled(problem) from None
    if earlier and earlier.has_result:
        return _result(earlier, function)
    known = [c for c in (*attempt.notes.values(), *attempt.entries) if isinstance(c, e.Called) and c.id == entry.id]
    if done := next((other for other in known if other.has_result), None):
        attempt.entries.append(done.model_copy(update={"attempt": attempt.number}))  # the journal hasn't heard
        return _result(done, function)
    # Each time that it is known, or has been decided, that the call may run again, its number goes up.
    ruled_out = [other.number for other in (*known, *filter(None, [earlier])) if other.outcome == "refused"]
    entry = entry.model_copy(update={"number": max(ruled_out, default=0) + 1})
    note = f"{entry.id}/{entry.number}"
    begun_here = any((other.attempt, other.number) == (attempt.number, entry.number) for other in known)
    if notebook.announce and not (entry.idempotent or begun_here):
        await notebook.announce(entry)
    if not entry.idempotent and (begun_here or not await notebook.keep(f"{note}/began", entry)):  # the first write wins
        raise Unsettled(f"The call {entry.name} has begun before, and has no result.")
    try:
        ended = _saved(await run(), function)
    except Exception as error:
        outcome = "refused" if entry.idempotent or isinstance(error, ToolError) else "unknown"
        update = {"outcome": outcome, "error": cut(clean(masked(explain(error))), 4000), "ended_at": clock.now()}
        await notebook.keep(note, entry.model_copy(update=update), replaces=entry)
        raise
    await notebook.keep(note, done := entry.model_copy(update=ended | {"ended_at": clock.now()}), replaces=entry)
    return _result(done, function)


def _arguments(name: str, function: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if not callable(function):
        raise DefinitionError(f'ctx.once("{name}", ...) takes the function and then its arguments, not its result.')
    try:
        found: dict[str, Any] = plain({str(index): arg for index, arg in enumerate(args)} | dict(kwargs))
    except ValueError as error:
        raise DefinitionError(
            f'A retry finds the call "{name}" by its arguments, so they need a JSON form ({error}). '
            "Bind a client or a connection to the function with functools.partial."
        ) from None
    return found


def _saved(value: Any, function: Callable[..., Any]) -> dict[str, Any]:
    """The call has run, so a result that can't be saved is recorded as that, and it doesn't run again."""
    try:
        form = loose.save(value, lambda: _returns(function))
        if len(dumps(form).encode()) > MAX_VALUE_BYTES:
            raise ValueError("is over the limit of 32 MiB")
    except ValueError as error:
        return {"outcome": "unknown", "error": clean(f"It returned, but its result can't be saved: it {error}")}
    return {"outcome": "returned", "value": form}


def _result(entry: e.Called, function: Callable[..., Any]) -> Any:
    if not entry.has_result:
        raise DefinitionError(f'The call "{entry.name}" has run. {entry.error}.')
    return loose.load(entry.value, lambda: _returns(function))


def _returns(function: Callable[..., Any]) -> list[Any]:
    with suppress(NameError, TypeError, KeyError):
        return [typing.get_type_hints(functions.innermost(function), include_extras=True)["return"]]
    return []
