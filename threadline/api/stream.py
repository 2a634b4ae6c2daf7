"""A session's progress as events, read from the store by any process."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any, Literal

from threadline.api import waiting
from threadline.api.connection import Connection
from threadline.api.sending import Sent
from threadline.api.stalls import StallWatch
from threadline.errors import Refused, StoreUnavailable
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.ids import attempt_id
from threadline.journal.kinds import StepKind
from threadline.journal.records import OpenAsk, Record, Status
from threadline.logic.progress import OpenWait, as_wait
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.views import senders_status

_POLL_SECONDS = 0.04
_RESTING_POLL_SECONDS = 0.25


class StreamEvent(Record):
    """text: more of the reply. reset: drop this step's text, which failed or goes back for repair.
    step: one started, finished or failed. ask: one opened. wait: one for an event or a time opened.
    rest: the session has nothing more to do.
    """

    type: Literal["text", "reset", "step", "ask", "wait", "rest"]
    cursor: str
    text: str = ""  # for a failed step, why
    step: str | None = None
    name: str | None = None
    kind: StepKind | None = None
    phase: Literal["started", "finished", "failed"] | None = None
    place: str | None = None  # the subgraph or item of a step, an ask or a wait
    ask: OpenAsk | None = None
    wait: OpenWait | None = None
    status: Status | None = None


class _Reader:
    """A cursor is `checkpoint.entry.characters.crc`: the next entry, and what was given of a reply."""

    def __init__(self, cursor: str | None, own: str | None) -> None:
        self.state = State()
        self.own = own  # the signal whose turn alone is shown
        self.begin: tuple[int, int] | None = None
        self.given = self.crc = 0
        self.replied: str | None = None  # the step of the latest reply
        if cursor is not None:
            if not (parts := re.fullmatch(r"(\d{1,12})\.(\d{1,9})\.(\d{1,12})\.(\d{1,10})", str(cursor))):
                raise Refused(f"{str(cursor)[:40]!r} is not a cursor from this stream.")
            self.begin, self.given, self.crc = (int(parts[1]), int(parts[2])), int(parts[3]), int(parts[4])
        self._cursor_seq = self.begin[0] if self.begin else 0

    def read(self, client: Connection, session: str, sent: Sent | None) -> list[StreamEvent]:
        news = client.store.read(session, after=self.state.seq)
        if news and news[0].parent_hash != self.state.hash:  # the store went back, and the session took another way
            news = client.store.read(session)
            self.begin, self.state = max(self.begin or (0, 0), (self.state.seq + 1, 0)), State()
        if self.begin is None and news:
            self.begin = _beginning(news, sent)
        events = [event for checkpoint in news for event in self._events(checkpoint)]
        if self.begin and self.begin[0] > self.state.seq + 1:
            raise Refused(f'That is not a cursor from the stream of session "{session}": it is past the end.')
        for step in (step for step in self.state.working.values() if step.replies_to_user and self._shows("text")):
            with suppress(StoreUnavailable):  # the events above must not be lost with it
                attempt = attempt_id(step.id, step.attempts)
                if step.running and (text := client.store.scratch.deltas(session, attempt, self.given)):
                    events.append(self._text(text, self.state.seq + 1, 0, step))
        return events

    def _shows(self, type: str) -> bool:
        """Of other turns, only an ask or a wait that holds this reader's own message up."""
        senders = self.state.senders
        if self.own is None:
            return True
        if (turn := senders.by_signal.get(self.own)) is None:  # it is still on its way
            return False
        return turn is senders.latest or (type in ("ask", "wait") and not turn.ended)

    def _event(self, type: Any, seq: int, index: int, **fields: Any) -> StreamEvent:
        return StreamEvent(type=type, cursor=f"{seq}.{index}.{self.given}.{self.crc}", **fields)

    def _text(self, text: str, seq: int, index: int, step: Step) -> StreamEvent:
        self.given, self.crc = self.given + len(text), zlib.crc32(text.encode(), self.crc)
        return self._event("text", seq, index, text=text, step=step.id)

    def _events(self, checkpoint: Checkpoint) -> Iterator[StreamEvent]:
        for index, entry in enumerate(checkpoint.entries):
            if (checkpoint.seq, index) >= (self.begin or (0, 0)):
                yield from (event for event in self._of(entry, checkpoint.seq, index) if self._shows(event.type))
            if isinstance(entry, e.Finished) and self.state.steps[entry.step].replies_to_user:
                self.replied = entry.step
            self.state.apply(entry, checkpoint.at, checkpoint.run)
            turn = self.state.senders.by_signal.get(self.own or "")
            if turn and turn.ended and checkpoint.seq < self._cursor_seq:
                self.own = None  # the cursor is from after that turn, so the reader wants what came next
        self.state.close(checkpoint, checkpoint.hash)

    def _of(self, entry: e.Entry, seq: int, index: int) -> Iterator[StreamEvent]:
        if isinstance(entry, e.Asked) and entry.ask.for_people:
            yield self._event("ask", seq, index + 1, ask=entry.ask, place=entry.ask.place)
        elif isinstance(entry, e.Asked):
            yield self._event("wait", seq, index + 1, wait=as_wait(entry.ask), place=entry.ask.place)
        elif isinstance(entry, e.Corrected) and entry.thread == e.MAIN:
            yield self._event("reset", seq, index + 1, step=self.replied)
        if not isinstance(entry, e.Attempted | e.Finished | e.Faulted):
            return
        step = self.state.steps[entry.step]
        if step.traits.background:
            return
        about = {"step": step.id, "name": step.name, "kind": step.kind, "place": step.place or None}
        if isinstance(entry, e.Attempted):
            yield self._event("step", seq, index + 1, phase="started", **about)
            return
        if step.replies_to_user:
            whole = entry.reply.message.content if isinstance(entry, e.Finished) and entry.reply else ""
            if self.given > len(whole) or self.crc != zlib.crc32(whole[: self.given].encode()):
                self.given = self.crc = 0
                yield self._event("reset", seq, index, step=step.id)
            if rest := whole[self.given :]:
                yield self._text(rest, seq, index, step)
            self.given = self.crc = 0
        if isinstance(entry, e.Faulted):
            yield self._event("step", seq, index + 1, phase="failed", text=entry.fault.message, **about)
        else:
            yield self._event("step", seq, index + 1, phase="finished", **about)


