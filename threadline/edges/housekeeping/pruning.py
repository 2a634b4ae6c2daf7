"""Removing sessions that have been at rest for long."""

import asyncio
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from temporalio.client import Client

from threadline.edges.housekeeping import runs
from threadline.edges.housekeeping.reports import Pruned
from threadline.edges.steps import messages as m
from threadline.edges.store import Store, marks, removal
from threadline.edges.store.mending import fork_of
from threadline.edges.temporal import history
from threadline.edges.temporal.connection import holds_facts
from threadline.edges.temporal.trail import read_trail
from threadline.errors import Refused
from threadline.logic.programs.options import Duration, seconds

_ALLOWED = ("done", "cancelled", "idle", "failed")
_BATCH = 500  # Temporal can take a minute to remove a run, so it is given many at once
_WOKEN = "something was sent to it"


@dataclass(frozen=True)
class Policy:
    """A schedule holds one: add only fields with defaults."""

    older_than: float  # seconds since the last checkpoint
    statuses: Sequence[str]
    unexported: bool = False  # also take sessions whose spans a backend has yet to accept

    @classmethod
    def of(cls, older_than: Duration, status: str | Sequence[str], unexported: bool) -> "Policy":
        statuses = [status] if isinstance(status, str) else list(status)
        if not statuses or not set(statuses) <= set(_ALLOWED):
            raise Refused(
                f"Pruning takes sessions whose status is one of {', '.join(_ALLOWED)}, and never one that is "
                f"running or waiting. It was given: {', '.join(map(str, statuses)) or 'none'}."
            )
        return cls(seconds("`older_than`", older_than), statuses, unexported)


async def prune(store: Store, temporal: Client, policy: Policy, dry_run: bool) -> Pruned:
    old, kept = await asyncio.to_thread(_old, store, policy)
    for unknown in await _without_checkpoints(store, temporal, old):
        chain = (await read_trail(temporal, unknown)).chain
        if (source := fork_of(unknown, chain) or await history.fork_source(temporal, unknown)) in old:
            kept[source] = f'its fork "{unknown}" needs it'
    taken: list[str] = []
    for generation in await asyncio.to_thread(_forks_first, store, list(old)):
        for start in range(0, len(generation), _BATCH):
            going = {}
            gone = set(taken)
            for session in generation[start : start + _BATCH]:
                found = await runs.known(temporal, session)
                if reason := kept.get(session) or await _needed(store, temporal, session, old[session], gone):
                    kept[session] = reason
                    continue
                going[session] = found
                if not dry_run:
                    await runs.drop(temporal, session, found)
            for session, found in going.items():
                if dry_run or await _remove(store, temporal, session, old[session], found):
                    taken.append(session)
                else:
                    kept[session] = _WOKEN
    expired = await asyncio.to_thread(store.memory.expire, dry_run)
    if not dry_run:
        await asyncio.to_thread(store.db.scrub, thorough=False)
    return Pruned(sessions=sorted(taken), kept=kept, expired_memories=expired, dry_run=dry_run)


def _old(store: Store, policy: Policy) -> tuple[dict[str, str], dict[str, str]]:
    """The hash of each session that is old enough, and those among them that an exporter still needs."""
    old = store.survey.old(policy.statuses, time.time() - policy.older_than)
    exporting = [] if policy.unexported else marks.marked(store.db, marks.EXPORTED)
    unsent = [found.id for found in old if found.exported < found.seq and found.task_queue in exporting]
    return {found.id: found.hash for found in old}, dict.fromkeys(unsent, "its spans are not all exported")


async def _without_checkpoints(store: Store, temporal: Client, old: Collection[str]) -> list[str]:
    """Sessions that may be forks of these: no worker has seen them yet, or the store has gone back to before them."""
    rows = await asyncio.to_thread(store.survey.sessions)
    found = {id for id, *_ in rows}
    # A fork has its source's program and task queue. Another queue may be another store's, with another key.
    for program, task_queue in {(program, task_queue) for id, program, task_queue, _ in rows if id in old}:
        found |= await history.ids(temporal, program, task_queue)
    return sorted(found - {id for id, *_, seq in rows if seq})


def _forks_first(store: Store, sessions: list[str]) -> list[list[str]]:
    """In groups, each before the group that holds its sessions' sources."""
    sources = store.survey.sources()
    groups: dict[int, list[str]] = {}
    for session in sessions:
        depth, ancestor = 0, session
        while ancestor := sources.get(ancestor, ""):
            depth += 1
        groups.setdefault(depth, []).append(session)
    return [groups[depth] for depth in sorted(groups, reverse=True)]


async def _needed(store: Store, temporal: Client, session: str, digest: str, gone: set[str]) -> str | None:
    for fork, _ in await asyncio.to_thread(removal.forks_of, store.db, session):
        if fork not in gone:
            return f'its fork "{fork}" needs it'
    current = await history.describe(temporal, session)
    head = await asyncio.to_thread(store.head, session)
    if not head or head.hash != digest:
        return _WOKEN
    if current is None:
        return None
    for last in (await read_trail(temporal, session)).chain[-1:]:
        if await asyncio.to_thread(store.hash_at, session, last.seq) != last.hash:
            return "history has more of it than the store. Run: threadline rebuild"
    if current.close_time:
        return None
    raw = current.raw_description
    # A session at rest waits for nothing, unless it is for the store to come back and take what was sent.
    waits = head.status in m.AT_REST and m.WAITING_FOR in raw.workflow_execution_info.memo.fields
    return _WOKEN if waits or holds_facts(current) or raw.pending_activities else None


async def _remove(store: Store, temporal: Client, session: str, digest: str, dropped: set[str]) -> bool:
    """A message that came meanwhile has started a new run, which needs only the store."""
    await runs.until_gone(temporal, session, dropped)
    if await history.describe(temporal, session):
        return False
    return await asyncio.to_thread(removal.remove, store, session, unless_past=digest) is not None
