"""What one activity has run and written, and whether it takes more attempts."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from threadline.journal.checkpoint import EncodedCheckpoint
from threadline.logic.engine.batches import OpenBatch

MAX_SECONDS = 5.0
MAX_ATTEMPTS = 1000
MAX_CHECKPOINTS = 250
MAX_BYTES = 256 * 1024
RESULT_BYTES = 512 * 1024  # of checkpoints in one result. With more, the workflow reads them from the store.

_LOOK_EVERY = 0.2  # seconds


@dataclass
class Batch:
    """An attempt that has an activity of its own is a batch with no `timeout`, which takes no other."""

    id: str
    head: str | None  # the hash of the last checkpoint that it knows of
    timeout: float | None = None  # the longest that an attempt in it may have
    ran: list[str] = field(default_factory=list)
    _own: list[EncodedCheckpoint] = field(default_factory=list)  # the latest of its own, with none between
    _reported: int = 0
    _is_closed: bool = False
    _began: float = field(default_factory=time.monotonic)
    _looked: float = field(default_factory=time.monotonic)
    _checkpoints: int = 0
    _bytes: int = 0

    @property
    def is_shared(self) -> bool:
        return self.timeout is not None

    def close(self) -> None:
        self._is_closed = True

    def opening(self, head: str, must_give_way: Callable[[], bool]) -> OpenBatch | None:
        """For a decision on top of this checkpoint. If that is another's, the workflow is waiting to read the store."""
        now = time.monotonic()
        is_full = self._checkpoints >= MAX_CHECKPOINTS or self._bytes >= MAX_BYTES or len(self.ran) >= MAX_ATTEMPTS
        if is_full or head != self.head or now - self._began >= MAX_SECONDS:
            self.close()
        elif self.is_shared and not self._is_closed and now - self._looked >= _LOOK_EVERY:
            self._looked = now
            if must_give_way():
                self.close()
        if self._is_closed or self.timeout is None:
            return None
        return OpenBatch(self.id, MAX_ATTEMPTS - len(self.ran), self.timeout)

    def add(self, parent: str, written: EncodedCheckpoint) -> None:
        if parent != self.head:  # history gets what lies before another's checkpoint along with that one
            self._own, self._is_closed = [], True
        self.head, self._checkpoints, self._bytes = written.hash, self._checkpoints + 1, self._bytes + written.size
        if self._bytes <= RESULT_BYTES:
            self._own.append(replace(written, large={}))
        else:
            self._own = []

    def reported(self, last: int) -> None:
        """The workflow is being told to read the store, which has that checkpoint."""
        self._reported, self._is_closed = max(self._reported, last), True

    def for_history(self, last: int) -> list[EncodedCheckpoint]:
        """Its checkpoints up to that one. None at all if they are too many for a result."""
        return [written for written in self._own if self._reported < written.seq <= last]
