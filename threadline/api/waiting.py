"""Waiting until a worker has taken a signal, and until the session rests."""

import asyncio
import time

from threadline.api.connection import Connection
from threadline.api.pending import with_outstanding
from threadline.api.sending import Sent, describe
from threadline.api.stalls import StallWatch, has_worker, no_worker
from threadline.edges.store import Head
from threadline.edges.temporal.connection import holds_facts
from threadline.errors import Refused, ServerUnavailable, StoreUnavailable
from threadline.logic.state import State
from threadline.logic.views import SessionView, senders_view


def is_taken(client: Connection, session: str, state: State, sent: Sent | None) -> bool:
    """Whether the state has taken the signal in, if there is one. Raises Refused if a worker refused it. It blocks."""
    if sent is None:
        return True
    known = sent.receipt if sent.receipt in state.signals else sent.id
    taken = known in state.signals
    if reason := state.signals[known] if taken else client.store.scratch.refusal(session, sent.receipt):
        raise Refused(reason)
    return taken


async def is_settled(client: Connection, session: str, seq: int) -> bool:
    """Whether a session that rests at this checkpoint has no signal of someone else's on its way in."""
    try:
        found = await describe(client, session)
    except ServerUnavailable:
        return True
    if found is not None and holds_facts(found):
        return False
    head = await asyncio.to_thread(client.store.head, session)
    return head is not None and head.seq == seq


async def until_rest(client: Connection, session: str, sent: Sent | None, own: str | None) -> SessionView:
    """Until the session has taken `sent` in, and then rests. Raises Refused if it refused it.

    own: the signal whose turn the view is of. With None it is of the latest.
    """
    untaken: Sent | None = None

    def read() -> tuple[Head | None, SessionView | None]:
        nonlocal untaken
        head, untaken = client.store.head(session), None
        if head and head.seq and head.status == "running":
            return head, None
        with client.states.hold(session) as state:
            if not is_taken(client, session, state, sent):
                untaken = sent
            if untaken or state.status == "running":
                return head, None
            shown = senders_view(state, own, client.store.scan(session))
            return head, with_outstanding(shown, client.store.sent.of(session, state))

    watch, began = StallWatch(client, session), time.monotonic()
    while True:
        head = None
        try:
            head, rested = await asyncio.to_thread(read)
        except StoreUnavailable as error:
            watch.tolerate(error)
        else:
            if rested and (sent or await is_settled(client, session, int(rested.checkpoint or 0))):
                return rested
            await watch.check(head)
        await client.poller.pause(session, head, began, untaken.receipt if untaken else None)


async def until_taken(client: Connection, session: str, sent: Sent | None, seconds: float) -> str | None:
    """Wait for a worker's verdict on a signal, though not for the work that follows. Returns why there is none."""

    def read() -> tuple[bool, Head | None]:
        with client.states.hold(session) as state:
            return is_taken(client, session, state, sent), client.store.head(session)

    began = time.monotonic()
    while True:
        taken, head = await asyncio.to_thread(read)
        if taken:
            return None
        if head and not await asyncio.to_thread(has_worker, client, head):
            return f"Sent, and kept until a worker takes it. {no_worker(head)}"
        if time.monotonic() - began > seconds:
            return "Sent, and kept. No worker has taken it in yet."
        await client.poller.pause(session, None, began)
