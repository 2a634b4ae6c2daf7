"""What agents and graphs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

from threadline.errors import DefinitionError
from threadline.journal.records import Definition
from threadline.journal.values import fingerprint
from threadline.logic.programs.options import Duration, Hook, Limits, check_name, check_type, optional_seconds

Invariant = Callable[[Any], object]
"""A function of the state that must stay true. Its docstring is what a finding says when it doesn't."""

MAX_DEPTH = 32  # of graphs inside graphs


class Program(ABC):
    """What a session runs: an `Agent`, a `Graph`, or what `host` returns.

    Attributes:
        name: The name that sessions find it by.
        kind: "agent" if it takes messages, and "graph" if it takes an input.
    """

    kind: Literal["agent", "graph"]

    def __init__(
        self,
        name: str,
        limits: Limits | None,
        on_ask: Hook | None,
        remind_before: Duration | None,
        invariants: Sequence[Invariant],
        batch: bool,
    ) -> None:
        self.name = check_name("a program", name)
        if type(batch) is not bool:
            raise DefinitionError(f'`batch` of "{name}" must be True or False, not {batch!r}.')
        self.batch = batch
        self.limits = limits or Limits()
        check_type(f'`limits` of "{name}"', self.limits, Limits)
        if on_ask:
            check_type(f'`on_ask` of "{name}"', on_ask, Callable)
        self.on_ask = on_ask
        self.remind_before = optional_seconds("remind_before", remind_before)
        check_type(f'`invariants` of "{name}"', invariants, Iterable)
        self.invariants = list(invariants)
        for invariant in self.invariants:
            check_type(f'An invariant of "{name}"', invariant, Callable)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def _uses(self) -> Iterator["Program"]:
        """The agents and graphs that this program runs directly."""

    def team(self) -> list["Program"]:
        """It, and the agents that may come to have its conversation. They may hand off in circles."""
        return [self]

    @abstractmethod
    def _describe(self, short: bool) -> Definition: ...

    def check(self) -> None:
        """Raise DefinitionError if the program is wrong. A worker does this when it starts."""
        self.changed()  # a graph inside it may have gained steps
        for program in (self, *self.parts.values()):
            program._check()

    def _check(self) -> None:  # noqa: B027
        """This program alone."""

    @cached_property
    def parts(self) -> dict[str, "Program"]:
        """The agents and graphs that this program uses, at any depth, by name."""
        found: dict[str, Program] = {}
        depths: dict[Program, int] = {}

        def note(part: Program) -> None:
            if (self if part.name == self.name else found.setdefault(part.name, part)) is not part:
                raise DefinitionError(f'"{self.name}" involves two programs named "{part.name}". Rename one.')

        def depth(path: list[Program]) -> int:
            deepest, team = 0, path[-1].team()
            for member in team:
                note(member)
            for part in (used for member in team for used in member._uses()):
                if part in path:
                    way = " > ".join(program.name for program in (*path[path.index(part) :], part))
                    advice = "To repeat steps, use Goto" if part.kind == "graph" else "Go back by a handoff"
                    raise DefinitionError(f'{part.kind.title()} "{part.name}" contains itself ({way}). {advice}.')
                if part not in depths:
                    depths[part] = depth([*path, part]) if part.kind == "agent" or len(path) <= MAX_DEPTH else 0
                deepest = max(deepest, depths[part] + (part.kind == "graph"))
            return deepest

        if depth([self]) > MAX_DEPTH:
            raise DefinitionError(f'Graph "{self.name}" has graphs nested more than {MAX_DEPTH} deep.')
        return found

    @cached_property
    def agents(self) -> dict[str, "Program"]:
        """Those of its parts that are agents."""
        return {name: part for name, part in self.parts.items() if part.kind == "agent"}

    @cached_property
    def batched_parts(self) -> set[str]:
        return {name for name, part in self.parts.items() if part.batch}

    @cached_property
    def definition(self) -> Definition:
        """What it is declared to be, as workers offer it and journals record it."""
        return self._define(short=False)

    def _define(self, short: bool) -> Definition:
        parts = [self.parts[name]._describe(short) for name in sorted(self.parts)]
        by_kind = {f"{kind}s": [part for part in parts if part.kind == kind] for kind in ("agent", "graph")}
        return self._describe(short).model_copy(update=by_kind)

    @cached_property
    def version(self) -> str:
        """A hash of its definition."""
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
        for name in ("parts", "agents", "batched_parts", "definition", "version", "short_definition", "short_version"):
            vars(self).pop(name, None)


def _version(definition: Definition) -> str:
    # Defaults are left out, so that a field added in a later release changes no version.
    return fingerprint(definition.model_dump(mode="json", exclude_defaults=True))[:12]
