"""Finding what went wrong, in one session or across all. Start at `search.py`."""

from threadline.diagnosis.findings import Finding, Group, group
from threadline.diagnosis.journal import Event, Journal
from threadline.diagnosis.patterns.detectors import detector
from threadline.diagnosis.patterns.search import find_patterns

__all__ = ["Event", "Finding", "Group", "Journal", "detector", "find_patterns", "group"]
