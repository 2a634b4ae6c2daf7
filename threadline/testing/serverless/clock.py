"""A clock that stands still until it is moved."""

import threading

_MICROSECONDS = 1_000_000


class MovedClock:
    """Each reading is a microsecond after the last, so that what happened later also has a later time."""

    def __init__(self, start: float) -> None:
        self._now, self._lock = round(start * _MICROSECONDS), threading.Lock()
        self._moved = 0

    def __call__(self) -> float:
        with self._lock:
            self._now += 1
            return self._now / _MICROSECONDS

    def peek(self) -> float:
        return self._now / _MICROSECONDS

    def mark(self, seconds: float) -> int:
        """A point that is so far ahead. Readings don't bring it nearer, so three sleeps of a day fit in three days."""
        return self._moved + round(seconds * _MICROSECONDS)

    def time_of(self, mark: int) -> float:
        with self._lock:
            return (self._now + max(mark - self._moved, 0)) / _MICROSECONDS

    def move_to(self, at: float) -> None:
        with self._lock:
            step = max(round(at * _MICROSECONDS) - self._now, 0)
            self._now, self._moved = self._now + step, self._moved + step
