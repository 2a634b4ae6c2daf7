"""Steers LangGraph's loop, at any depth, so that stopping after each superstep changes nothing else."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_TASK_ID, TASKS
from langgraph.channels import UntrackedValue
from langgraph.constants import START, TAG_HIDDEN
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import children, middleware, own_threads
from threadline.hosts.langgraph.execution import GRAPH_RUN, Execution
from threadline.hosts.langgraph.frames import FRAME, GraphRun, Waiting
from threadline.hosts.langgraph.notes import TOP, Question
from threadline.hosts.langgraph.saver import Place, decode_channel, encode_channel


def make_loop(original: Callable[..., None], loop: PregelLoop, *args: Any, **kwargs: Any) -> None:
    """Around `PregelLoop.__init__`."""
    own = kwargs["config"].get("configurable", {})
    if (caller := FRAME.get()) is None:
        own.pop(GRAPH_RUN, None)
        return original(loop, *args, **kwargs)
    execution = caller.execution
    middleware.allow_sync()
    if caller.graph is None:
        graph, execution.loop = GraphRun(caller, loop, TOP, TOP, is_ours=True), loop
    else:
        name = "/" + str(children.number(caller, "graphs", "a graph", [sorted(kwargs["nodes"]), *args]))
        is_ours = caller.graph.is_ours and CONFIG_KEY_TASK_ID in own
        graph = GraphRun(caller, loop, caller.key + name, caller.scope + name, is_ours)
        if is_ours:
            place = children.place(caller, "graphs", name)
            own[CONFIG_KEY_SCRATCHPAD] = replace(own[CONFIG_KEY_SCRATCHPAD], subgraph_counter=lambda: place)
        elif CONFIG_KEY_TASK_ID not in own:
            own_threads.rewind(graph, kwargs)
    own[GRAPH_RUN] = graph
    original(loop, *args, **kwargs)
    own_threads.empty_if_it_was(graph)
    if graph.is_ours:
        graph.stop_before, graph.stop_after = loop.interrupt_before, loop.interrupt_after
        loop.interrupt_before = loop.interrupt_after = ()
    if loop.checkpointer is None:  # it inherits "sync" durability, and would wait for a save that it never began
        saved: Any = asyncio.Future() if isinstance(loop, AsyncPregelLoop) else Future()
        saved.set_result(None)
        loop._put_checkpoint_fut = saved
    elif loop is execution.loop:
        loop._has_untracked_channels = False  # so that their writes are saved
    elif loop.checkpointer is execution:
        # LangGraph would resume every subgraph, and one that keeps its own state would then ignore its new input.
        record = execution.record(Place.of(loop.config))
        is_resuming = record is not None and record["metadata"].get("parents") == own.get("checkpoint_map")
        loop.config["configurable"][CONFIG_KEY_RESUMING] = is_resuming
    return None


def tick(original: Callable[[PregelLoop], bool], loop: PregelLoop) -> bool:
    """Around `PregelLoop.tick`, which prepares a superstep, and says whether to run it."""
    graph: GraphRun | None = loop.config["configurable"].get(GRAPH_RUN)
    if graph is None:
        return original(loop)
    execution = graph.caller.execution
    if graph.first_step is None:
        graph.first_step = loop.step
        own_threads.note_start(graph)
        if graph.is_ours:
            _take_up(execution, graph)
    has_tasks = original(loop)
    if loop is execution.loop and not (has_tasks and _is_due(execution, graph)):
        return False
    if graph.is_ours and loop.status != "out_of_steps":
        _stop_at_breakpoints(execution, graph)
    return has_tasks


def _is_due(execution: Execution, graph: GraphRun) -> bool:
    """A turn's first step only takes its input in, and an imported thread's only looks at what is next."""
    if execution.run.begins:
        return all(task.name == START for task in graph.loop.tasks.values())
    return graph.loop.step == graph.first_step and not execution.run.imported


def _take_up(execution: Execution, graph: GraphRun) -> None:
    loop, notes = graph.loop, execution.notes
    if gone := sorted(_next_but_gone(loop)):
        raise execution.fail(
            DefinitionError(
                f'The node "{gone[0]}" is to run next, and the graph no longer has it, or the edges that led to it. '
                "Put it back and resume, or cancel the turn."
            )
        )
    room = loop.config["recursion_limit"] + 1
    with execution.lock:
        loop.stop = notes.since.setdefault(graph.key, loop.stop - room) + room
    if loop.checkpoint["id"] in notes.imported:  # its writes came without the paths that put them in order
        loop._delta_channels_forced_snapshot.update(loop._delta_channel_names)
    if loop is execution.loop:
        for name in notes.untracked.keys() & loop.channels.keys():
            loop.channels[name].update([decode_channel(name, notes.untracked[name])])


def untracked(loop: PregelLoop) -> dict[str, Any]:
    return {
        name: encode_channel(name, channel.get())
        for name, channel in loop.channels.items()
        if isinstance(channel, UntrackedValue) and channel.is_available()
    }


def _next_but_gone(loop: PregelLoop) -> Iterator[str]:
    """LangGraph would skip them, and the turn would seem to have ended."""
    if loop.checkpoint_metadata.get("source") != "input":  # which drops the tasks that were next
        for name, value in loop.checkpoint["channel_values"].items():
            if name == TASKS:
                yield from (send.node for send in value if send and send.node not in loop.nodes)
            elif name not in loop.specs and name.startswith("branch:to:"):
                yield name.removeprefix("branch:to:")
            elif name not in loop.specs and name.startswith("join:"):
                sources, _, node = name.removeprefix("join:").rpartition(":")
                arrived = value if isinstance(value, set) else value[0]
                if arrived == set(sources.split("+")):
                    yield node


def _stop_at_breakpoints(execution: Execution, graph: GraphRun) -> None:
    loop, notes = graph.loop, execution.notes
    key = f"{graph.key}@{loop.step}"
    before, after = _among(loop, graph.stop_before), notes.stop_after.get(key, [])
    with execution.lock:
        if (before or after) and loop.checkpoint["id"] not in notes.imported:
            text = f"Stopped before {', '.join(before)}." if before else f"Stopped after {', '.join(after)}."
            question = Question(frame=key, node=(before or after)[0], text=text, takes_answer=False)
            if not notes.questions.setdefault(key, question).answered:
                execution.is_changed = True
                graph.caller.pause()
                raise Waiting
        if ending := _among(loop, graph.stop_after):
            notes.stop_after[f"{graph.key}@{loop.step + 1}"] = ending


def _among(loop: PregelLoop, nodes: Any) -> list[str]:
    tasks = loop.tasks.values()
    if nodes == "*":
        return sorted({task.name for task in tasks if TAG_HIDDEN not in task.config.get("tags", ())})
    return sorted({task.name for task in tasks if task.name in nodes})
