"""Finding a `Runner.run` again when the tool, hook or guardrail that began it runs a second time."""

import asyncio
import time
from typing import Any, NamedTuple

from threadline.errors import DefinitionError
from threadline.journal.values import fingerprint, plain

_SIBLINGS = 0.2  # seconds for which a run that isn't known waits for those beside it to begin


class Begun(NamedTuple):
    agent: str
    input: str  # its fingerprint
    alike: int  # how many runs with both the same came before it


class Runs:
    """Those that one stretch of code begins. Runs that start together may do so in any order, so the input tells
    them apart. But it may hold the time, or what the run has changed since, and then only the order does.
    """

    def __init__(self) -> None:
        self._begun: list[Begun] = []
        self._earlier: list[Begun] | None = None
        self._found: dict[Begun, Begun] = {}
        self._passed = 0  # the earlier runs before this one have been left out, if they haven't begun

    def begin(self, agent: str, input: Any) -> Begun:
        given = fingerprint(plain(input) if isinstance(input, str | list) else None)[:16]
        self._begun.append(run := Begun(agent, given, sum(other[:2] == (agent, given) for other in self._begun)))
        return run

    def end(self, run: Begun) -> None:
        if self._earlier and (found := self._found.get(run)) in self._earlier:
            self._passed = max(self._passed, self._earlier.index(found))

    async def find(self, run: Begun, recorded: list[Any]) -> Begun:
        """The run as it was first begun."""
        if self._earlier is None:
            self._earlier = [Begun(*form) for form in recorded]
        deadline = time.monotonic() + _SIBLINGS
        while run not in (*self._earlier, *self._found) and self._unmet() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        if run not in self._found:
            self._found[run] = self._match(run, self._earlier)
        return self._found[run]

    def form(self) -> list[Any]:
        earlier = self._earlier or []
        new = [run for run in self._begun if self._found.get(run) == run and run not in earlier]
        return [list(run) for run in earlier + new]

    def _unmet(self) -> list[Begun]:
        met = {*self._begun, *self._found.values()}
        return [run for run in (self._earlier or [])[self._passed :] if run not in met]

    def _match(self, run: Begun, earlier: list[Begun]) -> Begun:
        if run in self._found.values():
            raise _lost(run, run)
        if run in earlier:
            return run
        unmet = self._unmet()
        now, before = ([other for other in runs if other.agent == run.agent] for runs in (self._begun, earlier))
        if (order := now.index(run)) < len(before) and before[order] in unmet:
            return before[order]
        for other in unmet:
            if other.agent == run.agent or earlier.index(other) == self._begun.index(run):
                raise _lost(run, other)
        return run


def _lost(run: Begun, earlier: Begun) -> DefinitionError:
    return DefinitionError(
        f'Code that is running again has begun a run of "{run.agent}", and threadline can\'t tell whether that is '
        f'its earlier run of "{earlier.agent}", whose calls must not be repeated. Have it begin the same agents in '
        "the same order as before, or cancel the turn."
    )
