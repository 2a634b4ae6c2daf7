"""One run: start everything, keep sessions going while faults land, let it all settle, and check."""

import asyncio
import itertools
import logging
import os
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat

from tests.chaos.checker import Violation, check, coverage
from tests.chaos.checker.evidence import Evidence, gather
from tests.chaos.checker.steps import results_kept
from tests.chaos.faults import FAULTS
from tests.chaos.fleet import Fleet, Worker
from tests.chaos.hosted import FRAMEWORKS
from tests.chaos.people import People
from tests.chaos.script import Script
from tests.chaos.settling import read_memories, settle
from tests.chaos.stores import Operated, SqliteStore
from tests.chaos.story import Story
from tests.chaos.timeline import Timeline
from tests.chaos.world import World
from tests.support import ROOT
from threadline import connect
from threadline.testing import Collector, ScriptedModel, Server

log = logging.getLogger("chaos")

_SLOW_FAULT = 45.0  # seconds
_LATE_RESULTS = 8.0  # seconds to wait for those that are still on their way


@dataclass(frozen=True)
class Options:
    seed: int = 1
    faults: int = 2000
    only: tuple[str, ...] = ()  # the faults to draw from, if not all
    releases: tuple[int, ...] = (0, 0, 1)  # a worker starts on each
    programs: tuple[str, ...] = ("clerk", "order", "clerk", "payables", "offer", "clerk", "order")  # in turn
    sessions_at_once: int = 14
    faults_at_once: int = 5
    settle: float = 300  # seconds for everything to come to rest after the last fault
    sabotage: str | None = None
    batch: bool = False  # every program has `batch=True`
    rounds: int = 1  # of faults and checks, until the rule that is sabotaged notices


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    coverage: dict[str, int]
    violations: list[Violation]


Progress = Callable[[int, int], None]  # faults and sessions so far


async def run(
    options: Options, server: Server, folder: Path, store: Operated | None = None, progress: Progress = lambda *_: None
) -> Report:
    """The environment must name the server, and a store and task queue that nothing else uses."""
    landed: Counter[str] = Counter()
    draws = _draws(options)
    async with _world(options, server, folder, store) as world:
        for _ in range(options.rounds):
            await _storm(options, world, draws, landed, progress)
            violations = check(cases := await _evidence(world, options.batch))
            if any(violation.rule == options.sabotage for violation in violations):
                break
        _keep(world, cases, violations)
        return Report(landed, coverage(cases), violations)


@asynccontextmanager
async def _world(options: Options, server: Server, folder: Path, store: Operated | None) -> AsyncIterator[World]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))  # faults block threads for seconds
    script, timeline = Script(), Timeline()
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(script, record=False))
        collector = stack.enter_context(Collector())
        env = {**model.env, **collector.env, "PYTHONPATH": str(ROOT), "CHAOS_FOLDER": str(folder)}
        env |= {"CHAOS_BREAK": options.sabotage or "", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
        env["CHAOS_FRAMEWORKS"] = " ".join(name for name in FRAMEWORKS if name in options.programs)
        env["CHAOS_BATCH"] = "1" if options.batch else ""
        fleet = Fleet(Worker(env, timeline) for _ in options.releases)
        fleet.newest = max(options.releases)
        for number, worker in enumerate(fleet):
            stack.callback(lambda w=worker, n=number: (folder / f"worker-{n}.log").write_text(w.log))  # type: ignore[misc]
            stack.callback(worker.kill)
        for release in sorted(set(options.releases)):  # in turn, since that is what makes one the newer
            await asyncio.gather(*(w.begin(r) for w, r in zip(fleet, options.releases, strict=True) if r == release))
        client = await connect()
        stack.callback(client.close)
        store = store or SqliteStore(Path(client.store.db.name))
        yield World(folder, server, store, collector, script, People(client), fleet, timeline)


async def _storm(
    options: Options, world: World, draws: Iterator[tuple[str, random.Random]], landed: Counter[str], progress: Progress
) -> None:
    people, calm, goal = world.people, asyncio.Event(), landed.total() + options.faults
    prefix, numbers = os.environ.get("THREADLINE_TASK_QUEUE", "chaos"), itertools.count(len(people.stories))

    async def make_faults() -> None:
        while landed.total() < goal:
            name, rng = next(draws)
            await asyncio.sleep(rng.uniform(0.1, 0.6))
            began = time.monotonic()
            has_landed = await FAULTS[name][0](world, rng)
            if (took := time.monotonic() - began) > _SLOW_FAULT:
                log.warning('The fault "%s" took %.0f s.', name, took)
            if has_landed:
                landed[name] += 1
                progress(landed.total(), len(people.stories))

    async def use_sessions() -> None:
        while True:
            number = next(numbers)
            id, program = f"{prefix}-{number}", options.programs[number % len(options.programs)]
            story = Story(id, id, f"offer_{world.workers.serving()}" if program == "offer" else program)
            await people.live(story, random.Random(f"{options.seed} {number}"))
            if calm.is_set():
                return

    users = asyncio.gather(*(use_sessions() for _ in range(options.sessions_at_once)))
    storm = asyncio.gather(*(make_faults() for _ in range(options.faults_at_once)))
    try:
        await asyncio.wait([users, storm], return_when=asyncio.FIRST_COMPLETED)
        await (users if users.done() else storm)
        calm.set()
        with suppress(TimeoutError):  # the checker reports what never came to rest
            async with asyncio.timeout(options.settle):
                await users
                await settle(world)
    finally:
        for task in (users, storm, *people.tasks):
            task.cancel()


async def _evidence(world: World, batch: bool) -> list[Evidence]:
    for story in world.people.stories:
        if story.is_clerk and story.end and not story.deleted:
            await read_memories(world, story)
    # A payment can return after its session has ended, and nothing shows that its result is on its way.
    deadline = time.monotonic() + _LATE_RESULTS
    while True:
        cases = list(gather(world, batch))
        if time.monotonic() > deadline or not any(any(results_kept(evidence)) for evidence in cases):
            return cases
        await asyncio.sleep(0.25)


def _draws(options: Options) -> Iterator[tuple[str, random.Random]]:
    rng, names = random.Random(options.seed), options.only or list(FAULTS)
    while True:
        (name,) = rng.choices(names, [FAULTS[name][1] for name in names])
        yield name, random.Random(rng.random())


def _keep(world: World, cases: list[Evidence], violations: list[Violation]) -> None:
    """What the driver alone knows of the sessions that broke a rule."""
    broken = {violation.session for violation in violations}
    for evidence in (evidence for evidence in cases if evidence.story.name in broken):
        spans = [(span.span_id, span.name, span.error, span.attributes) for span in evidence.spans]
        text = pformat((evidence.story, evidence.executions, spans), width=200)
        (world.folder / f"{evidence.story.name}.txt").write_text(text)
    (world.folder / "timeline.txt").write_text(pformat(world.timeline, width=200))
    (world.folder / "violations.txt").write_text(pformat(violations, width=200))
