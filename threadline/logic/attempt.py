"""An attempt while it runs, and what has happened inside it so far."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from threadline.journal.entries import Called, Entry
from threadline.journal.values import fingerprint


@dataclass
class AttemptLog:
    session: str
    step: str
    number: int
    notes: dict[str, Entry] = field(default_factory=dict)  # what the step's earlier attempts left, by key
    calls: dict[str, Called] = field(default_factory=dict)  # what the journal says of its `ctx.once` calls, by id
    entries: list[Entry] = field(default_factory=list)  # they go into the journal with the attempt's end
    _counts: Counter[str] = field(default_factory=Counter)

    def take_key(self, prefix: str, *call: Any) -> str:
        """Name a call by what it is and how many like it came before, so that a retry finds it in any order."""
        name = prefix + fingerprint(*call)[:16]
        self._counts[name] += 1
        return f"{name}:{self._counts[name]}"

    def return_key(self, key: str) -> None:
        """Give back the latest key of its kind, for a call that did nothing."""
        self._counts[key.rpartition(":")[0]] -= 1
