"""`Threadline`: the plugin that makes an ordinary Temporal worker run programs."""

import asyncio
import dataclasses
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import Client as Temporal, WorkflowHistory
from temporalio.worker import Plugin, Replayer, ReplayerConfig, Worker, WorkerConfig, WorkflowReplayResult
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from threadline.api import extensions
from threadline.api.client import Client
from threadline.edges.export import Exporter
from threadline.edges.export.settings import check_redact, trace_options
from threadline.edges.housekeeping import schedule
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.search import MemorySearch
from threadline.edges.metrics.worker import Metrics
from threadline.edges.models import Models
from threadline.edges.models.providers import require_installed
from threadline.edges.steps.alerting import Alerter, check_hook
from threadline.edges.steps.calling import contain_exits
from threadline.edges.steps.deps import OpenDeps, check_deps, open_deps
from threadline.edges.steps.hosting.loops import make_room
from threadline.edges.steps.options import Options
from threadline.edges.steps.recorder import Recorder
from threadline.edges.steps.runner import Runner
from threadline.edges.store import Store, open_store
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.presence import Presence
from threadline.edges.temporal import lost_signals, search_attributes as attributes
from threadline.edges.temporal.activities import Activities
from threadline.edges.temporal.codec import client_with, converter_with
from threadline.edges.temporal.dead_workers import DeadWorkers, identity
from threadline.edges.temporal.workflow import SessionWorkflow, VersionedSessionWorkflow
from threadline.errors import DefinitionError, StoreUnavailable
from threadline.logic.alerts import AlertHook
from threadline.logic.programs.agent import agents_in, connect_toolsets
from threadline.logic.programs.hosted import Hosted
from threadline.logic.programs.options import Duration, Model, seconds
from threadline.logic.programs.program import Program
from threadline.logic.spans import TraceOptions

log = logging.getLogger("threadline")

_SDK_STICKY = timedelta(seconds=10)


@dataclasses.dataclass
class _Parts:
    store: Store
    models: Models
    runner: Runner
    presence: Presence
    exporter: Exporter | None
    activities: Activities
    dead_workers: DeadWorkers
    metrics: Metrics
    alerter: Alerter | None
    ordered: bool
    grace: float  # seconds


