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
    unsettled: str | None = None  # why it must end with no result, whatever its function does
    stage: str = ""  # in a hosted step, how far it has got, since a retry goes on from there
    _free: dict[str, list[str]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def take_key(self, prefix: str, *call: Any) -> str:
        """Name a call by what it is and how many like it came before, so that a retry finds it in any order."""
        name = prefix + self.stage + fingerprint(*call)[:16]
        if free := self._free.get(name):
            return free.pop(0)
        self._counts[name] += 1
        return f"{name}:{self._counts[name]}"

    def return_key(self, key: str) -> None:
        """For a call that has no result, so that the next one like it is taken for the same."""
        self._free.setdefault(key.rpartition(":")[0], []).append(key)
