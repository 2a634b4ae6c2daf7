"""One session, as its people know it. Times are monotonic."""

import math
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from tests.chaos.hosted import FRAMEWORKS
from threadline.logic.views import SessionView

SETTLE_WITHIN = 3.0  # seconds, for the bank's event


@dataclass
class Decision:
    """It is remembered before it is sent, since a send that seems to fail may have arrived."""

    ask: str
    asked_at: datetime
    by: str  # unique to this decision, so that the trace shows which one settled an ask
    verdict: Literal["approve", "reject", "answer"]
    details: dict[str, Any]
    seen: float  # when its ask was first seen
    due: float  # when it is next sent, if its ask is open then
    sent: float = math.inf  # when the first try began
    accepted: float = math.inf  # when a try first returned


@dataclass
class Streamed:
    """What a reader of the session's stream was shown."""

    texts: list[str] = field(default_factory=list)  # a reply so far, after each piece of it
    replies: list[str] = field(default_factory=list)


@dataclass
class Vote:
    by: str
    approves: bool
    roles: list[str]
    sent: float


@dataclass
class Event:
    value: dict[str, Any]  # unique to it
    accepted: float = math.inf  # when a try at sending it first returned


@dataclass
class Batch:
    """A `payables` session's invoices, and what was done about them. Each dict is by invoice."""

    amounts: dict[str, int]
    panels: dict[str, tuple[str, ...]]
    cancel_at: float
    votes: dict[str, list[Vote]] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)


def fate_of(invoice: str) -> str:
    """What the bank is to do with it. It is in the id, so that workers know it too."""
    return invoice.rpartition("-")[2]


@dataclass
class Story:
    name: str  # the session's id, unless that has been used before
    id: str
    program: str
    source: "Story | None" = None
    messages: list[str] = field(default_factory=list)
    batch: Batch | None = None
    approved: dict[str, set[int]] = field(default_factory=dict)  # the amounts allowed for each ref
    reruns: dict[str, int] = field(default_factory=dict)  # how often a person said to run a ref again
    decisions: dict[tuple[str, datetime], Decision] = field(default_factory=dict)  # by ask
    failures: dict[str, float] = field(default_factory=dict)  # the session's errors, and when each was first seen
    errors: set[str] = field(default_factory=set)  # that the client raised, outages aside
    streamed: Streamed | None = None
    memories: dict[str, tuple[Any, int]] = field(default_factory=dict)  # value and version, read at the end
    began: float = field(default_factory=time.monotonic)
    ended: float = math.inf
    end: SessionView | None = None
    attended: bool = False  # someone is seeing it through
    deleted: bool = False

    @property
    def is_hosted(self) -> bool:
        return self.program in FRAMEWORKS

    @property
    def is_clerk(self) -> bool:
        return self.program == "clerk" or self.is_hosted
