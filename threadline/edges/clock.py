"""The Temporal server's time, as a worker knows it. A process that has had no work yet goes by its own clock."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_PERIOD = 30.0  # seconds. Readings of two periods count, so that a server whose clock is set back is followed.

_offsets: dict[int, float] = {}  # by period, the most by which the server was seen to be ahead of `monotonic`

Clock = Callable[[], float]

_other: ContextVar[Clock | None] = ContextVar("threadline.clock", default=None)


@contextmanager
def going_by(clock: Clock) -> Iterator[None]:
    """Put a test's clock in the server's place, here and in the tasks and threads that are started from here."""
    token = _other.set(clock)
    try:
        yield
    finally:
        _other.reset(token)


def current() -> Clock:
    """For work that goes on in another context."""
    return _other.get() or _servers


def observe(server_time: float) -> None:
    """Take a time that the server has reached. One that was long on its way is too early, so the latest wins."""
    global _offsets
    local = time.monotonic()
    period, offset = int(local // _PERIOD), server_time - local
    recent = {key: value for key, value in _offsets.items() if key >= period - 1}
    _offsets = recent | {period: max(offset, recent.get(period, offset))}


def seconds() -> float:
    return current()()


def _servers() -> float:
    known = _offsets
    return time.monotonic() + max(known.values()) if known else time.time()


def now() -> datetime:
    return datetime.fromtimestamp(seconds(), UTC)
