"""Finds the @tasks and graphs that a frame calls again, where LangGraph goes by their order alone."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langgraph.pregel._call import get_runnable_for_task
from langgraph.pregel._loop import PregelLoop

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.codec import encode
from threadline.hosts.langgraph.execution import GRAPH_RUN
from threadline.hosts.langgraph.frames import FRAME, Frame, Waiting
from threadline.hosts.langgraph.notes import Question
from threadline.journal.values import fingerprint


def accept_push(original: Callable[..., Any], loop: PregelLoop, task: Any, index: int, call: Any = None) -> Any:
    """Around `PregelLoop.accept_push`, which makes a task of a call of a @task."""
    graph, caller = loop.config["configurable"].get(GRAPH_RUN), FRAME.get()
    if not (graph and caller and call):
        return original(loop, task, index, call)
    name = "/task " + str(number(caller, "tasks", f'the task "{get_runnable_for_task(call.func).name}"', call.input))
    if pushed := original(loop, task, place(caller, "tasks", name), call):
        graph.called[pushed.id] = caller, name
    return pushed


def place(caller: Frame, kind: str, name: str) -> int:
    """Its number to LangGraph. A retry gets a new one, so that it starts over as it does alone."""
    return caller.execution.place(f"{caller.task} {kind}", f"{caller.key}{name} {caller.retries}")


def number(caller: Frame, kind: str, name: str, given: Any) -> int:
    """Which of the caller's children it is, in every run of the caller. Raises Waiting."""
    execution, child = caller.execution, f"{name}:{_fingerprint(given)}"
    with execution.lock:
        known = execution.notes.children.setdefault(f"{caller.key} {kind}", [])
        met = caller.met.setdefault(kind, {})
        unmet = [at for at in range(len(known)) if at not in met]
        found = next((at for at in unmet if known[at] == child), None)
        if found is None:
            # One whose input holds the time has another in each run.
            found = next((at for at in unmet if known[at].rpartition(":")[0] == name), None)
            if taken := [at for at, other in met.items() if known[at] == child != other]:
                if met[taken[0]] not in known:
                    known.append(met[taken[0]])  # it was new after all
                _ask(caller, f"{kind} {taken[0]}", f"now calls {name} once more, ahead of the call that it had made.")
            elif unmet and found is None:
                earlier = known[unmet[0]].rpartition(":")[0]
                _ask(caller, f"{kind} {unmet[0]}", f"now calls {name} where it had called {earlier}.")
        if found is None:
            found = len(known)
            known.append(child)
            execution.save_before_calls()
        met[found] = child
        return found


def _ask(caller: Frame, about: str, change: str) -> None:
    text = f'"{caller.node}" {change} Whatever that had already done may be done again if it goes on.'
    question = Question(frame=caller.key, node=caller.node, text=text, takes_answer=False)
    if not caller.execution.notes.questions.setdefault(f"{caller.key} {about}", question).answered:
        caller.execution.is_changed = True
        caller.pause()
        raise Waiting


def _fingerprint(given: Any) -> str:
    with suppress(DefinitionError):
        return fingerprint(encode(given, "Its input"))[:16]
    return ""
