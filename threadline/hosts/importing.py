"""Bringing what another framework has stored over, as sessions of a hosted program."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from threadline.api import importing
from threadline.api.client import Client
from threadline.credentials import masked
from threadline.errors import MemoryConflict, NoWorker, Refused, ThreadlineError, explain
from threadline.hosts import FRAMEWORKS
from threadline.hosts.stored import Stored
from threadline.journal.records import Definition
from threadline.journal.values import plain
from threadline.logic.labels import Labels, checked

__all__ = ["ImportReport", "ThreadResult", "import_threads"]

_AT_ONCE = 16
_BYTES_AT_ONCE = 32 * 1024 * 1024

Outcome = Literal["imported", "unchanged", "changed", "failed"]


@dataclass(frozen=True)
class ThreadResult:
    """What became of one thread.

    Attributes:
        id: Its id in the source.
        session: Its session's id.
        outcome: "unchanged" and "changed" are for a thread that was imported before, and is left alone.
        problem: Why it failed.
    """

    id: str
    session: str
    outcome: Outcome
    problem: str | None = None


@dataclass
class ImportReport:
    """What `import_threads` did, or in a dry run would do.

    Attributes:
        dry_run: Whether nothing was written.
        imported: How many threads became sessions.
        unchanged: How many were imported before.
        changed: Those that were imported before, are different now, and were left alone.
        failed: Those that couldn't come over.
        memories: How many memories were written.
        memories_kept: How many weren't, since they have another value here or were deleted here.
    """

    dry_run: bool = False
    imported: int = 0
    unchanged: int = 0
    changed: list[ThreadResult] = field(default_factory=list)
    failed: list[ThreadResult] = field(default_factory=list)
    memories: int = 0
    memories_kept: int = 0

    def add(self, result: ThreadResult) -> None:
        self.imported += result.outcome == "imported"
        self.unchanged += result.outcome == "unchanged"
        if result.outcome in ("changed", "failed"):
            (self.changed if result.outcome == "changed" else self.failed).append(result)


OnThread = Callable[[ThreadResult, ImportReport], None]


async def import_threads(
    client: Client,
    program: str,
    source: str,
    *,
    prefix: str = "",
    only: Collection[str] = (),
    labels: Labels | None = None,
    dry_run: bool = False,
    on_thread: OnThread | None = None,
    **options: Any,
) -> ImportReport:
    """Make a session of each thread in `source`, which is only read. What was imported before is skipped.

    A thread that can't come over is in the report. An error that would stop them all is raised.

    Args:
        client: Where the sessions are made.
        program: The name of a program that `host` made, which a worker has offered.
        source: The file or the URL that the framework has stored its threads in.
        prefix: Goes before a thread's id, to make its session's.
        only: The ids of the threads to take, as the source has them.
        labels: Each new session gets them.
        dry_run: Read and check everything, and write nothing. It needs neither a worker nor the server.
        on_thread: Called as each thread ends, with the report so far.
        **options: The source's own, such as `database` for MongoDB and `app` for ADK.
    """
    labels, only = checked(labels), {only} if isinstance(only, str) else set(only)
    client.session(f"{prefix}x", labels=labels)  # or every thread would fail for the same reason
    definition = await client.definition(program)
    framework = _framework_of(definition)
    threads = _reader(framework, source, options, {"only": only, "steps": {step.name for step in definition.steps}})
    if not dry_run:
        await client.reach()
        await _require_worker(client, program)
    run = _Importer(client, program, framework, prefix, {**labels, **client.store.scope}, dry_run, on_thread)
    async with aclosing(_in_background(threads)) as found:
        await run.take_all(found, only)
    return run.report


def _framework_of(definition: Definition) -> str:
    if definition.host is None:
        raise Refused(
            f'"{definition.name}" is a native {definition.kind}, and only a program made by host() takes imports. '
            "To give an agent an earlier conversation, use: threadline send ID TEXT --history JSON"
        )
    return definition.host


async def _require_worker(client: Client, program: str) -> None:
    workers = await asyncio.to_thread(client.store.workers.live, client.task_queue)
    if not any(program in worker.definitions for worker in workers):
        raise NoWorker(
            f'No worker is running "{program}" on task queue "{client.task_queue}", so nothing was imported. '
            "Start one with `threadline worker APP` or `threadline dev`."
        )


def _reader(
    framework: str, source: str, options: Mapping[str, Any], hints: Mapping[str, Any]
) -> Callable[[], Iterator[Stored]]:
    """hints: more options, which a source is given only if it takes them."""
    module = next((name for name, known in FRAMEWORKS.items() if known.extra == framework), None)
    if module is None:
        raise Refused(f"This release can't import for {framework}. Use the release that the worker runs.")
    FRAMEWORKS[module].require()
    read: Callable[..., Iterator[Stored]] = import_module(f"threadline.hosts.{module}.sources").read
    known = [name for name, found in inspect.signature(read).parameters.items() if found.kind is found.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise Refused(f"--{unknown[0].replace('_', '-')} doesn't apply to the sources of {framework}.")
    taken = {name: hint for name, hint in hints.items() if name in known}
    return lambda: read(source, **{**taken, **options})


async def _in_background(read: Callable[[], Iterator[Stored]]) -> AsyncGenerator[Stored, None]:
    """All in one thread, since a connection may belong to the thread that made it."""

    def guarded() -> Generator[Stored, None, None]:
        try:
            yield from read()
        except ThreadlineError:
            raise
        except Exception as error:
            raise Refused(f"The source can't be read: {explain(error)}") from None

    threads, reader = guarded(), ThreadPoolExecutor(1, "threadline-import")
    try:
        while (stored := await asyncio.wrap_future(reader.submit(next, threads, None))) is not None:
            yield stored
    finally:
        closed = reader.submit(threads.close)
        reader.shutdown(wait=False)
        await asyncio.wrap_future(closed)


@dataclass
class _Importer:
    client: Client
    program: str
    framework: str
    prefix: str
    labels: Labels
    dry_run: bool
    on_thread: OnThread | None

    def __post_init__(self) -> None:
        self.report = ImportReport(self.dry_run)
        self._sizes: dict[asyncio.Task[None], int] = {}  # of the threads that are on their way
        self._remembered: set[tuple[tuple[str, ...], str]] = set()

    async def take_all(self, threads: AsyncGenerator[Stored, None], only: set[str]) -> None:
        seen: Counter[str] = Counter()
        try:
            async for stored in threads:
                if not only or stored.id in only:
                    seen[stored.id] += 1
                    await self._take(stored, repeated=seen[stored.id] > 1)
                    await self._wait(_AT_ONCE - 1)
            await self._wait(0)
        finally:
            for task in self._sizes:
                task.cancel()
            await asyncio.gather(*self._sizes, return_exceptions=True)
        for id in sorted(only - seen.keys()):
            self._note(id, "failed", "The source has no thread with this id.")

    async def _wait(self, most: int) -> None:
        """Until there is room. Raises what stops the whole import, such as the loss of the server."""
        while len(self._sizes) > most or sum(self._sizes.values()) > _BYTES_AT_ONCE:
            done, _ = await asyncio.wait(self._sizes, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                del self._sizes[task]
                task.result()

    async def _take(self, stored: Stored, repeated: bool) -> None:
        try:
            # Before the session opens, since its first step may read them.
            for namespace, key, value in stored.memories:
                await self._remember(tuple(namespace), key, value)
            if stored.problem or repeated:
                raise Refused(stored.problem or "The source has another thread with this id, which came first.")
            session = self.client.session(self.prefix + stored.id).id
            wanted = await asyncio.to_thread(
                importing.Import.of, session, self.program, self.framework, stored.saved, stored.context, self.labels
            )
        except Refused as error:
            return self._note(stored.id, "failed", str(error))
        size = len(wanted.signal.text) + sum(map(len, wanted.signal.large.values()))
        self._sizes[asyncio.create_task(self._deliver(stored.id, wanted))] = size
        return None

    async def _deliver(self, id: str, wanted: importing.Import) -> None:
        try:
            arrival = await (importing.preview if self.dry_run else importing.deliver)(self.client, wanted)
        except Refused as error:
            self._note(id, "failed", str(error))
        else:
            self._note(id, arrival)

    async def _remember(self, namespace: tuple[str, ...], key: str, value: Any) -> None:
        """Whatever was written or deleted here is taken to be newer."""
        if (namespace, key) in self._remembered:
            return
        memory = self.client.memory
        try:
            if found := await memory.get(namespace, key):
                self.report.memories_kept += plain(found.value) != plain(value)
            elif any(use.op == "delete" for use in await memory.uses(namespace, key)):
                self.report.memories_kept += 1
            else:
                if not self.dry_run:
                    await memory.put(namespace, key, value, if_version=0)
                self.report.memories += 1
        except MemoryConflict:
            self.report.memories_kept += 1
        except Refused as error:
            raise Refused(f'Its memory "{key[:100]}" can\'t be kept. {error}') from None
        self._remembered.add((namespace, key))

    def _note(self, id: str, outcome: Outcome, problem: str | None = None) -> None:
        result = ThreadResult(id, self.prefix + id, outcome, problem and masked(problem))
        self.report.add(result)
        if self.on_thread:
            self.on_thread(result, self.report)
