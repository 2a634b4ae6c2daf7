"""Pending signals that no worker will ever take: their sender died, or their workflow was terminated."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError

from threadline.edges.store import Store
from threadline.edges.store.sent import Outstanding
from threadline.edges.store.states import States
from threadline.edges.temporal import history
from threadline.edges.temporal.connection import holds_facts
from threadline.edges.temporal.trail import read_trail
from threadline.errors import ThreadlineError
from threadline.journal.checkpoint import EncodedCheckpoint

ON_ITS_WAY = 60.0  # seconds that a sender may take between the store and the server

_LOOK_EVERY = 30.0
_ORPHANS_EVERY = 120  # looks
_ORPHANS_KEPT = 7 * 24 * 3600.0


@dataclass(frozen=True)
class Given:
    """What a session's latest run was sent, or began with."""

    is_open: bool
    text: str  # in which to look for a signal's id
    all_taken: bool = False  # workers have taken whatever it was sent
    last: EncodedCheckpoint | None = None  # of those in its history


async def given_to(temporal: Client, session: str) -> Given:
    if (found := await history.describe(temporal, session)) is None:
        return Given(False, "")
    context, parts = history.workflow_context(temporal, session), []
    async for event in history.events(temporal, session, found.run_id):
        started, signal = (
            event.workflow_execution_started_event_attributes,
            event.workflow_execution_signaled_event_attributes,
        )
        for payload in (*started.input.payloads, *signal.input.payloads):
            with suppress(ValueError):  # a raw signal that isn't JSON
                parts += await history.decode(temporal, context, [payload])
    unbroken = found.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.COMPLETED)
    chain = (await read_trail(temporal, session, found.run_id)).chain
    last = chain[-1] if chain else None
    return Given(found.close_time is None, json.dumps(parts), unbroken and not holds_facts(found), last)


async def settle(store: Store, states: States, session: str, given: Callable[[str], Awaitable[Given]]) -> bool:
    """Bring a session's pending signals into line with Temporal's history.

    False, with nothing changed, if the store is behind that: it may only have lost the verdicts.
    """

    def outstanding() -> Outstanding:
        with states.hold(session) as state:
            return store.sent.of(session, state)

    old = await asyncio.to_thread(store.sent.older_than, session, ON_ITS_WAY)
    before = (await asyncio.to_thread(outstanding)).pending
    runs = {target: await given(target) for target in {sent.fork or session for sent in before}}
    for target, run in runs.items():
        if run.last and await asyncio.to_thread(store.hash_at, target, run.last.seq) != run.last.hash:
            return False
    now = await asyncio.to_thread(outstanding)  # a run may have taken one, and closed, meanwhile

    def write() -> None:
        for sent in (sent for sent in now.pending if sent in before):
            run = runs[sent.fork or session]
            if sent.id in run.text and run.all_taken and (sent.id in old or not run.is_open):
                store.sent.refuse(sent.id, "A worker refused it. The cause was lost, as in a restore of the store.")
            elif sent.id in run.text and not run.is_open:
                store.sent.refuse(sent.id, "The session's workflow was ended before a worker took it. Send it again.")
            elif sent.id in run.text and not sent.confirmed:
                store.sent.confirm(sent.id)
            elif sent.id not in run.text and (sent.id in old or not sent.confirmed):
                store.sent.refuse(sent.id, "It did not reach the session's workflow. Send it again.")
        # What a worker of release 1.0 has judged.
        for sent in (sent for sent in now.refused if sent.id in old):
            store.sent.refuse(sent.id, sent.refusal or "")
        if taken := old - {sent.id for sent in now.pending + now.refused}:
            store.sent.forget(taken)

    await asyncio.to_thread(write)
    return True


async def watch(store: Store, temporal: Client) -> None:
    """For a worker, so that nothing shows as pending for ever."""
    states, looks = States(store, size=0), 0
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        with suppress(ThreadlineError):
            if not looks % _ORPHANS_EVERY:
                await asyncio.to_thread(store.sent.forget_orphans, _ORPHANS_KEPT)
            looks += 1
            for session in await asyncio.to_thread(_overdue, store):
                with suppress(ThreadlineError, RPCError):
                    await settle(store, states, session, partial(given_to, temporal))


def _overdue(store: Store) -> list[str]:
    """A queue with no worker may hold thousands for days, and reading their histories would show nothing."""
    heads = {session: store.head(session) for session in store.sent.overdue(ON_ITS_WAY)}
    served = {queue for queue in {head.task_queue for head in heads.values() if head} if store.workers.live(queue)}
    return [session for session, head in heads.items() if head is None or head.task_queue in served]
