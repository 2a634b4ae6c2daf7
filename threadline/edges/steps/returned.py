"""What is recorded of the value that a step's function returns."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from threadline.edges.steps.goto import destinations
from threadline.errors import DefinitionError, Refused
from threadline.journal.entries import Question
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.values import as_text, clean, dumps, plain
from threadline.logic.engine.events import check_name
from threadline.logic.programs import files, items
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.options import Approval, Duration, names, seconds
from threadline.logic.programs.returns import NO_DEFAULT, Abort, Ask, Goto, Pause, Sleep, Wait
from threadline.logic.programs.shape import Misfit
from threadline.logic.typed import hints
from threadline.logic.typed.outside import own_json
from threadline.logic.words import rough_duration

Result = dict[str, Any]  # fields of `Finished`


def of_tool(returned: object) -> Result:
    """The tool has done its work, so nothing here may look like a failure that a retry could mend."""
    if isinstance(returned, Pause | Abort):
        try:
            return _in_place_of_result(returned, _as_default)
        except (Misfit, DefinitionError) as error:
            return {"value": clean(f"the tool ran, but {error}"), "error": True}
    value, attached, unfit = files.separate(returned, _as_json)
    if (size := len(dumps(value).encode())) > MAX_VALUE_BYTES:
        problem = f"the tool ran, but its result of {size} bytes is over the limit of {MAX_VALUE_BYTES}."
        return {"value": problem, "error": True}
    if unfit:
        return {"value": clean(f"the tool ran, but {unfit}. Its result without files: {as_text(value)}"), "error": True}
    return {"value": value, "files": attached} if attached else {"value": value}


def _as_default(default: object) -> Any:
    value, attached, unfit = files.separate(default, _as_json)
    if attached or unfit:
        raise Misfit("its `default` holds a File, which only a tool's own result can.")
    return value


def _as_json(returned: object) -> Any:
    with suppress(Exception):
        return own_json(returned)
    with suppress(Exception):
        return clean(repr(returned))
    return f"the tool ran, and returned a {type(returned).__name__} that can't be written down."


def of_item(graph: Graph[Any], into: str | None, returned: object) -> Result:
    def save(value: object) -> Any:
        return _limited("result", items.save_result(graph.shape, into, value))

    if isinstance(returned, Goto):
        raise Misfit("an item can't Goto. Return its result, or map a graph")
    if isinstance(returned, Sleep):
        save(None)
    return _in_place_of_result(returned, save) if isinstance(returned, Pause | Abort) else {"value": save(returned)}


def _in_place_of_result(returned: Pause | Abort, save: Callable[[object], Any]) -> Result:
    if returned.update or getattr(returned, "into", None) or getattr(returned, "covers", None):
        raise Misfit(f"its {type(returned).__name__} has `into`, `update` or `covers`, which are for a graph's step.")
    if isinstance(returned, Abort):
        return {"abort": (reason := clean(str(returned.reason))), "value": f"Aborted: {reason}"}
    return {"question": _question(returned, save, is_result=True)}


def of_step(graph: Graph[Any], values: Mapping[str, Any], returned: object, is_undo: bool = False) -> Result:
    shape, steers = graph.shape, isinstance(returned, Goto | Pause | Abort)
    update = returned.update if isinstance(returned, Goto | Pause | Abort) else returned
    if is_undo and (steers or not isinstance(update, Mapping | None)):
        raise Misfit(f"it returned a {type(returned).__name__}, and an undo returns a dict or None")
    if update is not None and not isinstance(update, Mapping):
        hint = " Return only the fields that changed." if hints.is_record(type(update)) else ""
        raise Misfit(
            f"it returned a {type(update).__name__}, not a dict, a Goto, an Ask, a Wait, a Sleep, an Abort or None."
            + hint
        )
    result: Result = {"value": shape.written_out(values, _limited("update", shape.recorded(values, update or {})))}
    if isinstance(returned, Goto):
        result["goto"] = destinations(graph, returned)
    elif isinstance(returned, Abort):
        result["abort"] = clean(str(returned.reason))
    elif isinstance(returned, Pause):
        into = getattr(returned, "into", None)

        def save(default: object) -> Any:
            if into is None:
                return plain(default)
            form = shape.recorded(values, {into: default})[into]
            shape.check_update(values, {into: shape.as_update(into, form)})
            return form

        shape.check_known({} if into is None else {into: None})
        result["question"] = question = _question(returned, save)
        shape.check_known(dict.fromkeys(question.covers))
    return result


def _limited(what: str, value: Any) -> Any:
    if (size := len(dumps(value).encode())) > MAX_VALUE_BYTES:
        raise Misfit(f"its {what} of {size} bytes is over the limit of {MAX_VALUE_BYTES}")
    return value


def _question(pause: Pause, save: Callable[[object], Any], is_result: bool = False) -> Question:
    if isinstance(pause, Sleep):
        return _sleep(pause).model_copy(update={"is_result": is_result})
    has_default = pause.default is not NO_DEFAULT
    if isinstance(pause, Ask) and has_default and (pause.approval or pause.covers) and not (pause.into or is_result):
        if pause.default not in (True, "approve", False, None, "reject"):
            raise DefinitionError("With no `into`, an approval's `default` is True to go on, or False to stop.")
        has_default = pause.default in (True, "approve")
    return Question(
        into=pause.into,
        is_result=is_result,
        deadline=None if pause.deadline is None else _from_now("The deadline", pause.deadline),
        has_default=has_default,
        default=save(pause.default) if has_default else None,
        **(_event(pause) if isinstance(pause, Wait) else _ask(pause)),
    )


def _from_now(what: str, length: Duration) -> float:
    """`due - now` is below zero once the time has passed."""
    return seconds(what, max(length, timedelta()) if isinstance(length, timedelta) else length)


def _sleep(sleep: Sleep) -> Question:
    if not isinstance(sleep.until, datetime):
        length = _from_now("A Sleep", sleep.until)
        return Question(kind="sleep", text=f"Sleeping for {rough_duration(length)}.", deadline=length)
    if sleep.until.utcoffset() is None:
        raise DefinitionError("A Sleep's time needs a time zone, since workers may be in different ones.")
    if not 1970 < sleep.until.year < 2200:
        raise DefinitionError(f"A Sleep's time must be between the years 1970 and 2200, not in {sleep.until.year}.")
    text = f"Sleeping until {sleep.until.isoformat(timespec='seconds')}."
    return Question(kind="sleep", text=text, until=sleep.until.astimezone(UTC))


def _event(wait: Wait) -> dict[str, Any]:
    try:
        return {"kind": "event", "event": check_name(wait.event), "text": f"Waiting for the event {wait.event}."}
    except Refused as refusal:
        raise DefinitionError(str(refusal)) from None


def _ask(ask: Ask) -> dict[str, Any]:
    if not isinstance(ask.approval, Approval | None) or (ask.approval and ask.approval.when):
        raise DefinitionError("An Ask's `approval` must be an Approval with no `when`. Ask only where it is needed.")
    approvers = ask.approval.approvers if ask.approval else None
    return {"text": clean(str(ask.question)), "approvers": approvers, "covers": names("`covers`", ask.covers)}
