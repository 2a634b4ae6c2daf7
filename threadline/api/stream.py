"""A session's progress as events, read from the store by any process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from threadline.api import waiting
from threadline.api.connection import Connection
from threadline.api.sending import Sent
from threadline.api.stalls import StallWatch
from threadline.errors import StoreUnavailable
from threadline.journal.ids import attempt_id
from threadline.logic.streaming import StreamEvent as StreamEvent, StreamReader

_POLL_SECONDS = 0.04
_RESTING_POLL_SECONDS = 0.25


def _read(reader: StreamReader, client: Connection, session: str, sent: Sent | None) -> list[StreamEvent]:
    news = client.store.read(session, after=reader.state.seq)
    if news and news[0].parent_hash != reader.state.hash:
        news = client.store.read(session)
        reader.start_again()
    events = reader.take(session, news, sent.id if sent else None)
    if step := reader.replying:
        with suppress(StoreUnavailable):  # the events above must not be lost with it
            if text := client.store.scratch.deltas(session, attempt_id(step.id, step.attempts), reader.given):
                events.append(reader.more(step, text))
    return events


async def events(
    client: Connection, session: str, cursor: str | None, sent: Sent | None, own: str | None, follow: bool
) -> AsyncIterator[StreamEvent]:
    reader, watch, rested = StreamReader(cursor, None if follow else own), StallWatch(client, session), 0
    while True:
        try:
            for event in await asyncio.to_thread(_read, reader, client, session, sent):
                yield event
            state = reader.state
            taken = await asyncio.to_thread(waiting.is_taken, client, session, state, sent)
            new_rest = taken and state.status != "running" and rested != state.seq
            if new_rest and (follow or sent or await waiting.is_settled(client, session, state.seq)):
                rested = state.seq
                yield reader.rest()
                if not follow:
                    return
            elif not follow:
                await watch.check(await asyncio.to_thread(client.store.head, session))
        except StoreUnavailable as error:
            watch.tolerate(error)
        await asyncio.sleep(_RESTING_POLL_SECONDS if rested and rested == reader.state.seq else _POLL_SECONDS)
