"""One attempt at a turn: the SDK's `Session`, and the context through a replay."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from typing import Any

from agents import FunctionTool, SessionSettings, TResponseInputItem
from agents.mcp import MCPServer

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents.contexts import Contexts
from threadline.hosts.openai_agents.items import Item
from threadline.hosts.openai_agents.saved import Progress, Saved
from threadline.journal.values import fingerprint, plain, same
from threadline.logic.programs.adapter import Run, ToolResult

_SIBLINGS = 0.1  # seconds for which a change to the context waits for the running call that may have made it


class Turn:
    """Hooks and `on_handoff` run again in a replay, and tools don't. So at each call that it has reached before, the
    context is put back as it was then. At the first that it hasn't, it takes its latest state and is left alone.
    """

    session_settings: SessionSettings | None = None

    def __init__(self, run: Run, saved: Saved, progress: Progress, contexts: Contexts, streams: bool) -> None:
        self.run, self.saved, self.progress, self.streams = run, saved, progress, streams
        self.session_id = run.session
        self.tools: dict[str, FunctionTool] = {}  # all that a model has been offered
        self.servers: list[MCPServer] = []
        self.rounds = progress.first_round  # the conversation's own model calls
        self.unused_reply = False  # the latest of those was made in this attempt, and none of its tools has begun
        self.is_screened = False  # the SDK has run input guardrails in this attempt
        self.running: set[str] = set()  # the calls that have begun no run, and haven't returned
        self.context = contexts.make(saved.attached)
        self._contexts = contexts
        self._items = saved.items[: progress.history]
        self._written = run.saved
        self._states_written = len(progress.contexts)
        self._problem: DefinitionError | None = None
        self._is_live = False
        self._position = -1
        self._move_to(0)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items: list[Any] = self._items if limit is None else self._items[max(0, len(self._items) - limit) :]
        return copy.deepcopy(items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        self._items += plain(items)
        self.end_round()

    async def pop_item(self) -> Any:
        return self._items.pop() if self._items else None

    async def clear_session(self) -> None:
        self._items.clear()

    @property
    def round(self) -> str:
        """The scope of the conversation's next model call."""
        return self.progress.scope(self.rounds)

    def end_round(self) -> None:
        label = f"round {self.rounds}"
        if label not in self.progress.reached or label == next(reversed(self.progress.reached)):
            self.go_live()
        self.leave(label)

    def enter(self, label: str) -> None:
        if label not in self.progress.reached:
            self.go_live()

    def leave(self, label: str) -> None:
        if self._is_live or label not in self.progress.reached:
            self._mark(label)
        else:
            self._move_to(max(self._position, self.progress.reached[label]))
        if self._problem:
            raise self._problem

    def go_live(self) -> None:
        if not self._is_live and self._position < len(self.progress.contexts) - 1:
            self._move_to(len(self.progress.contexts) - 1)
        self._is_live = True

    async def keep_context(self, label: str) -> None:
        """Before a call's result is recorded: a call that has finished doesn't run again to make its changes."""
        self.go_live()
        self._mark(label)
        if len(self.progress.contexts) > self._states_written:
            await self.save()

    def holds_runs(self, label: str) -> bool:
        """Such a call starts over with the context that it began with, and is replayed as the turn is."""
        return any(key.startswith(f"{label} ") for key in self.progress.runs)

    async def call(
        self, label: str, arguments: dict[str, Any], invoke: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Its change to the context is saved with its result, so that no kill or fork gets one without the other."""
        key, progress = with_arguments(label, arguments), self.progress
        if key in progress.results:
            return ToolResult(**progress.results[key])
        states = self._states_written
        self.running.add(key)
        try:
            result = await invoke()
            self.go_live()
            self.note_context()
            if key in self.running and len(progress.contexts) > states:
                progress.results[key] = plain(vars(result))
        except Exception:
            self.running.discard(key)
            await self.keep_context(label)
            raise
        finally:
            self.running.discard(key)
        await self.keep_context(label)
        if key in progress.results:
            await self.save()
        return result

    def forget_result(self, label: str, arguments: dict[str, Any]) -> None:
        """Once the journal has it."""
        self.progress.results.pop(with_arguments(label, arguments), None)

    def note_context(self) -> None:
        if not self._is_live:
            return
        fields, self._problem = self._contexts.dump(self.context)
        if not same(fields, self.progress.contexts[-1]):
            self.progress.contexts.append(fields)

    def keep_early(self, call: Item, result: Item) -> None:
        """The SDK hands over a round only when all its calls have ended."""
        known = {item.get("call_id") for item in self._own_items()}
        if self.rounds > self.progress.next_round and call["call_id"] not in known:
            self.progress.early += [_alone(call), result]

    async def admit(self) -> None:
        """Once a tool may have run, the turn's input is not judged again."""
        if self.is_screened and not self.progress.admitted:
            self.progress.admitted = True
            self.note_context()
            await self.save()

    async def begin_round(self, agent: str) -> None:
        if self.rounds >= self.progress.next_round and not self.progress.ended:  # or the replay has yet to catch up
            self._show(list(self._items), agent)
        await self.save()

    async def finish(self, agent: str | None, tripwire: dict[str, Any] | None = None) -> None:
        """Its progress stays in `saved`, since a kill may come before the session has its answer."""
        self.go_live()
        self.note_context()
        if self._problem:
            raise self._problem
        # A guardrail that judges otherwise in a replay can end it before calls that were made, and a tool's can end
        # it beside them. Any other call that the SDK has left out, it has left out on purpose.
        is_cut_short = self.rounds <= self.progress.next_round and not self.progress.ended
        made = self._own_items() if is_cut_short or (tripwire and tripwire["kind"] != "output") else []
        kept = {None, *(item.get("call_id") for item in self._items[self.progress.history :])}
        self.progress.early = []
        self._show(self._items + [_alone(item) for item in made if item.get("call_id") not in kept], agent)
        self.saved.tripwire, self.progress.ended = tripwire, True
        await self.save()

    async def save(self) -> None:
        deadline = time.monotonic() + _SIBLINGS
        while self.running and len(self.progress.contexts) > self._states_written and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
        self.saved.context, self._states_written = self.progress.contexts[-1], len(self.progress.contexts)
        if (form := self.saved.form()) != self._written:
            self._written = form
            await self.run.save(self.saved.savepoint())

    def _own_items(self) -> list[Item]:
        return self.saved.conversation[self.progress.history :]

    def _show(self, items: list[Item], agent: str | None) -> None:
        self.saved.items, self.saved.agent = items, agent or self.saved.agent
        if self.rounds > self.progress.next_round:
            self.progress.next_round, self.progress.early, self.progress.called = self.rounds, [], []

    def _mark(self, label: str) -> None:
        self.note_context()
        if self._contexts.wanted:
            self.progress.reached.pop(label, None)
            self.progress.reached[label] = len(self.progress.contexts) - 1 if self._is_live else self._position

    def _move_to(self, position: int) -> None:
        states = self.progress.contexts
        if self._contexts.wanted:
            self._contexts.restore(self.context, states[position], {name for state in states for name in state})
        self._position = position


def with_arguments(label: str, arguments: dict[str, Any]) -> str:
    """What was found for a call doesn't hold once a person has changed its arguments."""
    return f"{label} {fingerprint(plain(arguments))[:8]}"


def _alone(item: Item) -> Item:
    """With no id, since the provider would then want the reasoning that came with it."""
    return {key: part for key, part in item.items() if key != "id"}
