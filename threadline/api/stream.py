"""A session's progress as events, read from the store by any process."""

import asyncio
from collections.abc import AsyncIterator

from threadline.api import waiting
from threadline.api.connection import Connection, stored_head
from threadline.api.poller import CHECK_EVERY
from threadline.api.sending import Sent
from threadline.api.stalls import StallWatch
from threadline.api.watcher import Seen
from threadline.edges.store import Head
from threadline.edges.store.watching import ReplyPosition
from threadline.errors import NotFound, Refused, StoreUnavailable
from threadline.journal.ids import attempt_id
from threadline.logic.streaming import StreamEvent as StreamEvent, StreamReader

_SETTLING_SECONDS = 0.04
_OUTAGE_SECONDS = 0.25


async def check_start(client: Connection, session: str, cursor: str | None) -> None:
    """Raise now what a stream would at its first read, for a caller that must answer before any event comes."""
    head, begin = await stored_head(client, session), StreamReader(cursor, None).begin
    if begin and begin[0] > head.seq + 1:
        raise Refused(f'That cursor is past the end of session "{session}". Begin again with none.')


def _read(
    reader: StreamReader, client: Connection, session: str, sent: Sent | None
) -> tuple[Head | None, list[StreamEvent]]:
    head = client.store.head(session)  # first, so that the watcher reports whatever the read below misses
    news = client.store.read(session, after=reader.state.seq)
    if head and reader.state.seq and reader.state.hash != (news[0].parent_hash if news else head.hash):
        with client.states.hold(session) as now:
            if now.created_at not in (None, reader.state.created_at):
                raise NotFound(f'Session "{session}" was deleted, and another has its id. Begin again with no cursor.')
    if news and news[0].parent_hash != reader.state.hash:
        news = client.store.read(session)
        reader.start_again()
    return head, reader.take(session, news, sent.id if sent else None)


async def events(
    client: Connection, session: str, cursor: str | None, sent: Sent | None, own: str | None, follow: bool
) -> AsyncIterator[StreamEvent]:
    reader, stalls, rested = StreamReader(cursor, None if follow else own), StallWatch(client, session), 0
    while True:
        try:
            head, found = await asyncio.to_thread(_read, reader, client, session, sent)
            for event in found:
                yield event
            state = reader.state
            taken = await asyncio.to_thread(waiting.is_taken, client, session, state, sent)
            new_rest = taken and state.status != "running" and rested != state.seq
            if new_rest and (follow or sent or await waiting.is_settled(client, session, state.seq)):
                rested = state.seq
                yield reader.rest()
                if not follow:
                    return
            gone = head is None and state.seq > 0  # it is waited for, as a worker may restore it from history
            if follow and not gone:
                stalls = StallWatch(client, session)  # an outage that has ended doesn't count towards the next
            else:
                await stalls.check(head)
        except StoreUnavailable as error:
            stalls.tolerate(error)
            await asyncio.sleep(_OUTAGE_SECONDS)
            continue
        # Neither a stall nor the settling of a workflow shows in the store, so only time tells of them.
        seconds = None if follow and not gone else _SETTLING_SECONDS if new_rest else CHECK_EVERY
        receipt, step = sent.receipt if sent and not taken else None, reader.replying
        while True:
            reply = ReplyPosition(session, attempt_id(step.id, step.attempts), reader.given) if step else None
            text = await client.watcher.news(Seen(session, head, reply, receipt), seconds)
            if not (step and text):
                break
            yield reader.more(step, text)
