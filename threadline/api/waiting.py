"""Waiting until a session rests, and saying why when it won't."""

import asyncio
import logging
import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from threadline.api import poller as lookout
from threadline.api.connection import Connection
from threadline.api.sending import Sent, describe
from threadline.edges.steps import messages as m
from threadline.edges.store import Head
from threadline.errors import NotFound, NoWorker, Refused, ServerUnavailable, StoreError, StoreUnavailable
from threadline.logic.views import SessionView, view

log = logging.getLogger("threadline")

_LOOK_EVERY = 1.0  # seconds of no progress between looks at the server
_LOOK_GAP = 0.25  # between any two of a client's looks, while a worker is up
_MAX_PASSED = 10  # looks in a row that a wait gives up for that

_last_look: "WeakKeyDictionary[Connection, float]" = WeakKeyDictionary()


def pauses() -> Iterator[float]:
    """Between reads of the store: short at first, and a tenth of the time waited after that."""
    began = time.monotonic()
    while True:
        yield min(max((time.monotonic() - began) / 10, 0.01), 0.25)


def no_worker(head: Head) -> str:
    return (
        f'No worker is running "{head.program}" on task queue "{head.task_queue}". '
        "Start one with `threadline worker APP` or `threadline dev`."
    )


def has_worker(client: Connection, head: Head) -> bool:
    return any(client.store.programs.served(head.task_queue).values())


async def until_rest(client: Connection, session: str, sent: Sent | None) -> SessionView:
    """`sent` must have been taken in first. Raises Refused if it was ignored."""
    watch, began = Watch(client, session), time.monotonic()
    for pause in pauses():
        head = None
        try:
            head, rested = await asyncio.to_thread(_read, client, session, sent)
        except StoreUnavailable as error:
            watch.trouble(error)
        else:
            if rested and (sent or await watch.is_still(int(rested.checkpoint or 0))):
                return rested
            await watch.look(head)
        if head is None:
            await asyncio.sleep(pause)
        else:  # a refusal makes no checkpoint, so only a running session can be left to the lookout alone
            seconds = _LOOK_EVERY if head.seq and head.status == "running" else pause
            await lookout.pause(client.store, session, head.seq, began, seconds)
    raise AssertionError


def _read(client: Connection, session: str, sent: Sent | None) -> tuple[Head | None, SessionView | None]:
    head = client.store.head(session)
    if head and head.seq and head.status == "running":
        return head, None
    if head and head.seq:
        with client.states.hold(session) as state:
            if sent and (reason := state.signals.get(sent.id)):
                raise Refused(reason)
            if state.status != "running" and (sent is None or sent.id in state.signals):
                return head, view(state)
    check_refusal(client, session, sent)
    return head, None


def check_refusal(client: Connection, session: str, sent: Sent | None) -> None:
    if sent and (reason := client.store.scratch.refusal(session, sent.receipt)):
        raise Refused(reason)


class Watch:
    """Looks for the cause when a session makes no progress. A short outage is reported and waited out."""

    def __init__(self, client: Connection, session: str) -> None:
        self._client, self._session = client, session
        self._seq, self._looked = -1, time.monotonic()
        self._troubled: float | None = None
        self._said: set[str] = set()
        self._passed = 0

    async def is_still(self, seq: int) -> bool:
        """Whether a session that rests at this checkpoint has no signal of someone else's on its way in."""
        try:
            found = await describe(self._client, self._session)
        except ServerUnavailable:
            return True
        if found is not None and found.raw_description.HasField("pending_workflow_task"):
            return False
        head = await asyncio.to_thread(self._client.store.head, self._session)
        return head is not None and head.seq == seq

    async def look(self, head: Head | None) -> None:
        if head and head.seq != self._seq:
            self._seq, self._looked, self._troubled, self._passed = head.seq, time.monotonic(), None, 0
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return
        try:
            await self._diagnose(head)
            self._troubled = None
        except (NoWorker, ServerUnavailable, StoreUnavailable, NotFound, _Stalled) as error:
            self.trouble(error)
        self._looked = time.monotonic()

    def trouble(self, error: Exception) -> None:
        patience = self._client.worker_timeout
        self._troubled = self._troubled or time.monotonic()
        waited = time.monotonic() - self._troubled
        if patience is not None and waited >= patience:
            raise error
        if type(error) in (NoWorker, ServerUnavailable) and str(error) not in self._said:
            self._said.add(str(error))
            log.warning("%s Waiting.", error)

    async def _diagnose(self, head: Head | None) -> None:
        session = self._session
        if head is None:
            raise NotFound(f'Session "{session}" is no longer in the store.')
        served = await asyncio.to_thread(has_worker, self._client, head)
        # Under load every session is slow, and a look at each would slow the server further.
        crowded = time.monotonic() - _last_look.get(self._client, 0) < _LOOK_GAP
        if served and crowded and not self._troubled and self._passed < _MAX_PASSED:
            self._passed += 1
            return
        _last_look[self._client], self._passed = time.monotonic(), 0
        found = await describe(self._client, session)
        if found and (stopped := await found.memo_value(m.STOPPED, None)):
            raise _Stalled(f'Session "{session}" is stopped: {stopped}')
        raw = found.raw_description if found else None
        busy = raw is not None and (raw.HasField("pending_workflow_task") or len(raw.pending_activities) > 0)
        if served:
            if head.status == "running" and (found is None or found.close_time):
                raise _Stalled(
                    f'The workflow of session "{session}" was ended. Go on with: threadline resume {session}'
                )
        elif busy or head.seq:
            raise NoWorker(f"{no_worker(head)} Nothing is lost: the session goes on then.")
        else:
            raise _Stalled(
                f'A worker took session "{session}", but writes to another store than {self._client.store.db.name}. '
                "Give both the same THREADLINE_STORE or THREADLINE_HOME."
            )


class _Stalled(StoreError):
    """A worker is up, and the session still can't go on."""
