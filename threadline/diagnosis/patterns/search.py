"""`find_patterns`: read the journals that have changed, and gather the findings."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from threadline.api.client import Client
from threadline.api.connection import stored_head
from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.analysis import Analyst
from threadline.diagnosis.patterns.detectors import Detector
from threadline.diagnosis.patterns.reporting import report
from threadline.diagnosis.verify import History, read_history
from threadline.logic.programs.options import Duration, optional_seconds
from threadline.logic.words import plural

log = logging.getLogger("threadline")

_BATCH = 100  # sessions in one transaction, which workers wait for
_HISTORIES = 8  # at once


async def find_patterns(
    client: Client,
    session: str | None = None,
    *,
    detectors: Sequence[Detector] = (),
    rescan: bool = False,
    stuck_after: Duration | None = None,
    now: datetime | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[Finding]:
    """Search the sessions for what went wrong. Only journals that have changed since the last search are read.

    Args:
        client: Reads the store.
        session: Only this session's findings. Its journal is always read again, and held against Temporal's history.
        detectors: Your own, beside the built-in ones.
        rescan: Do for every session what `session` does for one.
        stuck_after: When an ask or a failure counts as stuck, in place of what is usual for its program.
        now: The time that waits are measured up to. Default: the present.
        on_progress: Gets how many journals have been read, and how many there are to read.

    Returns:
        The findings, oldest first.
    """
    limit = optional_seconds("stuck_after", stuck_after)
    if session is not None:
        await stored_head(client, client.session(session).id)
    analyst = Analyst(client.store, detectors)
    await asyncio.to_thread(analyst.saved.require_usable)
    due = await asyncio.to_thread(analyst.due, session, rescan)
    suspect = {session, *await asyncio.to_thread(analyst.saved.damaged), *(due if rescan and not session else ())}
    sessions, histories = list(due), _Histories(client)
    for start in range(0, len(sessions), _BATCH):
        batch = {id: due[id] for id in sessions[start : start + _BATCH]}
        await asyncio.to_thread(analyst.read, batch, await histories.read([id for id in batch if id in suspect]))
        if on_progress:
            on_progress(start + len(batch), len(sessions))
    if session in analyst.unread:
        raise analyst.unread[session]
    if first := next(iter(analyst.unread.values()), None):
        log.warning("Patterns left out %s. %s", plural(len(analyst.unread), "session"), first)

    def gather() -> list[Finding]:
        analyst.settle()
        stuck = analyst.stuck(session, (now or datetime.now()).astimezone(UTC), limit)
        found = [*analyst.saved.found(session, analyst.users), *stuck]
        return sorted(found, key=lambda item: (item.at, item.session, int(item.checkpoint), item.id))

    findings = await asyncio.to_thread(gather)
    await report(client.store, findings, session, client.tracing)
    return findings


class _Histories:
    """Once the server has failed to answer, it isn't asked again."""

    def __init__(self, client: Client) -> None:
        self._client, self._slots = client, asyncio.Semaphore(_HISTORIES)
        self._failure: History | None = None

    async def read(self, sessions: Sequence[str]) -> dict[str, History]:
        return dict(zip(sessions, await asyncio.gather(*map(self._one, sessions)), strict=True))

    async def _one(self, session: str) -> History:
        async with self._slots:
            history = self._failure or await read_history(self._client, session)
            if history.problem:
                self._failure = history
            return history
