"""Finding a call again when the code around it runs a second time.

A key has five parts: the scope, what is called, what makes the call the one that it is, the rest of it, and how many
calls just like it came before.
"""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from threadline.edges.steps.hosting.order import Line
from threadline.edges.steps.hosting.start import KnownCall
from threadline.journal.values import fingerprint
from threadline.logic.programs.adapter import ModelCall, ToolCall

_SIBLINGS = 0.5  # seconds for which a call that isn't known waits for those beside it to find theirs


@dataclass
class Within:
    """The attempt that calls are being made in: the hosted step's own, or a tool's."""

    attempt: str
    key: str = ""  # the tool's
    counts: Counter[str] = field(default_factory=Counter)
    given_up: dict[str, list["Found"]] = field(
        default_factory=dict
    )  # tool calls that the next one like them stands for
    done: dict[str, list[tuple[ToolCall, "Found"]]] = field(default_factory=dict)  # by scope, the calls with effects
    line: Line = field(default_factory=Line)  # of its tool calls
    has_paused: bool = False
    was_stopped: bool = False  # by a pause that was no ask about a call or a question inside it

    def stem(self, scope: str, *parts: Any) -> str:
        return ".".join(fingerprint(part)[:12] for part in ([self.key, scope], *parts))


@dataclass(frozen=True)
class Found:
    key: str
    instead_of: str | None = None
    needs_approval: bool = False


class Keys:
    def __init__(self, known: Iterable[KnownCall]) -> None:
        self._lock = threading.Lock()
        self._known = {call.key: call for call in known}
        self._unmet = dict(self._known)  # those that this attempt hasn't come to
        self._ahead = {(call.call_id, call.name): call for call in self._known.values() if call.ahead}

    async def of_model(self, within: Within, call: ModelCall, request: dict[str, Any]) -> str:
        """Instructions often hold the time, and a deploy may change them, so it is the same call without them."""
        parts = (None, None) if call.in_order else (request["messages"], [call.model, request["instructions"]])
        return await self._find(within, within.stem(call.scope, "model", *parts))

    async def of_tool(self, within: Within, call: ToolCall) -> Found:
        """A model that is asked again gives the same call another id."""
        stem = _tool_stem(within, call, "tool")
        with self._lock:
            if earlier := within.given_up.get(stem.rpartition(".")[0]):
                return earlier.pop(0)
            is_known = f"{stem}.{within.counts[stem] + 1}" in self._known
            ahead = None if is_known else self._ahead.pop((call.id, call.name), None)
        if ahead and (call.alone or call.arguments in ahead.arguments):
            return Found(ahead.key)
        if (key := await self._find(within, stem)) in self._known:
            return Found(key)
        others = await self._left_over(stem.rsplit(".", 2)[0])
        # A person has been asked about that, and would be asked for ever if each run's arguments made a new call.
        if unsteady := self._take([other for other in others if other.is_unsteady]):
            return Found(unsteady)
        return Found(key, others[0].step if others else None, needs_approval=bool(ahead and not ahead.is_used))

    def give_up(self, within: Within, call: ToolCall, found: Found) -> None:
        """Its caller has timed out, or failed later on. If that tries again, it gets this call's result."""
        with self._lock:
            within.given_up.setdefault(_tool_stem(within, call, "tool").rpartition(".")[0], []).append(found)

    def of_approval(self, within: Within, call: ToolCall) -> tuple[str, bool]:
        """With whether it is known."""
        key = _tool_stem(within, call, "approval") + ".1"
        return key, key in self._known

    def has_begun(self, within: Within, call: ToolCall) -> bool:
        known = self._known.get(_tool_stem(within, call, "tool") + ".1")
        return known is not None and known.is_used

    def note_approval(self, call: KnownCall) -> None:
        with self._lock:
            self._ahead[call.call_id, call.name] = call

    def of_pause(self, within: Within, scope: str) -> str:
        return within.stem(scope, "pause") + ".1"

    async def _find(self, within: Within, stem: str) -> str:
        with self._lock:
            within.counts[stem] += 1
            key = f"{stem}.{within.counts[stem]}"
            if self._unmet.pop(key, None):
                return key
            while key in self._known:  # a call that was only alike has taken it
                within.counts[stem] += 1
                key = f"{stem}.{within.counts[stem]}"
        return self._take(await self._left_over(stem.rpartition(".")[0])) or key

    def _take(self, calls: list[KnownCall]) -> str | None:
        with self._lock:
            return next((call.key for call in calls if self._unmet.pop(call.key, None)), None)

    async def _left_over(self, start: str) -> list[KnownCall]:
        """The known calls whose keys begin so, and that no other call comes for."""
        deadline = time.monotonic() + _SIBLINGS
        while True:
            with self._lock:
                found = [call for key, call in self._unmet.items() if key.startswith(f"{start}.")]
            if not found or time.monotonic() > deadline:
                return found
            await asyncio.sleep(0.02)


def _tool_stem(within: Within, call: ToolCall, what: str) -> str:
    return within.stem(call.scope, [what, call.name], *((None, None) if call.alone else (call.arguments, call.id)))
