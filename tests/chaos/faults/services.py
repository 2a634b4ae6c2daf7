"""Faults in what workers depend on: the server, the store, the collector and the model."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial

from tests.chaos.people import patiently
from tests.chaos.script import FAILURES
from tests.chaos.story import Story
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


async def lose_commits(world: World, rng: random.Random) -> bool:
    return await _rewind(world, rng, partial(asyncio.sleep, rng.uniform(0.2, 1)))


async def restore_backup(world: World, rng: random.Random) -> bool:
    """From when an order waited with a charge still ahead of it, until its workflow has closed."""
    people = world.people

    def waiting() -> list[Story]:
        orders = (story for story in people.active if story.program == "order" and len(story.decisions) == 1)
        return [story for story in orders if all(d.due > time.monotonic() + 0.2 for d in story.decisions.values())]

    async def until_one_ends() -> None:
        await happens(lambda: any(story.end for story in found), 8)
        await asyncio.sleep(0.5)

    await happens(waiting, 5)
    found = waiting()
    return await _rewind(world, rng, until_one_ends)


async def _rewind(world: World, rng: random.Random, meanwhile: Callable[[], Awaitable[None]]) -> bool:
    """The store loses what happens meanwhile. People and workers use what is left for a while, then it is rebuilt."""
    people = world.people
    async with world.take("store"):
        with world.timeline.during("rewind") as period:
            await asyncio.to_thread(world.store.back_up)
            await meanwhile()
            with world.timeline.during(world.store.interruption):
                await asyncio.to_thread(world.store.restore)
        recent = [s for s in people.stories if not s.deleted and (s.attended or s.ended > period.start - _STRAGGLERS)]
        for story in recent:
            people.look_again(story)
        await asyncio.sleep(rng.uniform(1, 3))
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
