"""A session's progress as events, read from the store by any process."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Literal

from threadline.api import waiting
from threadline.api.sending import Sent
from threadline.errors import Refused, StoreUnavailable
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk, Record, Status
from threadline.logic.state import State

if TYPE_CHECKING:
    from threadline.api.client import Client

_POLL_SECONDS = 0.04


class StreamEvent(Record):
    """text: more of the reply. reset: drop the text of this attempt, which failed.
    step: one started, finished or failed. ask: one opened. rest: the session has nothing more to do.
    """

    type: Literal["text", "reset", "step", "ask", "rest"]
    cursor: str
    text: str = ""  # for a failed step, why
    step: str | None = None
    name: str | None = None
    kind: e.StepKind | None = None
    phase: Literal["started", "finished", "failed"] | None = None
    ask: OpenAsk | None = None
    status: Status | None = None


class _Reader:
    """A cursor is `checkpoint.entry.characters`: the next entry to read, and how much of a reply was given."""

    def __init__(self, cursor: str | None) -> None:
        self.state = State()
        self.begin: tuple[int, int] | None = None
        self.given = 0
        if cursor is not None:
            if not (parts := re.fullmatch(r"(\d{1,12})\.(\d{1,9})\.(\d{1,12})", cursor)):
                raise Refused(f"{cursor[:40]!r} is not a cursor from this stream.")
            self.begin, self.given = (int(parts[1]), int(parts[2])), int(parts[3])

    def read(self, client: "Client", session: str, sent: Sent | None) -> list[StreamEvent]:
        news = client.store.read(session, after=self.state.seq)
        if self.begin is None and news:
            self.begin = _beginning(news, sent)
        events = [event for checkpoint in news for event in self._events(checkpoint)]
        for step in self.state.steps.values():
            replying = step.running and step.kind == "model" and step.planned.thread == e.MAIN
            if replying and (text := client.store.scratch.deltas(session, f"{step.id}.{step.attempts}", self.given)):
                self.given += len(text)
                events.append(self._event("text", self.state.seq + 1, 0, text=text, step=step.id))
        return events

    def _event(self, type: Any, seq: int, index: int, **fields: Any) -> StreamEvent:
        return StreamEvent(type=type, cursor=f"{seq}.{index}.{self.given}", **fields)

    def _events(self, checkpoint: Checkpoint) -> Iterator[StreamEvent]:
        for index, entry in enumerate(checkpoint.entries):
            if (checkpoint.seq, index) >= (self.begin or (0, 0)):
                yield from self._of(entry, checkpoint.seq, index)
            self.state.apply(entry, checkpoint.at, checkpoint.run)
        self.state.close(checkpoint, checkpoint.hash)

    def _of(self, entry: e.Entry, seq: int, index: int) -> Iterator[StreamEvent]:
        if isinstance(entry, e.Asked):
            yield self._event("ask", seq, index + 1, ask=entry.ask)
        if not isinstance(entry, e.Attempted | e.Finished | e.Faulted):
            return
        step = self.state.steps[entry.step]
        if step.kind == "notify":
            return
        about = {"step": step.id, "name": step.name, "kind": step.kind}
        if isinstance(entry, e.Attempted):
            yield self._event("step", seq, index + 1, phase="started", **about)
            return
        if step.kind == "model" and step.planned.thread == e.MAIN:
            whole = entry.reply.message.content if isinstance(entry, e.Finished) and entry.reply else ""
            if self.given > len(whole):
                self.given = 0
                yield self._event("reset", seq, index, step=step.id)
            if rest := whole[self.given :]:
                self.given = len(whole)
                yield self._event("text", seq, index, text=rest, step=step.id)
            self.given = 0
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
    client: "Client", session: str, cursor: str | None, sent: Sent | None, follow: bool
) -> AsyncIterator[StreamEvent]:
    reader, watch, rested = _Reader(cursor), waiting.Watch(client, session), 0
    while True:
        try:
            for event in await asyncio.to_thread(reader.read, client, session, sent):
                yield event
            state = reader.state
            if sent and (reason := state.signals.get(sent.id)):
                raise Refused(reason)
            if state.status != "running" and (sent is None or sent.id in state.signals):
                if rested != state.seq and (follow or sent or not await watch.has_unread_signal()):
                    rested = state.seq
                    yield StreamEvent(type="rest", cursor=f"{state.seq + 1}.0.0", status=state.status)
                    if not follow:
                        return
            elif not follow:
                await asyncio.to_thread(waiting.check_refusal, client, session, sent)
                await watch.look(await asyncio.to_thread(client.store.head, session))
        except StoreUnavailable as error:
            watch.trouble(error)
        await asyncio.sleep(_POLL_SECONDS)
