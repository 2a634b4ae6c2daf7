"""After the last fault: letting everything come to rest, and gathering what only then can be read."""

import asyncio
from contextlib import suppress
from functools import partial

from tests.chaos.people import patiently
from tests.chaos.story import Story
from tests.chaos.world import World
from threadline.edges.store.layout import SESSIONS
from threadline.edges.store.reading import exists
from threadline.edges.store.rows import above, below_column
from threadline.errors import Refused


async def settle(world: World) -> None:
    people = world.people
    await _tasks_done(world)
    await _show_kept_fields(world)
    while True:
        await _all_exported(world)
        ends = [story.end for story in people.stories]
        for story in people.stories:  # a late result, a reset or a mended store may have moved it since
            people.look_again(story)
        await _tasks_done(world)
        if ends == [story.end for story in people.stories]:
            return


async def read_memories(world: World, story: Story) -> None:
    people = world.people
    # A step that wrote before the store went back, and ended after the rebuild, needs another.
    if world.timeline.any("rewind", story.began, story.ended):
        await people.rebuild(story)
    items = await patiently(story, partial(people.client.memory.search, (story.name,)))
    story.memories = {item.key: (item.value, item.version) for item in items}


async def _tasks_done(world: World) -> None:
    while tasks := world.people.tasks:
        done, _ = await asyncio.wait(tasks)
        tasks -= done
        for task in done:
            task.cancelled() or task.result()


async def _all_exported(world: World) -> None:
    db = world.people.client.store.db
    busy = (SESSIONS.where(status="running", seq=above(0)), SESSIONS.where(exported=below_column("seq")))
    while await asyncio.to_thread(lambda: any(exists(db, rows) for rows in busy)):
        await asyncio.sleep(0.1)


async def _show_kept_fields(world: World) -> None:
    """A write that rolled-back code kept aside is merged when newer code touches the order, as an edit does."""

    def hides(story: Story) -> bool:
        state = (story.end and story.end.state) or {}
        held = sum(len(value) for name, value in state.items() if name.startswith("drafts_"))
        return held < sum(token.startswith("draft") for token in state.get("log", ()))

    if hiding := [story for story in world.people.stories if hides(story)]:
        await asyncio.gather(*(world.move(worker, world.workers.newest) for worker in world.workers.behind))
    for story in hiding:
        with suppress(Refused):  # the checker then finds the field missing
            await patiently(story, partial(world.people.client.session(story.id).edit, {"round": 99}), unless=Refused)
