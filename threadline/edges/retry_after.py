"""How long an HTTP server asks to be left alone."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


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
