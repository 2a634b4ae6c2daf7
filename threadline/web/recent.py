"""A small cache for what is worked out from a journal, under that journal's hash."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")
Version = tuple[str, str]  # a session's id, and the hash of its last checkpoint


class Recent(Generic[T]):
    """Visitors share it, so a version that is looked up must come from the visitor's own catalog."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._kept: OrderedDict[Version, T] = OrderedDict()

    def get(self, version: Version) -> T | None:
        with self._lock:
            if (found := self._kept.get(version)) is not None:
                self._kept.move_to_end(version)
            return found

    def put(self, version: Version, value: T) -> T:
        with self._lock:
            self._kept[version] = value
            if len(self._kept) > self._size:
                self._kept.popitem(last=False)
        return value
