"""Work that bears no stamp, and that a live worker of a newer release would still do differently.

Each check raises NewerFormat, so that the work is handed back. With no such worker up, this one goes on.
"""

import time
from collections.abc import Iterable

from threadline.edges.store import Store
from threadline.edges.store.workers import BEAT, WorkerInfo
from threadline.errors import NewerFormat, Refused
from threadline.journal import formats
from threadline.journal.values import brief
from threadline.logic.engine import signals
from threadline.logic.engine.facts import Fact, Signal


class NewerWorkers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, tuple[float, list[WorkerInfo]]] = {}  # by task queue, with when they were read

    def check_program(self, task_queue: str, program: str) -> None:
        """Every step passes here, so the store is read at most once a beat."""
        for worker in self._live(task_queue, max_age=BEAT):
            formats.require(worker.definitions.get(program, 1), f'Worker {worker.name} defines "{program}"')

    def check_signals(self, task_queue: str, session: str, facts: Iterable[Fact]) -> None:
        """A signal from the Temporal CLI or UI has no stamp, so one that seems malformed may only be newer."""
        for signal in (fact for fact in facts if isinstance(fact, Signal)):
            try:
                signals.parse(signal)
            except Refused:
                for worker in self._live(task_queue, max_age=0):
                    raise NewerFormat(
                        f'Session "{session}" has been sent a {brief(signal.name)} signal that this threadline '
                        f"can't read. It is left to a newer worker, such as {worker.name}."
                    ) from None

    def any_live(self, task_queue: str) -> bool:
        return bool(self._live(task_queue, max_age=BEAT))

    def _live(self, task_queue: str, max_age: float) -> list[WorkerInfo]:
        now = time.monotonic()
        if task_queue not in self._known or now - self._known[task_queue][0] >= max_age:
            live = self._store.workers.live(task_queue)
            self._known[task_queue] = now, [worker for worker in live if worker.format > formats.latest()]
        return self._known[task_queue][1]
