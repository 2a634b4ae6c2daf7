"""One attempt at a superstep: the saver that LangGraph is given, and the savepoints that are made of it."""

import asyncio
import contextvars
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._constants import ERROR, ERROR_SOURCE_NODE, RESUME
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.pregel._loop import PregelLoop

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.notes import Notes
from threadline.hosts.langgraph.saver import Place, Saver
from threadline.hosts.langgraph.state import State, View
from threadline.logic.programs.adapter import Paused, Run, Savepoint

GRAPH_RUN = "__threadline_graph_run"  # its key in `configurable`


class Execution(Saver):
    def __init__(self, run: Run, state: State, tools: Mapping[str, BaseTool], *, streams: bool) -> None:
        super().__init__(history=False)
        self.run, self.state, self.tools, self.streams = run, state, tools, streams
        self.top = Place(run.session, "")
        if run.saved is not None:
            self.load(run.session, run.saved)
        self.notes = Notes() if run.begins or run.saved is None else Notes.model_validate(run.saved.get("notes", {}))
        self.lock = threading.RLock()  # of the notes
        self.loop: PregelLoop | None = None  # the hosted graph's
        self.fault: DefinitionError | None = None  # which stands, whatever the graph's code catches
        self.is_changed = False  # since it was last saved
        self._began_at = self._checkpoint_id()
        self._view: View | None = None
        # A thread, because a node may hold up the event loop with a subgraph that waits for its own save.
        self._saving = ThreadPoolExecutor(1, "threadline-langgraph-save")
        self._context = contextvars.copy_context()
        self.is_over = False
        self._wanted = self._kept = 0  # counts of the notes that must outlast a kill, and of those that are saved

    @property
    def has_moved(self) -> bool:
        return self._checkpoint_id() != self._began_at

    def _checkpoint_id(self) -> str | None:
        record = self.record(self.top)
        return record["checkpoint"]["id"] if record else None

    def fail(self, error: DefinitionError) -> DefinitionError:
        self.fault = self.fault or error
        return error

    def place(self, among: str, key: str) -> int:
        """Its number, which is the same in every attempt."""
        with self.lock:
            keys = self.notes.places.setdefault(among, [])
            if key not in keys:
                keys.append(key)
            return keys.index(key)

    def save_before_calls(self) -> None:
        """The notes have something new without which a call wouldn't be found again."""
        with self.lock:
            self._wanted += 1
            self.is_changed = True

    async def before_call(self) -> None:
        if (wanted := self._wanted) > self._kept and (saving := self._save_soon()):
            await asyncio.wrap_future(saving)
            self._kept = wanted

    async def end(self) -> None:
        """After this, only the adapter saves."""
        self.is_over = True
        if self._view:
            await asyncio.wrap_future(self._saving.submit(int))

    def close(self) -> None:
        self.is_over = True
        self._saving.shutdown(wait=False)

    async def save(self, view: View | None = None) -> None:
        await self.run.save(self._savepoint(view or self._saved_view()))

    def _saved_view(self) -> View:
        return self.state.view(self.state.channels(self, self.top))

    def _savepoint(self, view: View) -> Savepoint:
        with self.lock:
            self.is_changed = False
            saved = self.dump(self.top.thread) | {"notes": self.notes.model_dump(exclude_defaults=True)}
        return view.savepoint(saved, self.notes.next)

    def _save_soon(self) -> Future[None] | None:
        if self.is_over or self.run.begins or self.has_moved:
            return None
        self._view = self._view or self._saved_view()
        return self._saving.submit(self._context.run, self._save_now)

    def _save_now(self) -> None:
        with self.lock, self._lock:
            if not self.is_changed or self.is_over or self.has_moved:
                return
            assert self._view
            savepoint = self._savepoint(self._view)
        try:
            asyncio.run(self.run.save(savepoint))
        except Paused:  # the attempt has been given up, and its next call is refused
            self.is_changed = True

    def _keep(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata
    ) -> Future[None] | None:
        try:
            super().put(config, checkpoint, metadata, {})
        except DefinitionError as error:
            raise self.fail(error) from None
        self.is_changed = True
        return self._save_soon() if Place.of(config).namespace and metadata["source"] != "input" else None

    def _keep_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Future[None] | None:
        channels = {channel for channel, _ in writes}
        if ERROR in channels and ERROR_SOURCE_NODE not in channels:
            return None  # with what it wrote before its router failed, it would count as finished
        try:
            super().put_writes(config, [write for write in writes if write[0] != RESUME], task_id, task_path)
        except DefinitionError as error:
            raise self.fail(error) from None
        self.is_changed = True
        graph = config["configurable"].get(GRAPH_RUN)
        return self._save_soon() if graph and (graph.running or ERROR in channels) else None

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if saving := self._keep(config, checkpoint, metadata):
            saving.result()
        return Place.of(config).config(checkpoint["id"])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if saving := self._keep(config, checkpoint, metadata):
            await asyncio.wrap_future(saving)
        return Place.of(config).config(checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if saving := self._keep_writes(config, writes, task_id, task_path):
            saving.result()

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if saving := self._keep_writes(config, writes, task_id, task_path):
            await asyncio.wrap_future(saving)

    def with_allowlist(self, extra_allowlist: Any) -> Self:
        return self  # and not a copy, with changes of its own
