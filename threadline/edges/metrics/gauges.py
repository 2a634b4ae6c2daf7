"""What the store says of a task queue now. Each of its workers reports the same."""

import math
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping

from opentelemetry.metrics import Observation

from threadline.edges.store import Store
from threadline.edges.store.alerts import Alerts
from threadline.edges.store.outbox import backlog
from threadline.errors import DamagedJournal, StoreError

PROGRAM, TASK_QUEUE = "threadline.program", "threadline.task_queue"

_FRESH = 0.5  # seconds. One reading serves all the gauges of a collection.


class Gauges:
    def __init__(self, store: Store, task_queue: str, programs: Collection[str], exporting: bool) -> None:
        self._store, self._queue, self._programs, self._exporting = store, task_queue, programs, exporting
        self._lock, self._read_at = threading.Lock(), -math.inf
        self._reading: dict[str, list[Observation]] = {}
        self._asked_at: dict[str, float] = {}  # of a session's oldest ask, by the hash of its last checkpoint

    def read(self) -> Mapping[str, list[Observation]]:
        """By gauge. It blocks. While the store is away there is only `store.up`, and no value that might be stale."""
        with self._lock:
            if time.monotonic() - self._read_at > _FRESH:
                try:
                    self._reading = self._from_store()
                except StoreError:
                    self._reading = {"store.up": self._one(0)}
                self._read_at = time.monotonic()
            return self._reading

    def _from_store(self) -> dict[str, list[Observation]]:
        db = self._store.db
        counts, oldest = self._asks()
        now = db.now()
        reading = {
            "asks.open": self._by_program(counts),
            "asks.oldest_age": self._by_program({program: max(now - at, 0.0) for program, at in oldest.items()}, 0.0),
            "sessions.failed": self._by_program(self._store.survey.failed(self._queue)),
            "alerts.pending": self._one(Alerts(db, self._queue).pending()),
            "store.up": self._one(1),
        }
        if self._exporting:  # or every checkpoint would count
            reading["export.backlog"] = self._one(backlog(db, self._queue))
        return reading

    def _asks(self) -> tuple[Counter[str], dict[str, float]]:
        """By program: how many are open, and when the oldest was asked.

        That time is in a summary, which must be decrypted. So each is read once, and only if its session is older
        than the oldest ask so far.
        """
        counts: Counter[str] = Counter()
        oldest: dict[str, float] = {}
        known, self._asked_at = self._asked_at, {}
        for session, digest, program, created_at, count in self._store.survey.asking(self._queue):
            counts[program] += count
            if created_at < oldest.get(program, math.inf):
                self._asked_at[digest] = at = known.get(digest) or self._first_asked(session)
                if at < oldest.get(program, math.inf):
                    oldest[program] = at
        return counts, oldest

    def _first_asked(self, session: str) -> float:
        try:
            view = self._store.catalog.get(session)
        except (DamagedJournal, ValueError):  # one session must not take the gauges from the others
            return math.inf
        return min((ask.asked_at.timestamp() for ask in view.asks), default=math.inf) if view else math.inf

    def _one(self, value: float) -> list[Observation]:
        return [Observation(value, {TASK_QUEUE: self._queue})]

    def _by_program(self, values: Mapping[str, float], zero: float = 0) -> list[Observation]:
        """With zeros, so that an alert on a gauge can clear."""
        whole = {**dict.fromkeys(self._programs, zero), **values}
        return [Observation(value, {TASK_QUEUE: self._queue, PROGRAM: name}) for name, value in whole.items()]
