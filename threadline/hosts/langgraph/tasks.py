"""Runs each of LangGraph's tasks in a frame."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._algo import task_path_str
from langgraph.types import PregelExecutableTask

from threadline.hosts.langgraph import rejections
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
        self._graph, self._task = graph, task
        self._caller: Frame | None
        self._caller, name = graph.called.get(task.id, (None, ""))  # if it is a @task
        if not self._caller:
            assert graph.first_step is not None
            step = task.config["metadata"]["langgraph_step"] - (0 if graph.is_ours else graph.first_step)
            name = f"@{step} {task.name} {task_path_str(task.path)}"
        above, caller = self._caller or graph, self._caller or graph.caller
        key, scope = above.key + name, above.scope + name
        self._new_frame = partial(
            Frame, caller.execution, key, scope, task.name, key, graph, caller.in_tool, task.input
        )
        self._first = self._new_frame()
        self._latest: Frame | None = None
        graph.running.add(self._first)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task.proc, name)

    def _begin(self, frame: Frame, config: RunnableConfig) -> RunnableConfig:
        graph = self._graph
        frame.check()
        graph.caller.check(is_sibling=graph in graph.caller.paused_in)
        if self._caller:
            self._caller.check()
        # Even on its first try, since a task around it may be on its second.
        frame.execution.run.retry(frame.scope)
        if not graph.is_ours:
            return config
        interrupts = Interrupts(frame, config)
        if interrupts.is_waiting:
            raise Paused
        return interrupts.config

    @contextmanager
    def _trying(self, config: RunnableConfig) -> Iterator[Frame]:
        """Each try has a frame of its own, with the same key and scope."""
        graph, last = self._graph, self._latest
        frame = self._latest = self._new_frame(retries=last.retries + 1, paused=last.paused) if last else self._first
        graph.running.add(frame)
        try:
            with frame.entered():
                yield frame
                rejections.tell_model(frame, self._task, config)
        finally:
            graph.running.discard(frame)
        if frame.paused:
            self._task.writes.clear()
            graph.caller.pause(graph)
            if self._caller:
                self._caller.pause()
            raise Waiting

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        with self._trying(config) as frame, rejections.held(frame, self._task), pausing(frame):
            return self._task.proc.invoke(input, self._begin(frame, config))

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        result = None
        with self._trying(config) as frame:
            with rejections.held(frame, self._task), pausing(frame):
                result = await self._task.proc.ainvoke(input, self._begin(frame, config))
            await frame.settle()
        return result

    async def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        with self._trying(config) as frame:
            with rejections.held(frame, self._task), pausing(frame):
                async for chunk in self._task.proc.astream(input, self._begin(frame, config)):
                    yield chunk
            await frame.settle()
