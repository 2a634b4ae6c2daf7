"""Cron lines: those that Temporal would misread, and the line for the times that it has."""

import re
from collections.abc import Sequence

from temporalio.client import ScheduleCalendarSpec, ScheduleRange, ScheduleSpec


def misreading(line: str) -> str | None:
    """Why the server would take a line for something other than it means elsewhere."""
    if re.search(r"\S#", line):
        return 'Temporal takes "#" for the start of a comment. For the second Monday, write "0 2 8-14 * MON"'
    fields = [field for field in line.partition("#")[0].split() if not field.startswith(("TZ=", "CRON_TZ="))]
    if len(fields) == 6:
        return "it has six fields, and Temporal takes the sixth for a year, not the first for seconds"
    return None


def line_of(spec: ScheduleSpec) -> str:
    parts = [_calendar(calendar) for calendar in spec.calendars]
    for interval in spec.intervals:
        offset = f"/{interval.offset.total_seconds():.0f}s" if interval.offset else ""
        parts.append(f"@every {interval.every.total_seconds():.0f}s{offset}")
    return "; ".join(parts + [f"except {_calendar(calendar)}" for calendar in spec.skip]) or "never"


def _calendar(at: ScheduleCalendarSpec) -> str:
    fields = [_field(at.minute, 0, 59), _field(at.hour, 0, 23), _field(at.day_of_month, 1, 31)]
    fields += [_field(at.month, 1, 12), _field(at.day_of_week, 0, 6)]
    second, year = _field(at.second, 0, 59), _field(at.year, 0, 0) or "*"
    return " ".join(fields if (second, year) == ("0", "*") else [second, *fields, year])


def _field(ranges: Sequence[ScheduleRange], first: int, last: int) -> str:
    parts = []
    for span in ranges:
        start, end = span.start, max(span.start, span.end)
        text = "*" if (start, end) == (first, last) else f"{start}-{end}" if end > start else str(start)
        parts.append(f"{text}/{span.step}" if span.step > 1 and end > start else text)
    return ",".join(parts)
