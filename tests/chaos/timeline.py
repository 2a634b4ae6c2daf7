"""When each worker lived and each fault lasted, by the monotonic clock, as the driver saw it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

# stall: a worker is frozen or busy, or the store is locked. outage: the server or the store is down.
# rewind: from a backup's start until it has been restored.
Kind = Literal["stall", "outage", "rewind", "reset"]

_TIME_TO_REPORT = 5.0  # seconds in which nothing is stalled or down
_EPOCH = time.monotonic() - time.time()  # read before any clock is skewed


def monotonic_of(timestamp: float) -> float:
    """For a time by this machine's true clock, which is the server's."""
    return timestamp + _EPOCH


@dataclass
class Period:
    kind: Kind
    about: str  # a worker's or a session's name, where it concerns one
    start: float
    end: float = math.inf


@dataclass
class Life:
    """One worker process. It ends when it is killed, or first asked to stop."""

    name: str
    release: int
    skew: float
    ready: float = math.inf
    ended: float = math.inf

    def end(self, at: float = math.inf) -> None:
        self.ended = min(self.ended, at, time.monotonic())


@dataclass
class Timeline:
    periods: list[Period] = field(default_factory=list)
    lives: dict[str, Life] = field(default_factory=dict)

    @contextmanager
    def during(self, kind: Kind, about: str = "") -> Iterator[Period]:
        self.periods.append(period := Period(kind, about, time.monotonic()))
        try:
            yield period
        finally:
            period.end = time.monotonic()

    def any(self, kind: Kind, start: float, end: float, about: str | None = None) -> bool:
        return any(
            p.kind == kind and about in (None, p.about) and p.start <= end and start <= p.end for p in self.periods
        )

    def reported_by(self, moment: float) -> float:
        """By when a live worker must have recorded what happened at that moment."""
        left = _TIME_TO_REPORT
        for period in self.periods:  # in the order of their starts
            if period.kind in ("stall", "outage") and period.end > moment and period.start < moment + left:
                left, moment = left - max(period.start - moment, 0), period.end
        return moment + left

    def rolled_back(self, start: float, end: float, seconds: float) -> bool:
        """Whether, at some moment between the two, a release had had no worker for so many seconds."""
        for life in self.lives.values():
            heirs = (other for other in self.lives.values() if other.release >= life.release)
            back = min((heir.ready for heir in heirs if heir.ended > life.ended), default=math.inf)
            if max(life.ended + seconds, start) <= min(back, end):
                return True
        return False
