"""Faults from the clients' side: repeated signals, resets, wrong clocks and ids that are used again."""

import asyncio
import itertools
import json
import random
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client as Temporal
from temporalio.service import RPCError

from tests.chaos.faults.workers import SKEWS
from tests.chaos.people import patiently
from tests.chaos.settling import read_memories
from tests.chaos.story import Story
from tests.chaos.world import World, happens
from threadline.edges.store.layout import SESSIONS
from threadline.edges.temporal.connection import payload
from threadline.errors import NotFound, StoreUnavailable
from threadline.journal.records import OpenAsk

_CLIENT = ("threadline.api.", "threadline.edges.")


async def repeat_signal(world: World, rng: random.Random) -> bool:
    async with world.take("signal"):
        world.people.to_repeat = 1
        landed = await happens(lambda: not world.people.to_repeat, 10)
        world.people.to_repeat = 0
    return landed


async def skew_clients(world: World, rng: random.Random) -> bool:
    """Only for the client's code, since this process also holds the collector and keeps the checker's times."""
    seconds = rng.choice(SKEWS)

    class Skewed(datetime):
        @classmethod
        def now(cls, zone: Any = None) -> Any:
            return datetime.now(zone) + timedelta(seconds=seconds)

    wrong = {"datetime": Skewed, "time": SimpleNamespace(**vars(time) | {"time": lambda: time.time() + seconds})}
    modules = [found for name, found in sys.modules.copy().items() if name.startswith(_CLIENT)]
    async with world.take("clock"):
        with ExitStack() as stack:
            for module, name in itertools.product(modules, wrong):
                if vars(module).get(name) in (time, datetime):
                    stack.enter_context(patch.object(module, name, wrong[name]))
            await asyncio.sleep(rng.uniform(1, 3))
    return True


async def reset(world: World, rng: random.Random) -> bool:
    if not world.people.active:
        return False
    id, temporal = rng.choice(world.people.active).id, world.people.client.temporal
    try:
        run = (await temporal.get_workflow_handle(id).describe()).run_id
        events = (await temporal.get_workflow_handle(id, run_id=run).fetch_history()).events
        tasks = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
        if not tasks:
            return False
        with world.timeline.during("reset", id):
            await temporal.workflow_service.reset_workflow_execution(
                ResetWorkflowExecutionRequest(
                    namespace=temporal.namespace,
                    workflow_execution=WorkflowExecution(workflow_id=id, run_id=run),
                    workflow_task_finish_event_id=rng.choice(tasks),
                    request_id=str(uuid.uuid4()),
                )
            )
    except RPCError:
        return False
    return True


class _Delivered(NamedTuple):
    name: str
    body: dict[str, Any]
    at: datetime


async def reuse_id(world: World, rng: random.Random) -> bool:
    """Delete a finished session, start another under its id, and give that one the old decisions before its own."""
    people, delivered = world.people, asyncio.Event()
    async with world.take("store"):  # so that no backup from before brings it back
        if (old := _finished(world)) is None:
            return False
        try:
            decisions = await _decisions(people.client.temporal, old.id)
        except RPCError:
            return False
        await read_memories(world, old)
        old.deleted = True
        with suppress(NotFound), world.timeline.during("stall"):  # it vacuums the store
            await patiently(old, lambda: people.client.delete(old.id), unless=NotFound)

    async def deliver(asks: list[OpenAsk]) -> None:
        # Also as a sender with no seal would have written them, where they are plainly older than the ask.
        before = min(ask.asked_at for ask in asks) - timedelta(seconds=2)
        bare = [(d.name, d.body | {"id": uuid.uuid4().hex, "at": d.at.isoformat()}) for d in decisions if d.at < before]
        with suppress(RPCError):
            for name, body in [*((d.name, d.body) for d in decisions), *bare]:
                await people.client.temporal.get_workflow_handle(old.id).signal(name, payload(json.dumps(body)))
            delivered.set()

    living = people.aside(people.live(Story(f"{old.id}#2", old.id, old.program), rng, deliver))
    await happens(lambda: delivered.is_set() or living.done())
    return bool(decisions) and delivered.is_set()


def _finished(world: World) -> Story | None:
    """One whose spans have all been sent, and of which nothing is still to come: no fork, and no late result."""
    stories = world.people.stories
    try:
        rows = world.people.client.store.db.find(SESSIONS.where(), "id", "exported", "seq")
    except StoreUnavailable:
        return None
    sent = {id for id, exported, seq in rows if exported == seq}
    sent -= {story.source.id for story in stories if story.source}
    sent -= {story.id for story in stories if story.source or story.attended or story.deleted}
    sent -= {s.attributes["session.id"] for s in world.collector.spans if s.error and s.name == "execute_tool wire"}
    return next((story for story in reversed(stories) if story.program == "clerk" and story.id in sent), None)


async def _decisions(temporal: Temporal, id: str) -> list[_Delivered]:
    """As Temporal's history has them, over the runs that led to the last."""
    found, run = [], None
    while run != "":
        events = (await temporal.get_workflow_handle(id, run_id=run).fetch_history()).events
        for event in events:
            signal = event.workflow_execution_signaled_event_attributes
            if signal.signal_name in ("approve", "reject", "answer"):
                body = json.loads(signal.input.payloads[0].data)
                found.append(_Delivered(signal.signal_name, body, event.event_time.ToDatetime(UTC)))
        run = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found