def _beginning(checkpoints: list[Checkpoint], sent: Sent | None) -> tuple[int, int]:
    """Where this reader's own signal came in, or else where the latest turn began."""
    for checkpoint in reversed(checkpoints):
        for index, entry in reversed(list(enumerate(checkpoint.entries))):
            if getattr(entry, "signal", None) == sent.id if sent else isinstance(entry, e.TurnStarted | e.Forked):
                return checkpoint.seq, index
    return checkpoints[-1].seq + 1, 0


async def events(
    client: Connection, session: str, cursor: str | None, sent: Sent | None, own: str | None, follow: bool
) -> AsyncIterator[StreamEvent]:
    reader, watch, rested = _Reader(cursor, None if follow else own), StallWatch(client, session), 0
    while True:
        try:
            for event in await asyncio.to_thread(reader.read, client, session, sent):
                yield event
            state = reader.state
            taken = await asyncio.to_thread(waiting.is_taken, client, session, state, sent)
            new_rest = taken and state.status != "running" and rested != state.seq
            if new_rest and (follow or sent or await waiting.is_settled(client, session, state.seq)):
                rested = state.seq
                yield StreamEvent(
                    type="rest", cursor=f"{state.seq + 1}.0.0.0", status=senders_status(state, reader.own)
                )
                if not follow:
                    return
            elif not follow:
                await watch.check(await asyncio.to_thread(client.store.head, session))
        except StoreUnavailable as error:
            watch.tolerate(error)
        await asyncio.sleep(_RESTING_POLL_SECONDS if rested and rested == reader.state.seq else _POLL_SECONDS)
