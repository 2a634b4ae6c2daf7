"""Counts, durations and verdicts in words, for messages, the terminal and the web page. And text as searches see it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from threadline.errors import Refused

PAST_TENSE = {"approve": "approved", "reject": "rejected", "answer": "answered", "withdraw": "withdrawn"}
ITEM_STATES = ("done", "running", "waiting", "failed", "aborted", "cancelled")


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

# Letters that people type for one another, and that Unicode doesn't decompose.
_SAME_LETTER = {
    **dict(zip("ıłøđðħ", "iloddh", strict=True)),
    "æ": "ae",
    "œ": "oe",
    "þ": "th",
    **dict(zip("ךםןףץ", "כמנפצ", strict=True)),  # Hebrew's final forms
    **dict(zip("ٱىیکة", "اييكه", strict=True)),  # Arabic and Persian
    **{chr(code): chr(code - 0x60) for code in range(0x30A1, 0x30F7)},  # katakana as hiragana
    **dict.fromkeys("\u0640\u00ad\u200d\u2060", ""),  # what only stretches, hyphenates or joins
    **dict.fromkeys(map(chr, range(0xFE00, 0xFE10)), ""),  # variation selectors
}
_SPELLING_MARK = re.compile("[\u0900-\u109f\u1780-\u17ff\u3099\u309a]")  # of South and South-East Asia, and of kana
_NUKTA = 7  # the combining class of a dot that Indian scripts often leave out


def folded(text: str) -> str:
    """Without case, accents, width or the choice of normal form."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", "".join(map(_folded_character, decomposed)))


@lru_cache(maxsize=65536)
def _folded_character(char: str) -> str:
    if (mark := unicodedata.combining(char)) and (mark == _NUKTA or not _SPELLING_MARK.match(char)):
        return ""
    return str(unicodedata.decimal(char)) if char.isdecimal() else _SAME_LETTER.get(char, char)


def plural(count: int, noun: str) -> str:
    """As in "1 memory" and "1,200 memories"."""
    return f"{count:,} {noun if count == 1 else re.sub('(?<=[^aeiou])y$', 'ie', noun) + 's'}"


def items_done(counts: Mapping[str, int]) -> str:
    """A map's progress, as in "7 of 10 done, 3 waiting"."""
    others = (f", {counts[name]:,} {name}" for name in ITEM_STATES[1:] if counts.get(name))
    return f"{counts.get('done', 0):,} of {counts.get('total', 0):,} done{''.join(others)}"


def approvers_needed(count: int, roles: Sequence[str], more: bool = False) -> str:
    """As in "1 more approver with the role finance or cfo"."""
    people = plural(count, "more approver" if more else "approver")
    return f"{people} with the role {' or '.join(roles)}" if roles else people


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
