"""One run: start everything, keep sessions going while faults land, let it all settle, and check."""

import asyncio
import itertools
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.chaos import ledger
from tests.chaos.checker import Violation, check
from tests.chaos.faults import FAULTS, World
from tests.chaos.people import People
from tests.chaos.script import Script
from tests.support import ROOT
from threadline import connect
from threadline.testing import Collector, ScriptedModel, Server, WorkerProcess

_FAULTS_AT_ONCE = 3


@dataclass(frozen=True)
class Options:
    seed: int = 1
    faults: int = 1000
    workers: int = 3
    at_once: int = 8  # sessions
    sabotage: str | None = None
    settle: float = 240  # seconds for everything to come to rest after the last fault


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    sessions: int
    forks: int
    executions: int
    unknown_outcomes: int
    spans: int
    violations: list[Violation]


async def run(
    options: Options,
    server: Server,
    folder: Path,
    restart_store: Callable[[], None] | None = None,
    progress: Callable[[int, int], None] = lambda faults, sessions: None,
) -> Report:
    """The environment must name the server, and a store and task queue that nothing else uses."""
    script = Script()
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(script, record=False))
        collector = stack.enter_context(Collector())
        env = {**model.env, **collector.env, "PYTHONPATH": str(ROOT), "CHAOS_FOLDER": str(folder)}
        env["CHAOS_BREAK"] = options.sabotage or ""
        workers = [WorkerProcess("tests.chaos.app", env) for _ in range(options.workers)]
        for number, worker in enumerate(workers):
            stack.callback(lambda w=worker, n=number: (folder / f"worker-{n}.log").write_text(w.log))  # type: ignore[misc]
            stack.callback(worker.kill)
        await asyncio.gather(*(asyncio.to_thread(worker.start) for worker in workers))
        client = await connect()
        stack.callback(client.close)
        world = World(folder, server, collector, script, People(client), workers, restart_store)

        landed = await _storm(options, world, progress)
        stories, executions = world.people.stories, ledger.read(folder)
        spans = list(collector.spans)
        return Report(
            faults=landed,
            sessions=len(stories),
            forks=sum(story.source is not None for story in stories),
            executions=len(executions),
            unknown_outcomes=len({s.span_id for s in spans if "unknown_outcome" in s.attributes.values()}),
            spans=len({span.span_id for span in spans}),
            violations=check(stories, executions, script.requests, spans),
        )


async def _storm(options: Options, world: World, progress: Callable[[int, int], None]) -> Counter[str]:
    landed: Counter[str] = Counter()
    draws, numbers, calm = _draws(options.seed), itertools.count(), asyncio.Event()
    prefix = os.environ.get("THREADLINE_TASK_QUEUE", "chaos")

    async def make_faults() -> None:
        while landed.total() < options.faults:
            name, rng = next(draws)
            await asyncio.sleep(rng.uniform(0.1, 0.6))
            if await FAULTS[name][0](world, rng):
                landed[name] += 1
                progress(landed.total(), len(world.people.stories))

    async def use_sessions() -> None:
        while True:
            number = next(numbers)
            program = "order" if number % 3 == 1 else "clerk"
            await world.people.live(f"{prefix}-{number}", program, random.Random(f"{options.seed} {number}"))
            if calm.is_set():
                return

    users = asyncio.gather(*(use_sessions() for _ in range(options.at_once)))
    storm = asyncio.gather(*(make_faults() for _ in range(_FAULTS_AT_ONCE)))
    try:
        await asyncio.wait([users, storm], return_when=asyncio.FIRST_COMPLETED)
        await (users if users.done() else storm)
        calm.set()
        deadline = time.monotonic() + options.settle
        with suppress(TimeoutError):  # the checker reports what never came to rest
            await asyncio.wait_for(users, options.settle)
    finally:
        users.cancel()
        storm.cancel()
    store = world.people.client.store
    while store.db.query("SELECT 1 FROM sessions WHERE exported < seq OR status = 'running' LIMIT 1"):
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.1)
    for story in world.people.stories:  # a late signal or a reset must not have moved it since
        story.end = story.end and await world.people.client.session(story.id).view()
    return landed


def _draws(seed: int) -> Iterator[tuple[str, random.Random]]:
    rng = random.Random(seed)
    while True:
        (name,) = rng.choices(list(FAULTS), [weight for _, weight in FAULTS.values()])
        yield name, random.Random(rng.random())
