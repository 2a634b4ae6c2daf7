"""Finding the items that spoil a batch, so that they hold back no others."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_REFUSALS = 24  # in a row. A backend that refuses everything isn't worth searching.


def halves(batch: list[T]) -> list[list[T]]:
    middle = len(batch) // 2
    return [batch[:middle], batch[middle:]] if middle else []


class Bisection(Generic[T]):
    """Iterate over it, send each batch, and `record` the answer. A refused batch comes again in halves."""

    def __init__(self, batches: Iterable[list[T]]) -> None:
        self._waiting = deque(batches)
        self._refusals = 0

    def __iter__(self) -> Iterator[list[T]]:
        while self._waiting and self._refusals < _MAX_REFUSALS:
            yield self._waiting.popleft()

    def record(self, batch: list[T], accepted: bool) -> None:
        self._refusals = 0 if accepted else self._refusals + 1
        if not accepted:
            self._waiting.extendleft(reversed(halves(batch)))
