"""Where in a hosted graph the running code is: in which task or tool, of which run of which graph.

LangGraph finds a task's subgraphs and interrupts again by their order, and its tasks by ids that are random unless
a checkpoint was saved. Neither holds when a finished tool is answered from the journal and skipped, so each
is named here by the way that leads to it.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolCall
from langgraph.errors import GraphDrained
from langgraph.pregel._loop import PregelLoop

from threadline.hosts.langgraph.execution import Execution
from threadline.logic.programs.adapter import Paused


class Waiting(GraphDrained):
    """`Paused`, in the form for which LangGraph lets a task's siblings finish, and saves nothing of the task."""


class GraphRun:
    """Not a dataclass: it is in the config of a `ToolRuntime`, and pydantic would dump all that it leads to."""

    def __init__(self, caller: "Frame", loop: PregelLoop, key: str, scope: str, is_ours: bool) -> None:
        self.caller, self.loop, self.key, self.scope = caller, loop, key, scope
        self.is_ours = is_ours  # False for one that the application runs on a thread of its own, and resumes itself
        self.thread = ""  # for such a one, the key of its start in the notes
        self.first_step: int | None = None
        self.stop_before: Any = ()
        self.stop_after: Any = ()
        self.running: set[Frame] = set()
        self.called: dict[str, tuple[Frame, str]] = {}  # by a @task's id, its caller and its name


@dataclass(eq=False)
class Frame:
    """One run of a task or a tool, or the step itself."""

    execution: Execution
    key: str = ""  # names it in the notes
    scope: str = ""  # names it to the `Run`, which keeps each tool's calls apart
    node: str = ""
    task: str = ""  # the key of the task that it is, or is in
    graph: GraphRun | None = None
    in_tool: bool = False
    input: Any = None  # the task's
    replies: list[ToolCall] = field(default_factory=list)  # the calls in its latest model reply
    counts: Counter[str] = field(default_factory=Counter)
    met: dict[str, dict[int, str]] = field(default_factory=dict)  # of the children in the notes, by their kind
    retries: int = 0  # of its task, before this try
    results: dict[str | None, tuple[str, str]] = field(default_factory=dict)  # text and status, by the model's id
    is_rejected: bool = False  # its code has ended at a rejection, which the model is to be told
    last_question: str | None = None
    # Once it is paused it stays so, whatever its code catches. These are the graphs in it whose other tasks go on.
    paused: bool = False
    paused_in: set[GraphRun] = field(default_factory=set)
    _busy: set[futures.Future[None]] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, what: str) -> int:
        """How many of these came before."""
        with self._lock:
            self.counts[what] += 1
            return self.counts[what] - 1

    def pause(self, graph: GraphRun | None = None) -> None:
        self.paused = True
        if graph:
            self.paused_in.add(graph)

    def check(self, *, is_sibling: bool = False) -> None:
        """Raises unless something new may begin in it."""
        if self.execution.fault:
            raise self.execution.fault
        if self.paused and not is_sibling:
            raise Paused

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = FRAME.set(self)
        try:
            yield
        finally:
            FRAME.reset(token)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Around a call that is made in it."""
        self._busy.add(done := futures.Future[None]())
        done.set_running_or_notify_cancel()
        try:
            yield
        except (Paused, Waiting):
            self.pause()
            raise Paused from None  # which `except Exception` doesn't take for a failure
        finally:
            self._busy.discard(done)
            done.set_result(None)

    async def settle(self) -> None:
        """`gather` raises as soon as one call pauses or is rejected, while the others are still running."""
        while (self.paused or self.is_rejected) and (busy := list(self._busy)):
            await asyncio.wait([asyncio.wrap_future(done) for done in busy])


FRAME: ContextVar[Frame | None] = ContextVar("threadline.langgraph_frame", default=None)
