"""How long an HTTP server asks to be left alone."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "day": 86_400}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?(ms|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?|days?|[smh])(?![a-z])"
_BEFORE_A_WAIT = r"(?:again|retry|retrying|resets?) (?:in|after)|wait(?: for)?|retry_?delay"
_WAIT = re.compile(rf"(?:{_BEFORE_A_WAIT})\W{{1,4}}((?:{_AMOUNT}(?: and |,? )?)+)")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds, from a number or a date. The caller sets its own upper limit."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            wait = float(value) / per_second
        except ValueError:
            try:
                wait = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else math.nan
            except (ValueError, OverflowError):
                continue
        if math.isfinite(wait):
            return max(wait, 0.0)
    return None


def wait_in_words(text: str) -> float | None:
    """In seconds, from an error that says "try again in 1m26.4s", "retry after 6 seconds" or the like."""
    found = _WAIT.search(text.lower())
    return sum(float(count) * _SECONDS[unit[:3]] for count, unit in re.findall(_AMOUNT, found[1])) if found else None
