"""Checking a server again now and then. Its driver reconnects unseen, perhaps to one that is set up otherwise."""

import math
import time
from collections.abc import Callable

_HOLDS_FOR = 2.0  # seconds


class Checking:
    def __init__(self) -> None:
        self._due = -math.inf

    def when_due(self, check: Callable[[], None]) -> None:
        """Until a check has passed, every caller makes it. After that one does, and the others go on."""
        if (now := time.monotonic()) < self._due:
            return
        if self._due > -math.inf:
            self._due = now + _HOLDS_FOR
        try:
            check()
        except BaseException:
            self.forget()
            raise
        self._due = time.monotonic() + _HOLDS_FOR

    def forget(self) -> None:
        self._due = -math.inf
