"""Calls inside a step that a retry must not repeat: each goes in the attempt's log, and in a note that outlives it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from threadline.edges.store.outages import when_available
from threadline.edges.store.scratch import Delta
from threadline.journal import entries as e
from threadline.logic.attempt import AttemptLog

# Waits until Temporal's history has the attempt, as it must before an effect. Raises StoreUnavailable if it never will.
InHistory = Callable[[], Awaitable[None]]
# Has Temporal keep word of a call with effects, and so returns once it may begin.
Announce = Callable[[e.Called], Awaitable[object]]


class StepScratch(Protocol):
    """Where an attempt leaves its streamed text and its notes: the store's `Scratch`, or nowhere in a replay."""

    def add_deltas(self, deltas: Sequence[Delta], /) -> list[Delta] | None: ...

    def note(self, session: str, step: str, key: str, entry: e.Entry, /) -> bool | None: ...

    def forget(self, session: str, step: str, keys: list[str], /) -> None: ...


class Notebook:
    def __init__(self, attempt: AttemptLog, scratch: StepScratch, announce: Announce | None = None) -> None:
        self.attempt, self._scratch, self.announce = attempt, scratch, announce

    async def keep(self, key: str, entry: e.Entry, replaces: e.Entry | None = None) -> bool:
        """False if some attempt has left a note with this key already."""
        attempt = self.attempt
        attempt.entries[:] = [*(kept for kept in attempt.entries if kept is not replaces), entry]
        return await when_available(self._scratch.note, attempt.session, attempt.step, key, entry) is not False

    async def forget(self, keys: list[str]) -> None:
        await asyncio.to_thread(self._scratch.forget, self.attempt.session, self.attempt.step, keys)
