"""What a person has typed for an argument or an answer, read as they meant it or else refused."""

import json
import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from threadline.errors import Refused
from threadline.journal.values import brief, loads
from threadline.web.text import exact

# A "number" may be held as an integer too, and a "float" can't.
Reading = Literal["text", "integer", "number", "float", "decimal", "date", "date-time", "time", "json"]

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")
MOMENTS: dict[Reading, tuple[type, str]] = {
    "date": (date, "2030-12-31"),
    "date-time": (datetime, "2030-12-31T17:00:00Z"),
    "time": (time, "17:00:00"),
}

_INTEGER = re.compile(r"[-+]?[0-9]{1,4000}")
# They come along with pasted text. Not the joiners, which emoji and some scripts need.
_STRAY = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def read(label: str, kind: Reading, text: str) -> Any:
    """Raises Refused."""
    if kind == "json":
        return from_json(label, text)
    if kind == "text":
        return text
    check_visible(label, text)
    bare = text.strip()
    if kind in MOMENTS:
        return _moment(label, kind, bare)
    if kind == "integer" and not _INTEGER.fullmatch(bare):
        raise Refused(f'{label} must be a whole number, such as 1250, not "{brief(bare, 40)}".')
    if not NUMBER.fullmatch(bare):
        raise Refused(f'{label} must be a number, such as 1250.50, not "{brief(bare, 40)}".')
    if kind == "decimal":
        return bare
    if not _INTEGER.fullmatch(bare):
        return _float(label, bare)
    if kind == "float":
        _float(label, bare)
    return int(bare)


def check_visible(label: str, text: str) -> None:
    if found := _STRAY.search(text):
        raise Refused(f"{label} has the invisible character {exact(found[0])}, perhaps from pasting. Type it afresh.")


def from_json(label: str, text: str | bytes) -> Any:
    """Raises Refused, also for a number that would be rounded."""
    try:
        value = loads(text)
    except ValueError as error:
        raise Refused(f"{label} is not JSON: {error}.") from None
    json.loads(text, parse_float=lambda digits: _float(label, digits, ", or quotes if it is a decimal"))
    return value


def _float(label: str, digits: str, otherwise: str = "") -> float:
    with suppress(ArithmeticError):  # an exponent that is too large even for a Decimal
        if Decimal(repr(float(digits))) == Decimal(digits):
            return float(digits)
    raise Refused(f"{label} can't hold {brief(digits, 40)} exactly. Use fewer digits{otherwise}.")


def _moment(label: str, kind: Reading, text: str) -> str:
    hint, example = MOMENTS[kind]
    if not NUMBER.fullmatch(text):  # pydantic would take 20301231 for seconds since 1970
        with suppress(ValidationError):
            TypeAdapter(hint).validate_python(text)
            return text
    raise Refused(f'{label} must be written like {example}, not "{brief(text, 40)}".')
