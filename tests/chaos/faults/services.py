"""Faults in what workers depend on: the server, the store, the collector and the model."""

import asyncio
import random

from tests.chaos.people import patiently
from tests.chaos.script import FAILURES
from tests.chaos.world import World, happens

_WHOLE_REBUILD = 100  # sessions. With more, only those that may have changed are rebuilt, to keep the run linear.
_STRAGGLERS = 20.0  # seconds after a session's end in which a late result may still come


async def kill_server(world: World, rng: random.Random) -> bool:
    async with world.take("server"):
        with world.timeline.during("outage"):
            world.server.kill()
            await asyncio.sleep(rng.uniform(0, 3))
            await asyncio.to_thread(world.server.start)
    return True


async def interrupt_store(world: World, rng: random.Random) -> bool:
    async with world.take("store"):
        with world.timeline.during(world.store.interruption):
            await asyncio.to_thread(world.store.interrupt, rng)
    return True


async def rewind(lost: tuple[float, float], world: World, rng: random.Random) -> bool:
    """The store loses so many seconds. People and workers use what is left for a while, and then it is rebuilt."""
    people = world.people
    async with world.take("store"):
        with world.timeline.during("rewind") as period:
            await asyncio.to_thread(world.store.back_up)
            await asyncio.sleep(rng.uniform(*lost))
            with world.timeline.during(world.store.interruption):
                await asyncio.to_thread(world.store.restore)
        recent = [s for s in people.stories if not s.deleted and (s.attended or s.ended > period.start - _STRAGGLERS)]
        for story in recent:
            people.look_again(story)
        await asyncio.sleep(rng.uniform(0.5, 3))
        if len(people.stories) <= _WHOLE_REBUILD and recent:
            await patiently(recent[0], people.client.rebuild)
        else:
            for story in recent:
                await people.rebuild(story)
    return True


async def collector(world: World, rng: random.Random) -> bool:
    async with world.take("collector"):
        down = rng.random() < 0.5
        await asyncio.to_thread(world.collector.stop) if down else world.collector.answer(503)
        await asyncio.sleep(rng.uniform(0.5, 2))
        world.collector.start() if down else world.collector.answer(200)
    return True


async def model(world: World, rng: random.Random) -> bool:
    async with world.take("model"):
        world.script.failures.append(rng.choice(list(FAILURES)))
        landed = await happens(lambda: not world.script.failures, 10)
        world.script.failures.clear()
    return landed
