"""The faults. Each returns whether it landed, and only those that did are counted."""

import asyncio
import os
import random
import signal
import sqlite3
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

from tests.chaos import traps
from tests.chaos.people import People
from tests.chaos.script import FAILURES, Script
from threadline.testing import Collector, Server, WorkerProcess


@dataclass
class World:
    folder: Path
    server: Server
    collector: Collector
    script: Script
    people: People
    workers: list[WorkerProcess]
    restart_store: Callable[[], None] | None  # for PostgreSQL. SQLite is locked instead.
    taken: set[object] = field(default_factory=set)  # what a fault is busy with

    @asynccontextmanager
    async def take(self, thing: object) -> AsyncIterator[None]:
        while thing in self.taken:
            await asyncio.sleep(0.05)
        self.taken.add(thing)
        try:
            yield
        finally:
            self.taken.discard(thing)

    async def revive(self, worker: WorkerProcess) -> None:
        worker.kill()
        await asyncio.to_thread(worker.start)


Fault = Callable[[World, random.Random], Awaitable[bool]]


async def _kill(world: World, rng: random.Random) -> bool:
    async with world.take(worker := rng.choice(world.workers)):
        await world.revive(worker)
    return True


async def _deploy(world: World, rng: random.Random) -> bool:
    async with world.take(worker := rng.choice(world.workers)):
        await asyncio.to_thread(worker.stop)
        worker.env["CHAOS_VERSION"] = str(rng.randrange(100))
        await world.revive(worker)
    return True


async def _thaw(worker: WorkerProcess, rng: random.Random) -> None:
    await asyncio.sleep(rng.uniform(3.5, 6))  # long enough that its steps are given to another worker
    _signal(worker, signal.SIGCONT)


def _signal(worker: WorkerProcess, number: int) -> None:
    if worker.running and worker.pid:
        with suppress(ProcessLookupError):
            os.kill(worker.pid, number)


async def _freeze(world: World, rng: random.Random) -> bool:
    async with world.take(worker := rng.choice(world.workers)):
        _signal(worker, signal.SIGSTOP)
        await _thaw(worker, rng)
    return True


async def _trap(place: str, name: str, world: World, rng: random.Random) -> bool:
    async with world.take(trap := traps.trap_file(world.folder, place, name)):
        trap.touch()
        for _ in range(300):
            await asyncio.sleep(0.05)
            if not trap.exists():
                break
        trap.unlink(missing_ok=True)
        pid = traps.sprung_by(trap)
    for worker in (worker for worker in world.workers if pid and worker.pid == pid):
        if name == "SIGSTOP":
            await _thaw(worker, rng)
            continue
        async with world.take(worker):
            if worker.pid == pid:
                await world.revive(worker)
    return pid is not None


async def _kill_server(world: World, rng: random.Random) -> bool:
    async with world.take("server"):
        world.server.kill()
        await asyncio.sleep(rng.uniform(0, 3))
        await asyncio.to_thread(world.server.start)
    return True


async def _store(world: World, rng: random.Random) -> bool:
    async with world.take("store"):
        if world.restart_store:
            await asyncio.to_thread(world.restart_store)
            return True
        path = world.people.client.store.db.name
        with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as lock:
            await asyncio.to_thread(lock.execute, "BEGIN IMMEDIATE")
            await asyncio.sleep(rng.choice([0.5, 1, 2, 6]))
    return True


async def _collector(world: World, rng: random.Random) -> bool:
    async with world.take("collector"):
        down = rng.random() < 0.5
        await asyncio.to_thread(world.collector.stop) if down else world.collector.answer(503)
        await asyncio.sleep(rng.uniform(0.5, 3))
        world.collector.start() if down else world.collector.answer(200)
    return True


async def _happens(done: Callable[[], object]) -> bool:
    for _ in range(600):
        if done():
            return True
        await asyncio.sleep(0.05)
    return False


async def _model(world: World, rng: random.Random) -> bool:
    async with world.take("model"):
        world.script.failures.append(rng.choice(list(FAILURES)))
        landed = await _happens(lambda: not world.script.failures)
        world.script.failures.clear()
    return landed


async def _repeat_signal(world: World, rng: random.Random) -> bool:
    async with world.take("signal"):
        world.people.to_repeat = 1
        landed = await _happens(lambda: not world.people.to_repeat)
        world.people.to_repeat = 0
    return landed


async def _reset(world: World, rng: random.Random) -> bool:
    if not world.people.active:
        return False
    id, temporal = rng.choice(world.people.active).id, world.people.client.temporal
    try:
        run = (await temporal.get_workflow_handle(id).describe()).run_id
        events = (await temporal.get_workflow_handle(id, run_id=run).fetch_history()).events
        tasks = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
        if not tasks:
            return False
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


def _traps(name: str, verb: str, weights: dict[str, float]) -> dict[str, tuple[Fault, float]]:
    return {
        f"worker {verb} {side} {write} write": (partial(_trap, f"{side}-{write}", name), weight)
        for write, weight in weights.items()
        for side in ("before", "after")
    }


# Each with how often it is drawn.
FAULTS: dict[str, tuple[Fault, float]] = {
    "worker killed": (_kill, 6),
    **_traps("SIGKILL", "killed", {"checkpoint": 4, "note": 1, "outbox": 1}),
    "worker frozen and thawed": (_freeze, 4),
    **_traps("SIGSTOP", "frozen", {"checkpoint": 2}),
    "deploy": (_deploy, 3),
    "server killed": (_kill_server, 2),
    "store locked or restarted": (_store, 3),
    "collector down": (_collector, 8),
    "model failed": (_model, 24),
    "signal sent twice": (_repeat_signal, 22),
    "workflow reset": (_reset, 12),
}
