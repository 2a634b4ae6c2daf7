"""One page of a list that may be long."""

from collections.abc import Collection
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class Paged(Generic[T]):
    """Pages count from 1. A live list can shrink, so one past the end is the last."""

    def __init__(self, everything: Collection[T], number: int, size: int) -> None:
        self.total = len(everything)
        self.last = max(-(-self.total // size), 1)
        self.number = min(max(number, 1), self.last)
        self.start = (self.number - 1) * size
        self.shown = list(islice(everything, self.start, self.start + size))
        self.end = self.start + len(self.shown)
