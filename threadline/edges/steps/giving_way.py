"""Which of a worker's batches have been asked to give way to their workflows. One read of the store serves all."""

import math
import threading
import time

from threadline.edges.store.scratch import Scratch

_FRESH = 0.1  # seconds for which one read stands
_WATCHED = 5.0  # seconds after its batch last asked, in which a session is read with the others


class GivingWay:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._guard = scratch, threading.Lock()
        self._watched: dict[str, float] = {}  # when each last asked
        self._asked: set[str] = set()
        self._read_at = -math.inf

    def is_asked(self, session: str) -> bool:
        """Whether it has been, since this last said so. It blocks."""
        with self._guard:
            now, is_new = time.monotonic(), session not in self._watched
            self._watched[session] = now
            if is_new or now - self._read_at >= _FRESH:
                self._watched = {id: at for id, at in self._watched.items() if now - at < _WATCHED}
                self._asked, self._read_at = self._scratch.asked_to_give_way(self._watched), now
            if session not in self._asked:
                return False
            self._asked.remove(session)
        self._scratch.note_given_way(session)
        return True
