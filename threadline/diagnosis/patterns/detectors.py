"""The detectors that need one journal alone, and users' own."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from threadline.diagnosis.damage import broken_invariants
from threadline.diagnosis.findings import Finding
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.patterns.definitions import definition_changes
from threadline.diagnosis.patterns.reads import stale_reads
from threadline.diagnosis.patterns.repeats import loops
from threadline.errors import DefinitionError, explain
from threadline.journal.values import fingerprint

Detector = Callable[[Journal], Iterable[Finding]]
"""A pure function that gives the findings in one `Journal`."""

KINDS = (
    *("stale_read", "definition_changed", "behaviour_drift", "state_corruption"),
    *("memory_overwritten", "repeated_side_effect", "loop", "stuck"),
)
BUILT_IN: tuple[Detector, ...] = (stale_reads, definition_changes, loops, broken_invariants)
RULES = "4"  # raise it when a built-in detector changes, and every journal is read again

_declared: dict[str, Detector] = {}


def detector(function: Detector) -> Detector:
    """Mark a function of a `Journal`, so that `threadline patterns --app APP` runs it."""
    _declared[name_of(function)] = function
    return function


def declared() -> list[Detector]:
    """The functions that have been marked with `@detector` in this process."""
    return list(_declared.values())


def name_of(function: object) -> str:
    """A detector's qualified name. Raises DefinitionError for what can't be a detector."""
    if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"A detector is a function of a journal, and not async. {function!r} isn't one.")
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}.{getattr(named, '__qualname__', '')}"


def rules_of(function: Detector) -> str:
    """Changes with the function, its module's source, or the values that it was made with."""
    parts = []
    for code in (function, sys.modules.get(function.__module__)):
        with suppress(OSError, TypeError):
            parts.append(inspect.getsource(code) if code else "")
    if parts and inspect.isfunction(function):
        made_with = (function.__defaults__, inspect.getclosurevars(function).nonlocals)
        return fingerprint(parts, repr(made_with), function.__code__.co_code.hex())
    return fingerprint(parts, repr(function), repr(getattr(function, "__dict__", None)))


def own(journal: Journal, findings: Iterable[Finding]) -> Iterator[Finding]:
    """What a fork shares with its source is reported for the source."""
    return (found for found in findings if int(found.checkpoint) >= journal.start)


def run_users(function: Detector, journal: Journal) -> list[Finding]:
    """Run a user's detector. Whatever goes wrong in it is raised as a DefinitionError that names it."""
    try:
        found = list(function(journal) or ())
        if not all(isinstance(item, Finding) and item.session == journal.session for item in found):
            raise TypeError("it must yield what journal.finding(...) returns")
        return list(own(journal, found))
    except Exception as error:
        raise DefinitionError(
            f'The detector {name_of(function)} failed on session "{journal.session}": {explain(error)}'
        ) from error