class Threadline(Plugin):
    """The plugin that makes a Temporal worker run your programs.

    `Worker(client.temporal, task_queue=client.task_queue, plugins=[Threadline(support, jokes)])`

    Args:
        *programs: Agents, graphs and what `host` returns, each with a name of its own.
        deps: A function that returns an async context manager. Each worker opens one, and `ctx.deps` is its value.
        store: A URL, in place of `THREADLINE_STORE`.
        max_history_events: About how long a run's history gets before the workflow continues as new.
        recover_within: How soon another worker goes on with the steps of one that has died. At least 3 seconds.
        rollback_after: How long workers with newer code must have been gone, before this one takes their sessions.
        max_threads: How many tools and steps that aren't async run at once. The rest wait.
        max_parallel_steps: How many steps of one session run at once. At most 1,000.
        rule_timeout: How long an approval rule, reducer, migration or invariant may take.
        redact: A function from text to text, which all content goes through before it is exported.
        on_failure: A function, async or not, that is given an `Alert` at least once for each failure and new finding.
        search_attributes: Keep `ThreadlineStatus` on workflows, by which Temporal lists waiting and failed sessions.

    Raises:
        DefinitionError: A program or an option is wrong.
    """

    def __init__(
        self,
        *programs: Program,
        deps: OpenDeps | None = None,
        store: str | None = None,
        max_history_events: int = Options.max_events,
        recover_within: Duration = Options.recover_within,
        rollback_after: Duration = Options.rollback_after,
        max_threads: int = Options.max_threads,
        max_parallel_steps: int = Options.max_parallel,
        rule_timeout: Duration = Options.rule_timeout,
        redact: Callable[[str], str] | None = None,
        on_failure: AlertHook | None = None,
        search_attributes: bool = False,
    ) -> None:
        self.programs: dict[str, Program] = {}
        for program in programs:
            if not isinstance(program, Program):
                raise DefinitionError(f"Threadline takes agents and graphs, its own or from host(), not {program!r}.")
            if self.programs.setdefault(program.name, program) is not program:
                raise DefinitionError(f'Two programs are named "{program.name}". Rename one.')
            program.check()
        if not isinstance(max_history_events, int | float) or not 50 <= max_history_events < math.inf:
            raise DefinitionError("max_history_events must be a number, at least 50.")
        if seconds("recover_within", recover_within) < 3:
            raise DefinitionError("recover_within must be at least 3 seconds.")
        if type(max_threads) is not int or max_threads < 1:
            raise DefinitionError("max_threads must be a whole number, at least 1.")
        if type(max_parallel_steps) is not int or not 1 <= max_parallel_steps <= 1000:
            raise DefinitionError("max_parallel_steps must be a whole number from 1 to 1,000.")
        if type(search_attributes) is not bool:
            raise DefinitionError("search_attributes must be True or False.")
        self.on_failure = check_hook(on_failure)
        self.deps, self._store_url, self.redact = check_deps(deps), store, check_redact(redact)
        self.options = Options(
            max_events=max_history_events,
            recover_within=seconds("recover_within", recover_within),
            rollback_after=seconds("rollback_after", rollback_after),
            max_threads=max_threads,
            max_parallel=max_parallel_steps,
            rule_timeout=seconds("rule_timeout", rule_timeout),
            search_attributes=search_attributes,
        )
        self._parts: dict[str, list[_Parts]] = {}  # by task queue, for workers that are yet to run

    def name(self) -> str:
        return "threadline"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        for model in _models(self):
            require_installed(model)
        store = open_store(self._store_url)
        search = MemorySearch(store.memory, Embedder.from_env())
        temporal = config["client"] = client_with(config["client"], store.cipher)
        queue, options = config["task_queue"], dataclasses.replace(self.options, ordered=not _is_versioned(config))
        tracing = trace_options(self.redact)
        exporter = Exporter.from_env(store, tracing)
        metrics = Metrics(store, queue, self.programs, exporting=exporter is not None)
        presence = Presence(store, temporal.namespace, queue, self.programs, exporting=exporter is not None)
        config["identity"] = identity(config.get("identity") or temporal.identity, presence.id)
        # Here, so that a store that can't be used stops the worker at once, and clients know the programs.
        try:
            presence.offer()
        except StoreUnavailable as error:
            log.warning("%s The worker starts, and sessions wait until it is back.", error)
        recorder = Recorder(
            store, self.programs, exporter.nudge if exporter else lambda: None, options, metrics.committed
        )
        models = Models(store.rates.book)
        runner = Runner(store, search, tracing, options.max_threads, models)
        activities = Activities(recorder, runner, temporal, options, metrics.held_up)
        config["activities"] = [
            *config.get("activities", ()),
            *activities.definitions(),
            schedule.prune_activity(store, temporal),
            _patterns_activity(self._store_url, temporal, queue, tracing),
        ]
        _add_workflow(config, _is_versioned(config))
        # Only the SDK's own defaults are changed.
        if config.get("sticky_queue_schedule_to_start_timeout") == _SDK_STICKY:
            config["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)  # to leave a dead worker soon
        if not config.get("graceful_shutdown_timeout"):
            config["graceful_shutdown_timeout"] = timedelta(seconds=25)  # so that a deploy cuts no step off
        dead = DeadWorkers(store, temporal, queue, presence, options.recover_within)
        grace = config["graceful_shutdown_timeout"].total_seconds()
        alerter = Alerter(store, queue, self.on_failure, options.recover_within) if self.on_failure else None
        parts = _Parts(
            store, models, runner, presence, exporter, activities, dead, metrics, alerter, options.ordered, grace
        )
        self._parts.setdefault(queue, []).append(parts)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        parts = self._parts[worker.task_queue].pop(0)
        async with AsyncExitStack() as stack:
            stack.callback(parts.store.close)
            stack.callback(_mark_stopped, worker)
            if self.options.search_attributes:
                await attributes.require(worker.client)
                stack.callback(asyncio.create_task(attributes.keep(worker.client)).cancel)
            parts.runner.deps = await open_for_steps(stack, self, parts.models)
            await stack.enter_async_context(parts.presence.kept_up(parts.ordered))
            await stack.enter_async_context(parts.metrics.running(parts.presence.id))
            if parts.alerter:
                await stack.enter_async_context(parts.alerter.running())
            if parts.exporter:
                await stack.enter_async_context(parts.exporter.running())
            stack.push_async_callback(parts.activities.close, parts.grace)
            contain_exits()
            for watch in (
                parts.dead_workers.watch,
                parts.activities.interrupts.watch,
                partial(lost_signals.watch, parts.store, worker.client),
            ):
                stack.callback(asyncio.create_task(watch()).cancel)
            await next(worker)

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config["data_converter"] = converter_with(config["data_converter"], Cipher.from_env())
        _add_workflow(config)
        return config

    def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[
            [Replayer, AsyncIterator[WorkflowHistory]],
            AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]],
        ],
    ) -> AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]]:
        return next(replayer, histories)


