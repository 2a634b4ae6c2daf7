"""How a POST waits for what it has sent."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from threadline.api import waiting
from threadline.api.session import Session
from threadline.errors import NoWorker, ServerUnavailable, StoreUnavailable
from threadline.logic.views import SessionView, senders_view
from threadline.web.api.stopping import Stopping

VERDICT_SECONDS = 10.0  # for a worker that is up to take a signal in or refuse it

_PENDING = "Threadline-Pending"

RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "A worker took it in, and the session rests. After a message or a start, this is that turn."},
    202: {
        "model": SessionView,
        "description": "It is sent and kept, and the session doesn't rest yet.",
        "headers": {
            _PENDING: {
                "description": "`worker`: none has taken it in, and one may yet refuse it. `work`: the session runs.",
                "required": True,
                "schema": {"type": "string", "enum": ["worker", "work"]},
            }
        },
    },
}


class Outcome:
    def __init__(self, stopping: Stopping, response: Response, seconds: float) -> None:
        self._stopping, self._response, self._seconds = stopping, response, seconds

    async def of(self, session: Session, shown: SessionView) -> SessionView:
        """shown: the view from when the signal was sent. Raises Refused if a worker refuses the signal."""
        pending, deadline = "worker", asyncio.get_running_loop().time() + self._seconds
        # It has been sent, so an outage from here on is no reason to send it again.
        with suppress(NoWorker, ServerUnavailable, StoreUnavailable):
            async with self._stopping.at_most(None):
                patience = max(self._seconds, VERDICT_SECONDS)
                if await waiting.until_taken(session.client, session.id, session.last_sent, patience) is None:
                    pending, shown = "work", await asyncio.to_thread(_own_view, session)
            if pending == "work" and shown.status == "running":
                async with self._stopping.at_most(deadline - asyncio.get_running_loop().time()):
                    return await session.wait()
                shown = await asyncio.to_thread(_own_view, session)
        if pending == "worker" or shown.status == "running":
            self._response.status_code, self._response.headers[_PENDING] = 202, pending
        return shown


def _own_view(session: Session) -> SessionView:
    client, sent = session.client, session.last_sent
    with client.states.hold(session.id) as state:
        return senders_view(state, sent.id if sent else None, client.store.scan(session.id))


async def _outcome(
    request: Request,
    response: Response,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the session to rest.")] = 30,
) -> Outcome:
    return Outcome(request.app.state.stopping, response, wait)


OutcomeDep = Annotated[Outcome, Depends(_outcome)]
