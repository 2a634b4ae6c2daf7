"""Checking a schedule when it is set, so that a mistake isn't first found at two in the morning."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, get_args
from uuid import UUID

from pydantic import TypeAdapter, ValidationError

from threadline.api.connection import Connection, offered_definition
from threadline.edges.housekeeping.reports import Overlap, Schedule
from threadline.errors import Refused
from threadline.journal.packing import LARGE_BYTES
from threadline.journal.records import Definition
from threadline.journal.values import brief, clean, dumps, plain
from threadline.logic.engine.decide import Moment, decide
from threadline.logic.engine.facts import Signal
from threadline.logic.programs import spelling
from threadline.logic.programs.program import Program
from threadline.logic.state import State
from threadline.logic.typed.sent import as_input

_MAX_NAME_LENGTH = 150  # which leaves room for the time, in a session's id
_PLAIN_TYPES: dict[str, Any] = {"None": None} | {
    kind.__name__: kind for kind in (str, int, float, bool, list, dict, Decimal, UUID, date, datetime, time, timedelta)
}


def check_schedule_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable() or " " in name:
        raise Refused(
            f"{str(name)[:60]!r} can't name a schedule. Use 1 to {_MAX_NAME_LENGTH} printable characters, and no space."
        )
    return name


async def checked_schedule(
    client: Connection,
    name: str,
    program: Program | str,
    cron: str,
    input: object,
    text: str | None,
    time_zone: str,
    overlap: Overlap,
) -> Schedule:
    """Raises Refused. The cron line and the time zone are for the server to judge."""
    said = f'Schedule "{check_schedule_name(name)}"'
    if not all(isinstance(given, str) and given.strip() and given.isprintable() for given in (cron, time_zone)):
        raise Refused(f'{said} needs a cron line such as "0 2 * * *", and a time zone such as "UTC".')
    if overlap not in get_args(Overlap):
        raise Refused(f'{said} has the overlap {overlap!r}. Use "allow" or "skip".')
    definition = program.definition if isinstance(program, Program) else await offered_definition(client, str(program))
    values = None
    if definition.kind == "agent":
        if input is not None or not isinstance(text, str) or not (text := clean(text)).strip():
            raise Refused(f'{said} runs the agent "{definition.name}". Give it some `text`, and no `input`.')
    elif text is not None:
        raise Refused(f'{said} runs the graph "{definition.name}". Give it an `input`, and no `text`.')
    else:
        values = _as_json(said, input)
        if isinstance(program, Program):
            await asyncio.to_thread(_try_start, name, program, values)
        elif not definition.host:  # whose input only its framework can judge
            _check_fields(said, definition, values)
    if (size := len(dumps([text, values]).encode())) > LARGE_BYTES:
        raise Refused(f"{said} has {size} bytes of input, and the limit is {LARGE_BYTES}. Give it a reference.")
    return Schedule(
        name=name, program=definition.name, cron=cron, time_zone=time_zone, overlap=overlap, text=text, input=values
    )


def _as_json(said: str, input: object) -> dict[str, Any]:
    if not isinstance(given := {} if input is None else as_input(input), Mapping):
        raise Refused(f'{said} needs a JSON object as its input, such as {{"name": "value"}}.')
    try:
        values: dict[str, Any] = plain(given)
    except ValueError as error:
        raise Refused(f"{said} has an input that can't be sent as JSON: {error}.") from None
    if type(values.get("threadline")) is int:
        raise Refused(f'{said} has a number under "threadline" in its input. That key is reserved: rename the field.')
    return values


def _check_fields(said: str, definition: Definition, values: Mapping[str, Any]) -> None:
    if unknown := [key for key in values if key not in definition.fields]:
        raise Refused(
            f'{said} gives "{unknown[0]}", which is no field of "{definition.name}". '
            f"Its fields are: {', '.join(definition.fields)}."
        )
    for key, value in values.items():
        if not _may_fit(value, spelled := spelling.type_of(definition.fields[key])):
            raise Refused(
                f'{said} gives {brief(dumps(value), 60)} for "{key}", whose type is {brief(spelled, 100)}. '
                "If a validator converts it, give `client.schedule` the graph itself."
            )


def _may_fit(value: Any, spelled: str) -> bool:
    """A definition has only the names of types, so this knows the standard ones, and not what is inside them."""
    while (outer := re.sub(r"\[[^\[\]]*\]", "", spelled)) != spelled:
        spelled = outer
    for name in spelled.split(" | "):
        with suppress(ValidationError):
            TypeAdapter(_PLAIN_TYPES.get(name, Any)).validate_python(value)
            return True
    return False


def _try_start(name: str, program: Program, values: Mapping[str, Any]) -> None:
    """A first decision, which is thrown away."""
    now = datetime.now(UTC)
    signal = Signal("trial", "start", {"input": values, "receipt": True}, now)
    for reason in decide(State(), program, [signal], Moment(name, program.name, "", now)).refusals.values():
        raise Refused(f'Schedule "{name}" was not set. {reason}')
