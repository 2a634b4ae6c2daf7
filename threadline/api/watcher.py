"""One reader of the store for all of a client's streams, so that an idle stream adds no query."""

import asyncio
from dataclasses import dataclass, field

from threadline.edges.store import Head, Store, watching
from threadline.edges.store.watching import ReplyPosition

_RUNNING_SECONDS = 0.02  # between looks, while a session that is watched runs
_RESTING_SECONDS = 0.1


@dataclass(eq=False)
class Seen:
    """What a stream has read of its session."""

    session: str
    head: Head | None
    reply: ReplyPosition | None  # while a reply is being written
    receipt: str | None  # of a signal that no worker has judged yet
    news: asyncio.Future[str] = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    @property
    def is_running(self) -> bool:
        return self.receipt is not None or (self.head is not None and self.head.status == "running")


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A client may be used from several event loops.
        self._watches: dict[asyncio.AbstractEventLoop, tuple[set[Seen], asyncio.Task[None]]] = {}

    async def news(self, seen: Seen, seconds: float | None) -> str:
        """Wait for more of the reply, and return it. An empty text means that the session must be read again."""
        loop = asyncio.get_running_loop()
        if loop not in self._watches:
            self._watches[loop] = set(), asyncio.create_task(self._watch(loop))
        waiting, _ = self._watches[loop]
        waiting.add(seen)
        try:
            await asyncio.wait([seen.news], timeout=seconds)
            return seen.news.result() if seen.news.done() else ""
        finally:
            waiting.remove(seen)

    async def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """It ends once a pause has passed and no stream waits."""
        waiting, _ = self._watches[loop]
        try:
            while watched := await self._pause(waiting):
                try:
                    found = await asyncio.to_thread(self._look, watched)
                except Exception:  # each stream meets the error itself
                    found = dict.fromkeys(watched, "")
                for seen, text in found.items():
                    seen.news.set_result(text)
        finally:
            del self._watches[loop]

    async def _pause(self, waiting: set[Seen]) -> list[Seen]:
        for _ in range(round(_RESTING_SECONDS / _RUNNING_SECONDS)):
            await asyncio.sleep(_RUNNING_SECONDS)
            if not waiting or any(seen.is_running for seen in waiting):
                break
        return list(waiting)

    def _look(self, watched: list[Seen]) -> dict[Seen, str]:
        db = self._store.db
        hashes = watching.hashes(db, {seen.session for seen in watched})
        refused = watching.refused(db, {(seen.session, seen.receipt) for seen in watched if seen.receipt})
        texts = watching.texts(self._store, {seen.reply for seen in watched if seen.reply})
        found = {}
        for seen in watched:
            moved = hashes.get(seen.session) != (seen.head.hash if seen.head else None)
            if moved or (seen.session, seen.receipt) in refused:
                found[seen] = ""
            elif seen.reply in texts:
                found[seen] = texts[seen.reply]
        return found
