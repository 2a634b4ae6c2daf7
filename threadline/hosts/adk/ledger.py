"""What a leg has noted of its calls, inside tools too, so that a replay can't make anything else of them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from threadline.hosts.adk.misfits import Misfit
from threadline.hosts.adk.saved import Leg
from threadline.hosts.adk.trail import strayed
from threadline.logic.programs.adapter import Paused


class Ledger:
    save: Callable[[], Awaitable[None]]

    def __init__(self, leg: Leg) -> None:
        self.begun, self.responses, self.asked_again = dict(leg.begun), dict(leg.responses), dict(leg.asked_again)
        self.met: set[str] = set()
        self.running: set[str] = set()
        self.texts: dict[str, str] = {}  # the model step that last gave each
        self.misfits: list[Misfit] = []
        self._nodes = list(leg.nodes)
        self._unmet_nodes = list(leg.nodes)
        self._places: dict[tuple[str, str], tuple[str, str]] = {}

    def noted_in(self, leg: Leg) -> Leg:
        notes: dict[str, Any] = {name: dict(getattr(self, name)) for name in ("begun", "responses", "asked_again")}
        return replace(leg, nodes=list(self._nodes), **notes)

    async def begin(self, key: str, name: str, inside: str) -> None:
        if key not in self.begun:
            self.begun[key] = [name, inside]
            with suppress(Paused):  # the turn is over, and the call is seen through
                await self.save()

    def check_met(self, inside: str) -> None:
        """Raises DefinitionError."""
        for key, (name, level) in self.begun.items():
            if level == inside and key not in self.met:
                raise strayed(f'it no longer comes to a call of "{name}" that had begun')

    def place_of(self, scope: str, id: str, what: str) -> tuple[str, str]:
        """The scope and id of a node's run. ADK numbers runs, and a replay may give the same one another number."""
        if (scope, what) not in self._places:
            own = [scope, id, what]
            alike = (node for node in self._unmet_nodes if node[2] == what)
            if found := own if own in self._unmet_nodes else next(alike, None):
                self._unmet_nodes.remove(found)
            else:
                self._nodes.append(found := own)
            self._places[scope, what] = found[0], found[1]
        return self._places[scope, what]
