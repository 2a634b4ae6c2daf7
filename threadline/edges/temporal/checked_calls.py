"""Calling the recorder, and fetching from history whatever it turns out to need."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.deciding import Deciding
from threadline.edges.steps.options import Options
from threadline.edges.steps.recorder import Behind, Checked, Inherited, NeedsOrigins, Recorder, Run, Unchecked
from threadline.edges.temporal import history
from threadline.edges.temporal.ended_runs import facts_left
from threadline.edges.temporal.restore import restore
from threadline.edges.temporal.trail import Trail, read_trail
from threadline.errors import DamagedJournal, StoreUnavailable

T = TypeVar("T")
log = logging.getLogger("threadline")

_REMEMBERED = 1024  # runs. One that has written a checkpoint needn't be.
_GLANCE = 2.0  # seconds to spend on a signal's origin, where it only makes the record more exact


class CheckedCalls:
    def __init__(self, recorder: Recorder, temporal: Client, options: Options) -> None:
        self._recorder, self._temporal = recorder, temporal
        self._deciding = Deciding(options.rule_timeout)
        self._checked: dict[str, Checked] = {}  # runs that were compared with those before them

    async def advance(self, run: Run, request: m.AdvanceRequest) -> m.Plan:
        signals = [fact for fact in request["facts"] if fact["type"] == "signal" and intake.place(fact, run.id)]
        origins: intake.Origins = {}
        if any(map(intake.needs_origin, signals)):
            with suppress(StoreUnavailable, TimeoutError):
                origins = await asyncio.wait_for(self._origins(run, signals), _GLANCE)
        left: list[m.Fact] | None = None
        while True:
            try:
                return await self._call(run, self._recorder.advance, request, origins, self._checked.get(run.id), left)
            except Unchecked as unchecked:
                self._checked[run.id] = await self._check(run, unchecked.since)
                if len(self._checked) > _REMEMBERED:
                    del self._checked[next(iter(self._checked))]
            except NeedsOrigins:
                origins = await self._origins(run, signals)
            except Inherited as inherited:
                left = await self._left(run, inherited.activities)

    async def _call(self, run: Run, function: Callable[..., T], *args: Any) -> T:
        """If the store turns out not to continue the workflow's chain, it is mended from history first."""
        call = partial(function, run, *args)
        with suppress(Behind):
            return await self._deciding.call(run.session, call)
        await self._restore(run)
        try:
            return await self._deciding.call(run.session, call)
        except Behind as error:
            raise DamagedJournal(
                f"{error} History doesn't have it either.", "Restore the store from a backup."
            ) from None

    async def for_step(self, run: Run, function: Callable[..., T], *args: Any) -> T | None:
        """None if the session was deleted while the step ran."""
        try:
            return await self._call(run, function, *args)
        except DamagedJournal:
            with _reading(run):
                if await history.describe(self._temporal, run.session, run.id):
                    raise
            return None

    async def unwanted(self, session: str, attempts: Mapping[str, bool]) -> list[str]:
        return await self._deciding.call(session, partial(self._recorder.unwanted, session, attempts))

    async def _origins(self, run: Run, signals: list[m.SignalFact]) -> intake.Origins:
        places = {fact["key"]: place for fact in signals if (place := intake.place(fact, run.id))}
        taken: dict[str, dict[int, tuple[datetime, str]]] = {}
        with _reading(run):
            for id in {id for id, _ in places.values()}:
                taken[id] = dict(enumerate(await history.signal_origins(self._temporal, run.session, id), 1))
        return {key: taken[id].get(number) for key, (id, number) in places.items()}

    async def _left(self, run: Run, activities: Mapping[str, set[str]]) -> list[m.Fact]:
        with _reading(run):
            own = await history.describe(self._temporal, run.session, run.id)
            # A worker that was frozen goes on with its old workflow task, and would end the next run's attempts.
            if own is None or own.status != WorkflowExecutionStatus.RUNNING:
                raise ApplicationError("This run has ended.", category=ApplicationErrorCategory.BENIGN)
            found = [await facts_left(self._temporal, run.session, *item) for item in activities.items()]
        return [fact for facts in found for fact in facts]

    async def _check(self, run: Run, since: str | None) -> Checked:
        with _reading(run):
            trail = await read_trail(self._temporal, run.session, since)
            is_kept = not since or trail.chain or await history.describe(self._temporal, run.session, since)
        await self._restore(run, since, trail)
        in_history = range(trail.chain[0].seq, trail.chain[-1].seq + 1) if trail.chain else range(0)
        return Checked(since, in_history if is_kept else None)

    async def _restore(self, run: Run, since: str | None = None, trail: Trail | None = None) -> None:
        with _reading(run):
            mended = await restore(self._recorder.store, self._temporal, run.session, run.task_queue, since, trail)
        if count := mended.restored + mended.repaired:
            log.warning('The store was behind history. Restored %d checkpoints of "%s".', count, run.session)


@contextmanager
def _reading(run: Run) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StoreUnavailable(f'The history of session "{run.session}" could not be read: {error}') from None
