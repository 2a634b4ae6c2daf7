"""A graph that a node runs on a thread of its own starts from the same checkpoint each time that the node runs."""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._loop import PregelLoop

from threadline.hosts.langgraph.frames import GraphRun


def rewind(graph: GraphRun, options: dict[str, Any]) -> None:
    """Before its loop is made. Otherwise its input would be added to what its last run had left."""
    own = options["config"]["configurable"]
    if options["checkpointer"] and not own.get("checkpoint_id"):
        graph.thread = f"{graph.key} {own.get('thread_id')}"
        if start := graph.caller.execution.notes.starts.get(graph.thread):
            own["checkpoint_id"] = start


def empty_if_it_was(graph: GraphRun) -> None:
    """Once its loop is made. No id names the start of a thread."""
    if graph.thread and graph.caller.execution.notes.starts.get(graph.thread) == "":
        graph.loop.checkpointer = cast(Any, _EmptyOnce(graph.loop))


def note_start(graph: GraphRun) -> None:
    execution, loop = graph.caller.execution, graph.loop
    with execution.lock:
        if graph.thread and graph.thread not in execution.notes.starts:
            loaded = loop._initial_checkpoint_config["configurable"]
            execution.notes.starts[graph.thread] = loaded["checkpoint_id"] if loop._has_persisted_parent else ""
            execution.save_before_calls()


class _EmptyOnce:
    """Stands in for a loop's saver in the read that the loop begins with."""

    def __init__(self, loop: PregelLoop) -> None:
        self._loop, self._saver = loop, loop.checkpointer

    def get_tuple(self, config: RunnableConfig) -> None:
        self._loop.checkpointer = self._saver

    async def aget_tuple(self, config: RunnableConfig) -> None:
        self.get_tuple(config)