async def open_for_steps(stack: AsyncExitStack, plugin: Threadline, models: Models) -> Any:
    """Check and open what the programs' steps need, for as long as the stack is open. Returns the deps."""
    await models.check(_models(plugin))
    if any(isinstance(program, Hosted) for program in plugin.programs.values()):
        make_room(plugin.options.max_threads)
    await connect_toolsets(stack, plugin.programs.values())
    return await open_deps(stack, plugin.deps)


async def until_running(worker: Worker) -> None:
    """`async with worker` begins before the plugin has opened anything. If that fails, the SDK ends this wait."""
    while not worker.is_running:
        await asyncio.sleep(0.01)


def _patterns_activity(store: str | None, temporal: Temporal, queue: str, tracing: TraceOptions) -> Callable[..., Any]:
    async def search(options: dict[str, Any]) -> dict[str, int]:
        # With connections of its own, so that a long search takes none from sessions.
        with closing(await asyncio.to_thread(Client, None, store, queue, temporal=temporal)) as client:
            client.tracing = tracing
            return await extensions.search_patterns(client, options.get("stuck_after"))

    return schedule.job_activity(schedule.PATTERNS, search)


def _mark_stopped(worker: Worker) -> None:
    """If a plugin fails before the worker runs, the SDK's `shutdown` and `async with` would wait for ever."""
    if stopped := getattr(worker, "_shutdown_complete_event", None):
        stopped.set()


def _models(plugin: Threadline) -> list[Model]:
    agents = agents_in(plugin.programs.values())
    return [model for agent in agents for model in (agent.model, agent.fallback) if model]


def _is_versioned(config: WorkerConfig) -> bool:
    deployment = config.get("deployment_config")
    return deployment is not None and deployment.use_worker_versioning


def _add_workflow(config: WorkerConfig | ReplayerConfig, versioned: bool = False) -> None:
    workflows = list(config.get("workflows", ()))
    if any(getattr(getattr(found, "__temporal_workflow_definition", None), "name", "") is None for found in workflows):
        raise DefinitionError(
            "A worker can have one dynamic workflow, and threadline's sessions are one. "
            "Give all programs to one Threadline plugin, and run other dynamic workflows on another task queue."
        )
    config["workflows"] = [
        *workflows,
        VersionedSessionWorkflow if versioned else SessionWorkflow,
        *schedule.workflows(versioned),
    ]
    runner = config.get("workflow_runner")
    if isinstance(runner, SandboxedWorkflowRunner):  # for plain workflows that import `run_session`
        restrictions = runner.restrictions.with_passthrough_modules("threadline", "pydantic_core")
        config["workflow_runner"] = dataclasses.replace(runner, restrictions=restrictions)
