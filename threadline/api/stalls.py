"""Finding out why a session that is waited for makes no progress."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress

from threadline.api.connection import Connection
from threadline.api.other_queues import unserved
from threadline.api.poller import CHECK_EVERY
from threadline.api.sending import describe
from threadline.edges.store import Head
from threadline.edges.temporal.connection import held_up_by
from threadline.errors import NotFound, NoWorker, ServerUnavailable, StoreError, StoreUnavailable, ThreadlineError
from threadline.logic.views import SessionView

log = logging.getLogger("threadline")

_GLANCE = 2.0  # seconds to wait for a server that a reader doesn't need
_MAX_SKIPPED = 10  # checks in a row that a wait leaves out because the server is crowded


class _Stalled(StoreError):
    """A worker is up, and the session still can't go on."""


def has_worker(client: Connection, head: Head) -> bool:
    return bool(client.store.workers.live(head.task_queue))


def no_worker(head: Head) -> str:
    return (
        f'No worker is running "{head.program}" on task queue "{head.task_queue}". '
        "Start one with `threadline worker APP` or `threadline dev`."
    )


async def explained(client: Connection, reading: Awaitable[SessionView]) -> SessionView:
    """A session's view, with what holds its workflow up as the error. The store can't say that it is full or wrong."""
    view = await reading
    if view.status in ("running", "waiting"):
        with suppress(ThreadlineError, TimeoutError):
            found = await asyncio.wait_for(describe(client, view.id), _GLANCE)
            if found and (cause := await held_up_by(found) or await asyncio.wait_for(unserved(client, found), _GLANCE)):
                return view.model_copy(update={"error": f"Held up: {cause}"})
    return view


def is_being_cancelled(client: Connection, view: SessionView) -> bool:
    """It ends once its steps that may need undoing, and its undos, have. This reads the store, and so blocks."""
    if view.kind != "graph" or view.status not in ("running", "waiting", "failed"):
        return False
    with client.states.hold(view.id) as state:
        return state.aborted is not None


class StallWatch:
    """For one wait. A cause is raised once it has lasted for the client's `worker_timeout`."""

    def __init__(self, client: Connection, session: str) -> None:
        self._client, self._session = client, session
        self._seq, self._checked_at = -1, time.monotonic()
        self._stalled_since: float | None = None
        self._logged: set[str] = set()
        self._skipped = 0

    async def check(self, head: Head | None) -> None:
        """Call this after each read of the store that didn't end the wait."""
        if head and head.seq != self._seq:
            self._seq, self._checked_at, self._stalled_since, self._skipped = head.seq, time.monotonic(), None, 0
        if time.monotonic() - self._checked_at < CHECK_EVERY:
            return
        try:
            await self._raise_cause(head)
            self._stalled_since = None
        except (NoWorker, ServerUnavailable, StoreUnavailable, NotFound, _Stalled) as error:
            self.tolerate(error)
        self._checked_at = time.monotonic()

    def tolerate(self, error: Exception) -> None:
        """A short outage is logged and waited out."""
        patience = self._client.worker_timeout
        self._stalled_since = self._stalled_since or time.monotonic()
        if patience is not None and time.monotonic() - self._stalled_since >= patience:
            raise error
        if type(error) in (NoWorker, ServerUnavailable) and str(error) not in self._logged:
            self._logged.add(str(error))
            log.warning("%s Waiting.", error)

    async def _raise_cause(self, head: Head | None) -> None:
        session = self._session
        if head is None:
            raise NotFound(f'Session "{session}" is no longer in the store.')
        served = await asyncio.to_thread(has_worker, self._client, head)
        if not self._may_ask_server(served):
            return
        found = await describe(self._client, session)
        if found and (stopped := await held_up_by(found)):
            raise _Stalled(f'Session "{session}" is stopped: {stopped}')
        raw = found.raw_description if found else None
        busy = raw is not None and (raw.HasField("pending_workflow_task") or len(raw.pending_activities) > 0)
        if served:
            if head.status == "running" and (found is None or found.close_time):
                raise _Stalled(
                    f'The workflow of session "{session}" was ended. Go on with: threadline resume {session}'
                )
            if found and (cause := await unserved(self._client, found)):
                raise NoWorker(f'Session "{session}" is held up. {cause}')
        elif busy or head.seq:
            raise NoWorker(f"{no_worker(head)} Nothing is lost: the session goes on then.")
        else:
            raise _Stalled(
                f'A worker took session "{session}", but writes to another store than {self._client.store.db.name}. '
                "Give both the same THREADLINE_STORE or THREADLINE_HOME."
            )

    def _may_ask_server(self, served: bool) -> bool:
        """Under load every session is slow, and asking about each would slow the server further."""
        poller = self._client.poller
        if served and poller.server_is_crowded() and not self._stalled_since and self._skipped < _MAX_SKIPPED:
            self._skipped += 1
            return False
        poller.note_server_asked()
        self._skipped = 0
        return True
