"""Work that bears no stamp, and that a worker of a newer release, or with newer code, would do differently.

Each check raises NewerFormat, so that the work is handed back. With no such worker up, this one goes on.
"""

import time
from collections.abc import Iterable

from threadline.edges.steps import messages as m
from threadline.edges.steps.options import Options
from threadline.edges.store import Store
from threadline.edges.store.versions import Offer
from threadline.edges.store.workers import ALIVE_FOR, BEAT, BUSY_FOR, FIRST_RELEASE, WorkerInfo
from threadline.errors import NewerFormat, Refused
from threadline.journal import formats
from threadline.journal.values import brief
from threadline.logic.engine import signals
from threadline.logic.engine.facts import Fact, Signal
from threadline.logic.programs.program import Program


class NewerDefinition(NewerFormat):
    """A worker with a newer definition of the program is up, or was a moment ago."""

    def __init__(self, message: str, is_up: bool) -> None:
        super().__init__(message)
        self.is_up = is_up


class NewerWorkers:
    def __init__(self, store: Store, options: Options) -> None:
        self._store, self._options = store, options
        self._gone: dict[tuple[str, float], float] = {}  # by program and last sign of life: when it was found gone
        self._known: dict[str, tuple[float, list[WorkerInfo]]] = {}  # by task queue, with when they were read

    def check_program(self, task_queue: str, program: str) -> None:
        """Every step passes here, so the store is read at most once a beat."""
        for worker in self._live(task_queue, max_age=BEAT):
            formats.require(worker.definitions.get(program, 1), f'Worker {worker.name} defines "{program}"')

    def check_definition(self, task_queue: str, name: str, own: Program | None, session_version: str) -> None:
        """Where this worker lacks the program, or the session has moved on to a later definition than its own."""
        if not self._options.ordered or (own and session_version in ("", own.version)):
            return
        newer = self._store.versions.newer(task_queue, name, own.version if own else None)
        if own is None:
            seen_at = self._store.programs.seen_at(task_queue, name)  # which the first release writes too
        else:
            seen_at = max(newer.values()).at if session_version in newer else None
        if seen_at is None:
            return
        patience, is_up = self._options.rollback_after, self._is_up(newer.values())
        # After an outage of the store every worker seems gone, until each has given its next sign of life.
        if not is_up and self._store.db.now() - seen_at >= patience:
            found = self._gone.setdefault((name, seen_at), time.monotonic())
            if time.monotonic() - found >= min(patience, BEAT + 1):
                return
        what = f'a newer definition of "{name}"' if own else f'the program "{name}"'
        raise NewerDefinition(
            f"Another worker has {what}. This one goes on with its own code once that has been gone for "
            f"{patience:g} seconds (rollback_after).",
            is_up=is_up or self._store.db.now() - seen_at < ALIVE_FOR,
        )

    def check_refusal(self, task_queue: str, own: Program | None) -> None:
        """What this worker's code refuses or fails on, such as a field that it lacks, newer code may take."""
        if own and self._options.ordered:
            newer = self._store.versions.newer(task_queue, own.name, own.version).values()
            lately = self._store.db.now() - min(ALIVE_FOR, self._options.rollback_after)
            if self._is_up(newer) or any(offer.at > lately for offer in newer):
                raise NewerDefinition(f'Another worker has a newer definition of "{own.name}".', is_up=True)

    def _is_up(self, offers: Iterable[Offer]) -> bool:
        """Whether a worker that made one still holds its lock, and is at most busy."""
        since = self._store.db.now() - BUSY_FOR
        return bool(self._store.db.locked([offer.worker for offer in offers if offer.at > since]))

    def common_format(self, task_queue: str) -> int:
        """The highest that every live worker reads."""
        return min([formats.latest(), *(worker.format for worker in self._all(task_queue, max_age=BEAT))])

    def heartbeat(self, task_queue: str) -> float:
        """How long a worker may be silent about a step. For one of the first release that is the only sign of death."""
        if any(worker.id == FIRST_RELEASE.id for worker in self._all(task_queue, max_age=BEAT)):
            return m.HEARTBEAT_SECONDS
        return max(BUSY_FOR, 2 * self._options.recover_within)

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
        return [worker for worker in self._all(task_queue, max_age) if worker.format > formats.latest()]

    def _all(self, task_queue: str, max_age: float) -> list[WorkerInfo]:
        now = time.monotonic()
        if task_queue not in self._known or now - self._known[task_queue][0] >= max_age:
            self._known[task_queue] = now, self._store.workers.live(task_queue)
        return self._known[task_queue][1]
