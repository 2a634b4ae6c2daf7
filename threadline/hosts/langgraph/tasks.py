"""Runs each of LangGraph's tasks in a frame."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._algo import task_path_str
from langgraph.types import PregelExecutableTask

from threadline.hosts.langgraph.execution import GRAPH_RUN
from threadline.hosts.langgraph.frames import Frame, GraphRun, Waiting
from threadline.hosts.langgraph.interrupts import Interrupts, pausing
from threadline.logic.programs.adapter import Paused


def run_task(original: Callable[..., Any], task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    """Around `run_with_retry` and `arun_with_retry`."""
    if graph := task.config["configurable"].get(GRAPH_RUN):
        task = replace(task, proc=cast(Any, _Node(graph, task)))
    return original(task, *args, **kwargs)


class _Node:
    def __init__(self, graph: GraphRun, task: PregelExecutableTask) -> None:
        self._graph, self._task, self._path = graph, task, task_path_str(task.path)
        step = task.config["metadata"]["langgraph_step"] - (0 if graph.is_ours else graph.first_step)
        name = f"@{step} {task.name} {self._path}"
        key, caller = graph.key + name, graph.caller
        self._frame = Frame(
            caller.execution, key, graph.scope + name, task.name, key, graph, caller.in_tool, input=task.input
        )
        # A @task is called by another task, whose path is in its own.
        called_by = task.path[1] if task.path[-1] is True else None
        self._caller = graph.running.get(task_path_str(called_by)) if called_by else None
        graph.running[self._path] = self._frame

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task.proc, name)

    def _begin(self, config: RunnableConfig) -> RunnableConfig:
        graph = self._graph
        graph.caller.check(is_sibling=graph in graph.caller.paused_in)
        if self._caller:
            self._caller.check()
        if not graph.is_ours:
            return config
        interrupts = Interrupts(self._frame, config)
        if interrupts.is_waiting:
            raise Paused
        return interrupts.config

    @contextmanager
    def _running(self) -> Iterator[None]:
        graph, frame = self._graph, self._frame
        graph.running[self._path] = frame
        try:
            with frame.entered():
                yield
        finally:
            del graph.running[self._path]
        if frame.paused:
            self._task.writes.clear()
            graph.caller.pause(graph)
            if self._caller:
                self._caller.pause()
            raise Waiting

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        with self._running(), pausing(self._frame):
            return self._task.proc.invoke(input, self._begin(config))

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        result = None
        with self._running():
            with pausing(self._frame):
                result = await self._task.proc.ainvoke(input, self._begin(config))
            await self._frame.settle()
        return result

    async def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        with self._running():
            with pausing(self._frame):
                async for chunk in self._task.proc.astream(input, self._begin(config)):
                    yield chunk
            await self._frame.settle()
