"""A running hosted step's way to its journal. It works from any event loop, since the worker's may be held up."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from threadline.edges.steps import messages as m
from threadline.edges.steps.batch import Batch
from threadline.edges.steps.begun import Begun
from threadline.edges.steps.deciding import Deciding
from threadline.edges.steps.notebook import InHistory
from threadline.edges.steps.recorder import Behind, Recorder, Run
from threadline.edges.store.outages import report
from threadline.errors import StoreError, StoreUnavailable
from threadline.journal import entries as e
from threadline.logic.engine.draft import Code
from threadline.logic.engine.facts import CallEnded, InnerFact, Progressed, Reached

T = TypeVar("T")

_MENDING = 60.0  # seconds


class Detached(Exception):
    """The journal takes no more from this attempt: it has ended there, or is for a newer worker to go on with."""


@dataclass
class Link:
    recorder: Recorder
    run: Run
    request: m.StepRequest
    trace_id: str
    on_late: Callable[[e.Finished], Coroutine[Any, Any, None]]
    mend: Callable[[], Coroutine[Any, Any, object]]  # the store, from history
    begun: Begun | None = None
    is_stopping: Callable[[], bool] = lambda: False
    batch: Batch | None = None
    in_history: InHistory | None = None
    home: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    # What this attempt has written is in no history yet, so only it can tell a store that has gone back.
    _last: tuple[int, str] = (0, "")
    _told: list[InnerFact] = field(default_factory=list)
    _guard: threading.Lock = field(default_factory=threading.Lock)

    async def offer(self, fact: InnerFact, look: Callable[[Code], T]) -> T:
        """Record it, and look at the state that follows. It waits while the store is away. Raises Detached."""

        def record() -> tuple[T] | None:
            facts, note = partial(self._facts, fact), partial(self._note, fact, look)
            return self.recorder.inside(self.run, self.request, self.trace_id, facts, note, self.batch)

        while True:
            try:
                found = await Deciding(self.recorder.rule_timeout).call(self.run.session, record)
            except Behind:
                await self._mend()
            except StoreUnavailable as error:
                report(self.run.session, error)
                await asyncio.sleep(0.25)
            except StoreError as error:
                raise Detached from error
            else:
                if found is None:
                    raise Detached
                return found[0]

    async def announce(self, planned: e.Planned, attempted: e.Attempted) -> None:
        """Tell Temporal of a call with effects, in case both this worker and the store's record are lost."""
        if self.begun is None:
            return
        if self.batch:
            self.batch.close()  # what Temporal is told would be taken for a later step's
        if self.in_history:
            try:
                await self.in_history()
            except StoreError as error:
                raise Detached from error
        if not await self.begun.add(planned, attempted):
            raise Detached

    async def _mend(self) -> None:
        try:
            if not await asyncio.wait_for(self.at_home(self.mend()), _MENDING):
                raise Detached
        except (StoreError, TimeoutError) as error:
            raise Detached from error

    def at_home(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self.home))

    def missed(self, seq: int, digest: str) -> list[InnerFact]:
        """All that it has told, unless the journal with this head still has that."""
        last_seq, last_hash = self._last
        if last_seq == 0 or (last_seq, last_hash) == (seq, digest):
            return []
        is_kept = last_seq < seq and self.recorder.store.hash_at(self.run.session, last_seq) == last_hash
        return [] if is_kept else list(self._told)

    def _facts(self, fact: InnerFact, seq: int, digest: str) -> list[InnerFact]:
        saved = max((told.number for told in self._told if isinstance(told, Progressed)), default=0)
        is_overtaken = isinstance(fact, Progressed) and fact.number < saved
        return [*self.missed(seq, digest), *([] if is_overtaken else [fact])]

    def _note(self, fact: InnerFact, look: Callable[[Code], T], code: Code, has_written: bool) -> tuple[T]:
        with self._guard:
            self._last = code.state.seq, code.state.hash
            if has_written and isinstance(fact, Progressed):
                self._told = [told for told in self._told if not isinstance(told, Progressed)] + [fact]
            elif has_written and isinstance(fact, Reached):
                self._told.append(replace(fact, call=fact.call.model_copy(update={"request": None})))
            elif has_written and isinstance(fact, CallEnded):
                self._told.append(fact)
        return (look(code),)
