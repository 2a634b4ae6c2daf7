"""What agents and graphs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

from threadline.errors import DefinitionError
from threadline.journal.records import Definition
from threadline.journal.values import fingerprint
from threadline.logic.programs.options import Duration, Hook, Limits, check_name, optional_seconds

Invariant = Callable[[Any], object]


class Program(ABC):
    kind: ClassVar[Literal["agent", "graph"]]

    def __init__(
        self,
        name: str,
        limits: Limits | None,
        on_ask: Hook | None,
        remind_before: Duration | None,
        invariants: Sequence[Invariant],
    ) -> None:
        self.name = check_name("a program", name)
        self.limits = limits or Limits()
        self.on_ask = on_ask
        self.remind_before = optional_seconds("remind_before", remind_before)
        self.invariants = list(invariants)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def _uses(self) -> Iterator["Program"]:
        """The agents that this program calls directly."""

    @abstractmethod
    def _describe(self, short: bool) -> Definition: ...

    def check(self) -> None:
        """Raise DefinitionError if the program is wrong. A worker does this when it starts."""
        self.agents  # noqa: B018

    @cached_property
    def agents(self) -> dict[str, "Program"]:
        """The agents that this program uses, at any depth, by name."""
        found: dict[str, Program] = {}
        waiting = list(self._uses())
        while waiting:
            agent = waiting.pop()
            if agent.name == self.name or found.setdefault(agent.name, agent) is not agent:
                raise DefinitionError(f'"{self.name}" involves two programs named "{agent.name}". Rename one.')
            waiting += agent._uses()
        return found

    @cached_property
    def definition(self) -> Definition:
        return self._define(short=False)

    def _define(self, short: bool) -> Definition:
        agents = [self.agents[name]._describe(short) for name in sorted(self.agents)]
        return self._describe(short).model_copy(update={"agents": agents})

    @cached_property
    def version(self) -> str:
        return _version(self.definition)

    @cached_property
    def short_definition(self) -> Definition:
        """As release 1.0 spells it."""
        return self._define(short=True)

    @cached_property
    def short_version(self) -> str:
        return _version(self.short_definition)

    def changed(self) -> None:
        """Forget what was derived from the program's parts."""
        for name in ("agents", "definition", "version", "short_definition", "short_version"):
            vars(self).pop(name, None)


def _version(definition: Definition) -> str:
    # Defaults are left out, so that a field added in a later release changes no version.
    return fingerprint(definition.model_dump(mode="json", exclude_defaults=True))[:12]
