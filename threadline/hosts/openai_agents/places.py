"""Where in a turn a call is being made."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents import Agent

from threadline.hosts.openai_agents.offers import Offer
from threadline.hosts.openai_agents.runs import Begun, Runs
from threadline.hosts.openai_agents.turn import Turn, with_arguments
from threadline.journal.values import fingerprint


@dataclass
class Place:
    """One `Runner.run`, or one tool call, inside a turn."""

    turn: Turn
    scope: str | Callable[[], Awaitable[str]]  # an inner run's has to be looked for
    is_main: bool = False  # the run that holds the conversation
    in_sequence: bool = True  # it is that run or inside its tools, and not beside it as a guardrail's run is
    replies: int = 0
    reply_scope: str = ""  # that of the latest model call, and of the tools that it asked for
    offer: Offer | None = None  # if that call's reply is replayed
    runs: dict[str, Runs] = field(default_factory=dict)  # by site
    unmet_writes: list[Any] = field(default_factory=list)  # what its own session has from an earlier attempt
    end: Callable[[], None] = lambda: None

    async def locate(self) -> str:
        if not isinstance(self.scope, str):
            self.scope = await self.scope()
        return self.scope

    def for_run(self, agent: Agent[Any], input: Any) -> "Place":
        if not self.scope:
            return Place(self.turn, "turn", is_main=True)
        start = str(self.turn.progress.first_round) if self.is_main else ""
        site = _site.get() or self.reply_scope or start
        runs = self.runs.setdefault(site, Runs())
        run, in_sequence = runs.begin(agent.name, input), self.in_sequence and not self.is_main
        if isinstance(self.scope, str):
            self.turn.running.discard(self.scope)
        return Place(self.turn, partial(self._find, site, run), in_sequence=in_sequence, end=partial(runs.end, run))

    def for_tool(self, label: str, arguments: dict[str, Any]) -> "Place":
        return Place(self.turn, with_arguments(label, arguments), in_sequence=self.in_sequence)

    async def _find(self, site: str, run: Begun) -> str:
        key, recorded = f"{await self.locate()}/{site}", self.turn.progress.runs
        found = await self.runs[site].find(run, recorded.get(key, []))
        recorded[key] = self.runs[site].form()
        await self.turn.save()
        return fingerprint(key, found)[:16]


_place: ContextVar[Place | None] = ContextVar("threadline.openai_agents", default=None)
_site: ContextVar[str] = ContextVar("threadline.openai_agents.site", default="")


def current() -> Place | None:
    """None outside a hosted turn, where the SDK is left as it is."""
    return _place.get()


@contextmanager
def at(place: Place, site: str = "") -> Iterator[None]:
    """site: for code that a replay may leave out or put in another order, so that its runs are taken for no others."""
    tokens = _place.set(place), _site.set(site)
    try:
        yield
    finally:
        _place.reset(tokens[0])
        _site.reset(tokens[1])
