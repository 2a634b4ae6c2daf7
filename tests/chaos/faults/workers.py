"""Faults in workers: kills, freezes, hogs, wrong clocks, deploys and rollbacks."""

import asyncio
import random
import signal

from tests.chaos import afflictions, traps
from tests.chaos.app import RECOVER_WITHIN, ROLLBACK_AFTER
from tests.chaos.fleet import Worker
from tests.chaos.world import World

SKEWS = (-180, -120, 120, 180)  # seconds


def _pick(world: World, rng: random.Random) -> Worker:
    return rng.choice([worker for worker in world.workers if worker not in world.taken] or world.workers)


async def kill(world: World, rng: random.Random) -> bool:
    async with world.take(worker := _pick(world, rng)):
        await worker.revive()
    return True


async def kill_at(place: str, world: World, rng: random.Random) -> bool:
    sprung = await world.spring(f"{place}.SIGKILL")
    if sprung and (worker := world.caught(sprung)):
        worker.life.end(sprung.at)
        async with world.take(worker):
            if worker.pid == sprung.pid:
                await worker.revive()
    return sprung is not None


async def _thaw(worker: Worker, world: World, rng: random.Random) -> None:
    with world.timeline.during("stall", worker.life.name):
        await asyncio.sleep(RECOVER_WITHIN + rng.uniform(0.5, 2))  # a dead one would have been noticed
        worker.send(signal.SIGCONT)


async def freeze(world: World, rng: random.Random) -> bool:
    async with world.take(worker := _pick(world, rng)):
        worker.send(signal.SIGSTOP)
        await _thaw(worker, world, rng)
    return True


async def freeze_at(place: str, world: World, rng: random.Random) -> bool:
    if worker := world.caught(await world.spring(f"{place}.SIGSTOP")):
        await _thaw(worker, world, rng)
    return worker is not None


async def hog(kind: str, world: World, rng: random.Random) -> bool:
    if worker := world.caught(await world.spring(kind)):
        with world.timeline.during("stall", worker.life.name):
            await asyncio.sleep(afflictions.HOG_SECONDS)
    return worker is not None


async def slow_payment(world: World, rng: random.Random) -> bool:
    return await world.spring(traps.SLOW_PAYMENT) is not None


async def skew(world: World, rng: random.Random) -> bool:
    """It lasts until that worker is next killed or replaced."""
    async with world.take(worker := _pick(world, rng)):
        await worker.replace(worker.life.release, rng.choice(SKEWS))
    return True


async def deploy(world: World, rng: random.Random) -> bool:
    """One worker moves on, so two releases overlap until a deploy has come to each."""
    if "releases" in world.taken:
        return False
    async with world.take("releases"):
        fleet = world.workers
        fleet.newest += not fleet.behind
        await world.move(rng.choice(fleet.behind), fleet.newest)
    return True


async def roll_back(world: World, rng: random.Random) -> bool:
    """All newer workers go for long enough that the older code goes on, and then one comes back."""
    async with world.take("releases"):
        fleet = world.workers
        if not fleet.newest:
            return False
        newer = [worker for worker in fleet if worker not in fleet.behind]
        await asyncio.gather(*(world.move(worker, fleet.newest - 1) for worker in newer))
        await asyncio.sleep(ROLLBACK_AFTER + rng.uniform(1, 3))
        await world.move(_pick(world, rng), fleet.newest)
    return True
