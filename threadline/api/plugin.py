"""`Threadline`: the plugin that makes an ordinary Temporal worker run programs."""

import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from datetime import timedelta

from temporalio.client import WorkflowHistory
from temporalio.worker import Plugin, Replayer, ReplayerConfig, Worker, WorkerConfig, WorkflowReplayResult
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from threadline.edges.export import Exporter
from threadline.edges.export.settings import trace_options
from threadline.edges.housekeeping.schedule import PruneWorkflow, prune_activity
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.search import MemorySearch
from threadline.edges.steps.recorder import Recorder
from threadline.edges.steps.runner import Runner
from threadline.edges.store import Store, open_store
from threadline.edges.store.cipher import Cipher
from threadline.edges.store.presence import Presence
from threadline.edges.temporal.activities import Activities
from threadline.edges.temporal.codec import client_with, converter_with
from threadline.edges.temporal.workflow import SessionWorkflow
from threadline.errors import DefinitionError, StoreUnavailable
from threadline.logic.programs.agent import connect_toolsets
from threadline.logic.programs.program import Program

log = logging.getLogger("threadline")

_SDK_STICKY = timedelta(seconds=10)


@dataclasses.dataclass
class _Parts:
    store: Store
    presence: Presence
    exporter: Exporter | None
    activities: Activities


class Threadline(Plugin):
    """`Worker(temporal, task_queue="threadline", plugins=[Threadline(support, jokes)])`

    store: a URL, in place of THREADLINE_STORE.
    max_history_events: about how long a run's history gets before the workflow continues as new.
    """

    def __init__(self, *programs: Program, store: str | None = None, max_history_events: int = 2000) -> None:
        self.programs: dict[str, Program] = {}
        for program in programs:
            if not isinstance(program, Program):
                raise DefinitionError(f"Threadline takes agents and graphs, not {program!r}.")
            if self.programs.setdefault(program.name, program) is not program:
                raise DefinitionError(f'Two programs are named "{program.name}". Rename one.')
            program.check()
        if max_history_events < 50:
            raise DefinitionError("max_history_events must be at least 50.")
        self._store_url, self._max_events = store, max_history_events
        self._parts: dict[str, list[_Parts]] = {}  # by task queue, for workers that are yet to run

    def name(self) -> str:
        return "threadline"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        store = open_store(self._store_url)
        search = MemorySearch(store.memory, Embedder.from_env())
        config["client"] = client_with(config["client"], store.cipher)
        exporter = Exporter.from_env(store)
        presence = Presence(store, config["task_queue"], self.programs, exporting=exporter is not None)
        # Here, so that a store that can't be used stops the worker at once, and clients know the programs.
        try:
            presence.offer()
        except StoreUnavailable as error:
            log.warning("%s The worker starts, and sessions wait until it is back.", error)
        recorder = Recorder(store, self.programs, exporter.nudge if exporter else lambda: None)
        runner = Runner(store, search, trace_options())
        activities = Activities(recorder, runner, config["client"], self._max_events)
        self._parts.setdefault(config["task_queue"], []).append(_Parts(store, presence, exporter, activities))
        config["activities"] = [
            *config.get("activities", ()),
            *activities.definitions(),
            prune_activity(store, config["client"]),
        ]
        _add_workflow(config)
        # Only the SDK's own defaults are changed.
        if config.get("sticky_queue_schedule_to_start_timeout") == _SDK_STICKY:
            config["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)  # to leave a dead worker soon
        if not config.get("graceful_shutdown_timeout"):
            config["graceful_shutdown_timeout"] = timedelta(seconds=25)  # so that a deploy cuts no step off
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        parts = self._parts[worker.task_queue].pop(0)
        async with AsyncExitStack() as stack:
            stack.callback(parts.store.close)
            stack.push_async_callback(parts.activities.close)
            await connect_toolsets(stack, self.programs.values())
            await stack.enter_async_context(parts.presence.kept_up())
            if parts.exporter:
                await stack.enter_async_context(parts.exporter.running())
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


def _add_workflow(config: WorkerConfig | ReplayerConfig) -> None:
    workflows = list(config.get("workflows", ()))
    if any(getattr(getattr(found, "__temporal_workflow_definition", None), "name", "") is None for found in workflows):
        raise DefinitionError(
            "A worker can have one dynamic workflow, and threadline's sessions are one. "
            "Give all programs to one Threadline plugin, and run other dynamic workflows on another task queue."
        )
    config["workflows"] = [*workflows, SessionWorkflow, PruneWorkflow]
    runner = config.get("workflow_runner")
    if isinstance(runner, SandboxedWorkflowRunner):  # for plain workflows that import `run_session`
        restrictions = runner.restrictions.with_passthrough_modules("threadline", "pydantic_core")
        config["workflow_runner"] = dataclasses.replace(runner, restrictions=restrictions)
