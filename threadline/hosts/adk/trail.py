"""Keeps a replay on the path that the run took before."""

import asyncio
from collections.abc import Sequence

from threadline.errors import DefinitionError

PATIENCE = 30.0  # seconds, for a parallel branch whose callbacks are slow


class Trail:
    """The model steps that have had a reply, in order, each with the calls that its reply made, and the nodes.

    Parallel agents get their replies again in that order, and no new call begins until all have had them. Otherwise
    code that took another path would ask the model anew, and a payment in its reply would look like a new one.
    """

    def __init__(self, recorded: Sequence[Sequence[str]] = ()) -> None:
        self.replies = [list(reply) for reply in recorded]  # each is its step, then its calls
        self._ahead = {step: list(calls) for step, *calls in recorded}
        self._passed: set[str] = set()
        self._moved = asyncio.Event()

    @property
    def is_behind(self) -> bool:
        return any(self._ahead.values())

    async def wait_for_turn(self, step: str) -> None:
        """Raises DefinitionError."""
        while self._ahead and step not in self._passed and (first := next(iter(self._ahead))) != step:
            try:
                await asyncio.wait_for(self._moved.wait(), PATIENCE)
            except TimeoutError:
                self._miss(first)
                self._pass(first)

    def note(self, step: str, calls: list[str]) -> None:
        """Raises DefinitionError."""
        if step not in self._ahead:
            if not any(reply[0] == step for reply in self.replies):
                self.replies.append([step, *calls])
        elif (before := self._ahead[step]) and before != calls:
            raise strayed(f"the model step {step} no longer makes the calls that it made ({_names(before)})")
        else:
            self._pass(step)

    def forget(self, step: str) -> None:
        self.replies = [reply for reply in self.replies if reply[0] != step]

    def check_used_up(self) -> None:
        """Raises DefinitionError."""
        for step in self._ahead:
            self._miss(step)

    def _miss(self, step: str) -> None:
        if calls := self._ahead.get(step):
            raise strayed(f"the step {step} never came, which called {_names(calls)}") from None

    def _pass(self, step: str) -> None:
        self._passed.add(step)
        self._ahead.pop(step, None)
        self._moved.set()
        self._moved = asyncio.Event()


def _names(calls: list[str]) -> str:
    return ", ".join(call.partition(" ")[0] for call in calls)


def strayed(how: str) -> DefinitionError:
    return DefinitionError(
        f"The turn was replayed from its start and took another path: {how}. Going on could repeat a call. "
        "Put back the agents and callbacks that began the turn and resume, or cancel it."
    )
