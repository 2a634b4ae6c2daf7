"""One worker's metrics. It counts what a checkpoint holds once it has written that, so nothing is counted twice."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache

from opentelemetry import metrics

from threadline.edges.export.settings import destination
from threadline.edges.metrics.gauges import PROGRAM, TASK_QUEUE, Gauges
from threadline.edges.metrics.instruments import Instruments
from threadline.edges.steps.calling import call
from threadline.edges.steps.recorder import Origin
from threadline.edges.store import Store
from threadline.journal import entries as e
from threadline.journal.records import Usage

_FLUSH = 1.0  # the most seconds that stopping takes
_SCOPE = "threadline"

Attributes = Mapping[str, str]


@cache
def _global_instruments() -> Instruments:
    """They do nothing until the application sets a provider."""
    return Instruments(metrics.get_meter(_SCOPE))


def _application_has_provider() -> bool:
    return not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")


class Metrics:
    def __init__(self, store: Store, task_queue: str, programs: Collection[str], exporting: bool) -> None:
        """Raises SettingError."""
        self._wanted, self._queue, self._programs = destination("METRICS"), task_queue, programs
        self._gauges = Gauges(store, task_queue, programs, exporting)
        self._to = _global_instruments()

    @asynccontextmanager
    async def running(self, instance: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            sending = None
            if self._wanted and not _application_has_provider():
                from threadline.edges.metrics.otlp import Sending

                sending = Sending(self._wanted, instance)
                self._to = Instruments(sending.provider.get_meter(_SCOPE))
            self._to.gauges.append(self._gauges)
            stack.callback(self._to.gauges.remove, self._gauges)
            if sending:
                stack.push_async_callback(_briefly, sending.close)
            for program in self._programs:  # a backend sees no increase in a series that begins at 1
                self._to.failures.add(0, self._about(program))
                self._to.lost.add(0, self._about(program))
            yield

    def _about(self, program: str) -> dict[str, str]:
        return {TASK_QUEUE: self._queue, PROGRAM: program}

    def held_up(self, error: Exception) -> None:
        self._to.holdups.add(1, {TASK_QUEUE: self._queue, "error.type": type(error).__name__})

    def committed(self, program: str, entries: Sequence[e.Entry], origins: Mapping[str, Origin]) -> None:
        about = self._about(program)
        if any(isinstance(entry, e.Failed) for entry in entries):
            self._to.failures.add(1, about)
        for entry in entries:
            if isinstance(entry, e.Finished | e.Faulted):
                origin = origins.get(entry.step, Origin())
                self._count_attempt(entry, about, origin)
                self._count_usage(_usage(entry), about, origin.model)
            elif isinstance(entry, e.Prompted):
                self._count_usage(_usage(entry), about, entry.model)

    def _count_attempt(self, end: e.Finished | e.Faulted, about: Attributes, origin: Origin) -> None:
        step = {**about, "threadline.step.kind": origin.kind, "threadline.step.name": origin.name}
        if isinstance(end, e.Finished):
            self._to.steps.add(1, step)
            self._to.duration.record(max((end.ended_at - end.started_at).total_seconds(), 0.0), step)
        elif not end.fault.began or end.fault.type == "cancelled":
            pass
        elif end.fault.type == "worker_lost":
            self._to.lost.add(1, about)
        else:
            self._to.failed.add(1, step | {"error.type": end.fault.type[:100]})

    def _count_usage(self, usage: Usage | None, about: Attributes, model: str) -> None:
        if usage is None:
            return
        called = {**about, "gen_ai.request.model": model}
        self._to.tokens.add(usage.input_tokens, called | {"gen_ai.token.type": "input"})
        self._to.tokens.add(usage.output_tokens, called | {"gen_ai.token.type": "output"})
        if usage.cost is None:
            self._to.unpriced.add(1, called)
        else:
            self._to.cost.add(usage.cost, called)


def _usage(entry: e.Finished | e.Faulted | e.Prompted) -> Usage | None:
    """As the fold adds it to the session's."""
    if not isinstance(entry, e.Faulted) and entry.reply:
        return entry.reply.usage
    return entry.fault.usage if not isinstance(entry, e.Finished) and entry.fault else None


async def _briefly(close: Callable[[float], None]) -> None:
    """`call` uses a thread that the process doesn't wait for."""
    with suppress(Exception):  # the SDK raises if it runs out of time, and only metrics are lost
        await asyncio.wait_for(call(close, _FLUSH), _FLUSH + 0.25)
