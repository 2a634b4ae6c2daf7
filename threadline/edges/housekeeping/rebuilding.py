"""Making the store agree with Temporal's history, and telling what history doesn't have."""

import asyncio
import hashlib
from dataclasses import dataclass, field

from temporalio.client import Client

from threadline.edges.housekeeping.reports import Loss, Rebuilt
from threadline.edges.store import Store, removal
from threadline.edges.store.mending import AnotherJournal, fork_of, mend
from threadline.edges.temporal import history
from threadline.edges.temporal.trail import read_trail
from threadline.errors import DamagedJournal, NewerFormat, NotFound, Refused
from threadline.journal.checkpoint import EncodedCheckpoint
from threadline.journal.packing import large_values
from threadline.logic.state import State


async def rebuild(
    store: Store, temporal: Client, task_queue: str, session: str | None, replace: bool = False
) -> Rebuilt:
    """With no session, all on this task queue and on those that the store knows. Others may have another store."""
    if replace and session is None:
        raise Refused("Replacing a journal erases it, so name the session: threadline rebuild ID --replace")
    work, others = _Work(store, temporal, session if replace else None), set()
    before = await asyncio.to_thread(store.memory.count, ())
    if session is None:
        ours = {task_queue, *await asyncio.to_thread(store.survey.task_queues)}
        queues = {found.id: found.task_queue async for found in temporal.list_workflows()}
        others = set(queues.values()) - ours
        for id in sorted(id for id, queue in queues.items() if queue in ours):
            await work.session(id, queues[id])
    else:
        current = await history.describe(temporal, session)
        await work.session(session, current.task_queue if current else task_queue)
        if session not in work.found:
            raise NotFound(f'Neither the store nor Temporal\'s history has a checkpoint of session "{session}".')
    return Rebuilt(
        sessions=sorted(work.found),
        restored=work.restored,
        repaired=work.repaired,
        memories=max(await asyncio.to_thread(store.memory.count, ()) - before, 0),
        lost=work.lost,
        other_task_queues=sorted(others),
    )


@dataclass
class _Work:
    store: Store
    temporal: Client
    replaceable: str | None  # the session whose journal may give way to another of that id
    seen: set[str] = field(default_factory=set)
    found: set[str] = field(default_factory=set)
    lost: list[Loss] = field(default_factory=list)
    restored: int = 0
    repaired: int = 0

    async def session(self, session: str, task_queue: str) -> None:
        if session in self.seen:
            return
        self.seen.add(session)
        head = await asyncio.to_thread(self.store.head, session)
        head = head if head and head.seq else None
        trail = await read_trail(self.temporal, session)
        if not (chain := trail.chain) and not head:
            return  # another kind of workflow, or a session that no worker has seen yet
        self.found.add(session)
        try:
            if source := head.source if head else fork_of(session, chain):
                await self.session(source, task_queue)
            await asyncio.to_thread(self._mend, session, task_queue, chain)
            await asyncio.to_thread(self.store.identity.adopt, trail.store)
        except (NewerFormat, AnotherJournal) as error:
            self.lost.append(Loss(session=session, what=str(error)))
        except DamagedJournal as error:
            self.lost.append(Loss(session=session, what=f"{error.problem} Only a backup can restore that."))

    def _mend(self, session: str, task_queue: str, chain: list[EncodedCheckpoint]) -> None:
        store = self.store
        try:
            mended = mend(store, session, task_queue, chain)
        except AnotherJournal:
            if session != self.replaceable:
                raise
            removal.remove(store, session)
            mended = mend(store, session, task_queue, chain)
        except DamagedJournal:
            self._check_large(session, chain)  # which may be the cause
            raise
        self.restored += mended.restored
        self.repaired += mended.repaired
        if (head := store.head(session)) is None:
            return  # deleted meanwhile
        state = State()
        for checkpoint in store.scan(session, until=head.seq):
            state.add(checkpoint)
            store.memory.restore(checkpoint.entries)
        if (not chain or chain[-1].seq < head.seq) and state.hash != head.hash:
            raise DamagedJournal(f'Checkpoint {head.seq} of session "{session}" was altered.')
        store.summarise(state)
        self._check_large(session, [encoded for holder, _, encoded in store.rows(session) if holder == session])

    def _check_large(self, session: str, journal: list[EncodedCheckpoint]) -> None:
        for encoded in journal:
            for digest, size in large_values(encoded.document()).items():
                data = self.store.large(session, digest)
                if data is None or hashlib.sha256(data).hexdigest() != digest:
                    what = f"A value of {size} bytes in checkpoint {encoded.seq} (sha256 {digest})"
                    fate = "is lost" if data is None else "was altered"
                    self.lost.append(Loss(session=session, what=f"{what} {fate}. History holds only its hash."))
