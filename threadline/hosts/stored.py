"""What another framework has stored, on its way in. Each framework's `sources.read` yields these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Stored:
    """One thread or session."""

    id: str
    saved: Any = None  # as its adapter saves it
    context: Mapping[str, Any] = field(default_factory=dict)
    memories: Sequence[tuple[Sequence[str], str, Any]] = ()  # each with its namespace and key
    problem: str | None = None  # why it can't be brought over. The others still are.
