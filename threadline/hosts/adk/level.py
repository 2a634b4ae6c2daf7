"""The code that is running under a `Run`: ADK's runner, or the inside of one tool."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from google.adk.agents import Context, InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.workflow import BaseNode

from threadline.edges.steps.hosting.order import Line
from threadline.hosts.adk.ledger import Ledger
from threadline.hosts.adk.trail import Trail
from threadline.hosts.adk.writes import Writes
from threadline.logic.programs.adapter import Paused, Run

T = TypeVar("T")

_QUIET = 0.05  # seconds in which a parallel agent can get from one call to its next

current: ContextVar["Level | None"] = ContextVar("threadline_adk_level", default=None)


class _Halt(BaseException):
    """Takes a pause or a fault of ours past ADK's error callbacks and retries."""


@dataclass
class ModelStep:
    """One pass of an agent's loop. It counts even if a callback answers for the model."""

    key: str
    agent: str
    is_filtered: bool  # a callback or a plugin may change what the model says
    replies: int = 0
    calls: int = 0

    def call_id(self, number: int) -> str:
        """In place of ADK's random one. It leaves ids with this prefix out of its requests."""
        return f"adk-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.key}/{number}')}"


def caller(context: Context) -> str:
    return call_name(context.agent_name, context.branch, context.function_call_id)


def call_name(agent: str, branch: str | None, id: str | None) -> str:
    """Parallel agents may give their calls the same id."""
    return f"{id}@{branch or ''}:{agent}"


@dataclass
class Confirmations:
    """By `call_name`."""

    asked: dict[str, str] = field(default_factory=dict)  # in this turn's earlier legs, each with its id in the journal
    approved: set[str] = field(default_factory=set)  # just before this leg, on the arguments that callbacks had left
    arguments: dict[str, Any] = field(default_factory=dict)  # of this leg's calls, as callbacks have left them


@dataclass
class Level:
    run: Run
    root: BaseNode
    name: str  # begins its scopes
    ledger: Ledger
    writes: Writes
    trail: Trail = field(default_factory=Trail)
    confirmations: Confirmations = field(default_factory=Confirmations)
    stream_text: bool | None = None
    tool: str | None = None  # that it is inside
    owner: str | None = None  # of the outermost such tool's writes
    session: Session | None = None  # that tool's
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)  # ADK no longer waits for that tool
    steps: dict[int, ModelStep] = field(default_factory=dict)  # by the id() of their requests
    made_in: dict[tuple[str | None, str | None], str] = field(default_factory=dict)  # by branch and call id
    scopes: WeakKeyDictionary[Context, str] = field(default_factory=WeakKeyDictionary)  # of the model's calls
    written_at: dict[str, int] = field(default_factory=dict)  # which tool wrote a key last, counted as they ended
    line: Line = field(default_factory=Line)  # of its tool calls
    stopped: BaseException | None = None
    _counts: Counter[str] = field(default_factory=Counter)
    _begun: int = 0
    _calls: set["asyncio.Future[None]"] = field(default_factory=set)

    def next_key(self, place: str) -> str:
        self._counts[place] += 1
        return f"{place}#{self._counts[place]}"

    def next_step(self, context: InvocationContext) -> ModelStep:
        agent = context.agent.name if context.agent else ""
        key = self.next_key(":".join(filter(None, (self.name, context.node_path, context.branch, agent))))
        is_filtered = bool(getattr(context.agent, "after_model_callback", None)) or any(
            getattr(type(plugin), hook) is not getattr(BasePlugin, hook)
            for plugin in context.plugin_manager.plugins
            for hook in ("after_model_callback", "on_event_callback")
        )
        return ModelStep(key, agent, is_filtered)

    def owner_of(self, context: Context) -> str:
        return self.owner or (context in self.scopes and context.function_call_id) or context.node_path

    def inside(self, name: str, tool: str, context: Context, abandoned: asyncio.Event) -> "Level":
        level = Level(self.run, self.root, name, self.ledger, self.writes, tool=tool, abandoned=abandoned)
        level.owner, level.session = self.owner_of(context), context.session
        return level

    async def host(self, work: Callable[[], Awaitable[T]]) -> T:
        """Raises what stopped it, whatever ADK made of that."""
        with using(self):  # in a task of its own, which a ParallelAgent cancels when a branch stops
            working = asyncio.ensure_future(work())
        try:
            result = await working
        except BaseException:
            task = asyncio.current_task()
            if self.stopped is None or (task and task.cancelling()):
                raise
        if self.stopped is not None:
            raise self.stopped
        self.trail.check_used_up()
        self.ledger.check_met(self.name)
        return result

    async def through(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call of the `Run`. If it has to wait, the others get as far as they can before all stop."""
        if self.stopped is not None:
            raise _Halt
        ended = asyncio.get_running_loop().create_future()
        self._calls.add(ended)
        self._begun += 1
        try:
            return await call()
        except Paused as paused:
            pause = paused
        finally:
            self._calls.remove(ended)
            ended.set_result(None)
        await self._until_quiet()
        return self.stop(pause)

    async def _until_quiet(self) -> None:
        begun = None
        while self.stopped is None and begun != self._begun:
            begun = self._begun
            if self._calls:
                await asyncio.wait(self._calls)
            await asyncio.sleep(_QUIET)

    def stop(self, cause: BaseException) -> NoReturn:
        self.stopped = self.stopped or cause
        raise _Halt


@contextmanager
def using(level: Level | None) -> Iterator[None]:
    token = current.set(level)
    try:
        yield
    finally:
        current.reset(token)
