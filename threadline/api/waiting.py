"""Waiting until a session rests, and saying why when it won't."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from threadline.api.sending import Sent, describe
from threadline.edges.store import Head
from threadline.edges.temporal import messages as m
from threadline.errors import NotFound, NoWorker, Refused, ServerUnavailable, StoreError, StoreUnavailable
from threadline.logic.views import SessionView, view

if TYPE_CHECKING:
    from threadline.api.client import Client

log = logging.getLogger("threadline")

_LOOK_EVERY = 1.0  # seconds of no progress between looks at the server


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


def has_worker(client: "Client", head: Head) -> bool:
    return any(client.store.programs.served(head.task_queue).values())


async def until_rest(client: "Client", session: str, sent: Sent | None) -> SessionView:
    """`sent` must have been taken in first. Raises Refused if it was ignored."""
    watch = Watch(client, session)
    for pause in pauses():
        try:
            head, rested = await asyncio.to_thread(_read, client, session, sent)
        except StoreUnavailable as error:
            watch.trouble(error)
        else:
            if rested and (sent or await watch.is_still(int(rested.checkpoint or 0))):
                return rested
            await watch.look(head)
        await asyncio.sleep(pause)
    raise AssertionError


def _read(client: "Client", session: str, sent: Sent | None) -> tuple[Head | None, SessionView | None]:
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


def check_refusal(client: "Client", session: str, sent: Sent | None) -> None:
    if sent and (reason := client.store.scratch.refusal(session, sent.receipt)):
        raise Refused(reason)


class Watch:
    """Looks for the cause when a session makes no progress. A short outage is reported and waited out."""

    def __init__(self, client: "Client", session: str) -> None:
        self._client, self._session = client, session
        self._seq, self._looked = -1, time.monotonic()
        self._troubled: float | None = None
        self._said: set[str] = set()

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
            self._seq, self._looked, self._troubled = head.seq, time.monotonic(), None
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
        found = await describe(self._client, session)
        if found and (stopped := await found.memo_value(m.STOPPED, None)):
            raise _Stalled(f'Session "{session}" is stopped: {stopped}')
        raw = found.raw_description if found else None
        busy = raw is not None and (raw.HasField("pending_workflow_task") or len(raw.pending_activities) > 0)
        if await asyncio.to_thread(has_worker, self._client, head):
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
