"""Interrupting the attempts that their sessions no longer want. Temporal would say so only at the next heartbeat."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from threadline.edges.store import Store, watching
from threadline.errors import StoreError

_LOOK_EVERY = 0.5  # seconds

Unwanted = Callable[[str, Mapping[str, bool]], Awaitable[list[str]]]


@dataclass
class _Session:
    hash: str = ""  # of the last checkpoint that was looked at
    attempts: dict[str, tuple[asyncio.Task[Any], bool]] = field(default_factory=dict)  # with whether it is idempotent


class Interrupts:
    def __init__(self, store: Store, unwanted: Unwanted) -> None:
        self._store, self._unwanted = store, unwanted
        self._sessions: dict[str, _Session] = {}
        self._looks: dict[str, asyncio.Task[None]] = {}

    @contextmanager
    def allowed(self, session: str, attempt: str, idempotent: bool) -> Iterator[None]:
        """The current task is cancelled if the attempt ends in the journal meanwhile."""
        task, known = asyncio.current_task(), self._sessions.setdefault(session, _Session())
        assert task
        known.hash, known.attempts[attempt] = "", (task, idempotent)
        try:
            yield
        finally:
            if known.attempts.get(attempt, (None,))[0] is task:
                del known.attempts[attempt]
            if not known.attempts and self._sessions.get(session) is known:
                del self._sessions[session]

    async def watch(self) -> None:
        """One read of the store serves all of a worker's attempts."""
        while True:
            before = set(self._sessions)
            await asyncio.sleep(_LOOK_EVERY)
            if slow := [session for session in self._sessions if session in before]:
                with suppress(StoreError):
                    for session, digest in (await asyncio.to_thread(watching.hashes, self._store.db, slow)).items():
                        self._notice(session, digest)

    def _notice(self, session: str, digest: str) -> None:
        known = self._sessions.get(session)
        if known and known.hash != digest and session not in self._looks:
            self._looks[session] = asyncio.create_task(self._look(session, known, digest))
            self._looks[session].add_done_callback(lambda _: self._looks.pop(session))

    async def _look(self, session: str, known: _Session, digest: str) -> None:
        attempts = dict(known.attempts)
        with suppress(StoreError):
            for id in await self._unwanted(session, {id: idempotent for id, (_, idempotent) in attempts.items()}):
                if known.attempts.get(id) == attempts[id]:
                    known.attempts.pop(id)[0].cancel()
            known.hash = digest
