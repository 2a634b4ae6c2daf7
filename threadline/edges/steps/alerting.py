"""Telling `on_failure`, from the store.

It isn't a step, as `on_ask` is. A cancel drops a session's steps, a schedule's run closes when its session fails, and
a finding belongs to no run at all, while each alert must outlast those.
"""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache

from pydantic import TypeAdapter

from threadline.edges.steps import calling
from threadline.edges.store import Store
from threadline.edges.store.alerts import Alerts, Row, failure_id
from threadline.errors import DamagedJournal, DefinitionError, NewerFormat, StoreError, StoreUnavailable, explain
from threadline.journal.checkpoint import Checkpoint
from threadline.logic.alerts import Alert, AlertHook, failure_in
from threadline.logic.state import State

log = logging.getLogger("threadline")

TIMEOUT = 60.0  # seconds for one call of the hook
POLL = 1.0  # seconds between looks for what is due. Leases are renewed as often.
SWEEP = 10.0  # and for failures that their writer left no row for

_AT_ONCE = 8
_MAX_WAIT = 600.0
_GRACE = 2.0  # seconds that calls under way get when the worker stops. Another worker repeats the rest.


def check_hook(hook: AlertHook | None) -> AlertHook | None:
    if hook is not None and not _takes_an_alert(hook):
        raise DefinitionError("`on_failure` must be a function that takes one argument, the Alert, and doesn't yield.")
    return hook


def _takes_an_alert(hook: AlertHook) -> bool:
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(hook).bind(None)
    except TypeError:
        return False
    return not (inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook))


def note_failure(store: Store, task_queue: str, state: State, checkpoint: Checkpoint) -> None:
    """Call this before the checkpoint is written. Any worker does, since the one with the hook may be another."""
    if failure_in(checkpoint) and (alerts := Alerts(store.db, task_queue)).since("failures") is not None:
        alerts.add_failure(state.session, state.trace_id, checkpoint.seq, seen=checkpoint.seq)


def encoded(store: Store, alert: Alert) -> bytes:
    return store.cipher.encrypt(_adapter().dump_json(alert))


@cache
def _adapter() -> TypeAdapter[Alert]:
    return TypeAdapter(Alert)


class Alerter:
    """One for each worker that has the hook. `lease` is how soon another repeats a call that this one dies in."""

    def __init__(self, store: Store, task_queue: str, hook: AlertHook, lease: float) -> None:
        self._store, self._hook, self._lease = store, hook, lease
        self.alerts = Alerts(store.db, task_queue)
        self._telling: dict[asyncio.Task[None], Row] = {}
        self._unreadable: set[tuple[str, int]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(StoreUnavailable):  # then the first sweep does it
            await asyncio.to_thread(self.alerts.begin, "failures")
        loops = [asyncio.create_task(self._keep_telling()), asyncio.create_task(self._keep_sweeping())]
        try:
            yield
        finally:
            for task in loops:
                task.cancel()
            if self._telling:
                await asyncio.wait(self._telling, timeout=_GRACE)
            for task in self._telling:
                task.cancel()

    async def _keep_telling(self) -> None:
        renewed = time.monotonic()
        while True:
            with suppress(StoreError):  # the sessions that it holds up report that
                if self._telling and time.monotonic() - renewed >= POLL / 2:
                    renewed = time.monotonic()
                    await asyncio.to_thread(self._renew, list(self._telling.values()))
                for row in await asyncio.to_thread(self.alerts.claim, _AT_ONCE - len(self._telling), self._lease):
                    if row not in self._telling.values():  # its lease ran out while the store was away
                        self._telling[task := asyncio.create_task(self.tell(row))] = row
                        task.add_done_callback(self._telling.pop)
            if self._telling:
                await asyncio.wait(self._telling, timeout=POLL, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(POLL)

    def _renew(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.alerts.renew(row, self._lease)

    async def tell(self, row: Row) -> None:
        """One try, for a row that has been claimed."""
        problem = await self._try(row)
        with suppress(StoreError):  # then it is due again when its lease ends
            if problem is None:
                return await asyncio.to_thread(self.alerts.done, row)
            wait = min(2.0 ** min(row.tries, 10), _MAX_WAIT)
            if (row.tries + 1).bit_count() == 1:  # the first, and then ever more seldom
                log.warning('on_failure was not told of session "%s" (%s). It is tried again.', row.session, problem)
            await asyncio.to_thread(self.alerts.put_off, row, wait)
        return None

    async def _try(self, row: Row) -> str | None:
        """Returns what went wrong."""
        calling.IN_STEP.set(True)  # so that a task of the hook's can't end the process
        try:
            async with asyncio.timeout(TIMEOUT) as limit:
                if alert := await asyncio.to_thread(self._alert, row):
                    await calling.call(self._hook, alert)
        except BaseException as error:
            if isinstance(error, GeneratorExit) or ((task := asyncio.current_task()) and task.cancelling()):
                raise
            return f"it took longer than {TIMEOUT:g} seconds" if limit.expired() else explain(error)
        return None

    def _alert(self, row: Row) -> Alert | None:
        """None if another checkpoint was written in the failure's place."""
        if row.body is not None:
            return _adapter().validate_json(self._store.cipher.decrypt(row.body))
        state, last = State(), None
        for last in self._store.scan(row.session, until=row.seq):
            state.add(last)
        if not last or not (failed := failure_in(last)) or failure_id(state.trace_id, last.seq) != row.id:
            return None
        return Alert(
            event="failed",
            session_id=row.session,
            program=state.program,
            labels=dict(state.labels),
            cause=failed.error,
            checkpoint=last.id,
            at=last.at,
            idempotency_key=row.id,
        )

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(StoreError):
                await asyncio.to_thread(self.sweep)
            await asyncio.sleep(SWEEP)

    def sweep(self) -> None:
        """Find the failures that a worker of release 1.0 wrote, or that came back from history."""
        since = self.alerts.since("failures") or self.alerts.begin("failures")
        for session, seq in set(self.alerts.unseen_failures(since)) - self._unreadable:
            state, failed = State(), None
            try:
                for checkpoint in self._store.scan(session, until=seq):
                    state.add(checkpoint)
                    failed = checkpoint if failure_in(checkpoint) else failed
            except (DamagedJournal, NewerFormat):
                self._unreadable.add((session, seq))
                continue
            if failed:
                self.alerts.add_failure(
                    session, state.trace_id, failed.seq, seen=seq, tell=failed.at.timestamp() >= since
                )
