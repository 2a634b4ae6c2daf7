"""Finding what went wrong, in one session or across all. Start at `search.py`."""

from typing import TYPE_CHECKING

from threadline import lazy

if TYPE_CHECKING:
    from threadline.diagnosis.findings import Finding as Finding, Group as Group, group as group
    from threadline.diagnosis.journal import Event as Event, Journal as Journal
    from threadline.diagnosis.patterns.detectors import detector as detector
    from threadline.diagnosis.patterns.search import find_patterns as find_patterns

_HOMES = {
    "diagnosis.findings": "Finding Group group",
    "diagnosis.journal": "Event Journal",
    "diagnosis.patterns.detectors": "detector",
    "diagnosis.patterns.search": "find_patterns",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = lazy.exports(globals(), _HOMES)
