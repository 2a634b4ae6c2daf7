"""Counts, durations and verdicts in words, for messages, the terminal and the web page."""

import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from threadline.errors import Refused

PAST_TENSE = {"approve": "approved", "reject": "rejected", "answer": "answered", "withdraw": "withdrawn"}


class _Unit(NamedTuple):
    seconds: int
    letter: str
    short: str
    plural: str

    def of(self, count: float, compact: bool) -> str:
        return f"{int(count)}{self.letter}" if compact else f"{int(count)} {self.short}"


_UNITS = (
    _Unit(86400, "d", "d", "days"),
    _Unit(3600, "h", "h", "hours"),
    _Unit(60, "m", "min", "minutes"),
    _Unit(1, "s", "s", "seconds"),
)
_TYPED_UNITS = {unit.letter: unit.seconds for unit in _UNITS} | {"w": 7 * 86400}


def plural(count: int, noun: str) -> str:
    """As in "1 memory" and "1,200 memories"."""
    return f"{count:,} {noun if count == 1 else re.sub('(?<=[^aeiou])y$', 'ie', noun) + 's'}"


def parse_duration(option: str, text: str) -> float:
    """The seconds in what a person typed for a command's option, such as 90s or 1.5w."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip())):
        raise Refused(f'{option} takes a number and a unit (s, m, h, d or w), such as 30d, not "{text[:40]}".')
    return float(found[1]) * _TYPED_UNITS[found[2]]


def duration(seconds: float, compact: bool = False) -> str:
    """As in "1.4 s" and "5 min 3 s". Compact, it is "5m 3s", and at most seven characters."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.0005 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    unit, finer = next(pair for pair in pairwise(_UNITS) if whole >= pair[0].seconds)
    count, rest = whole // unit.seconds, whole % unit.seconds // finer.seconds
    shows_rest = count < 100 if compact else rest > 0
    return unit.of(count, compact) + (f" {finer.of(rest, compact)}" if shows_rest else "")


def rough_duration(seconds: float) -> str:
    """For a sentence, as in "3 days"."""
    unit = next((unit for unit in _UNITS[:-1] if seconds >= 2 * unit.seconds), None)
    return f"{seconds / unit.seconds:.0f} {unit.plural}" if unit else f"{seconds:.3g} seconds"


def from_now(at: datetime, compact: bool = False) -> str:
    """As in "5 min ago" and "in 2 h"."""
    seconds = (datetime.now(UTC) - at).total_seconds()
    unit = next((unit for unit in _UNITS if abs(seconds) >= unit.seconds), _UNITS[-1])
    length = unit.of(abs(seconds) // unit.seconds, compact)
    return f"{length} ago" if seconds >= 0 else f"in {length}"
