"""Which steps follow a round. A join runs once, when no live branch can still reach it.

Nothing outlives a round but its `Routed`, and a round with an open ask or breakpoint holds up the next. So the live
branches are the steps that run next, and the joins that wait.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import CodeType

from threadline.journal import entries as e
from threadline.logic.engine.draft import Code
from threadline.logic.programs.graph import GraphStep
from threadline.logic.step import Step


def route(code: Code, finished: Sequence[Step]) -> e.Routed:
    steps, arrivals = code.graph.steps, {name: list(arrived) for name, arrived in code.state.joins.items()}
    for step in finished:
        goto = step.result.goto if isinstance(step.result, e.Finished) else None
        if goto == []:
            return e.Routed()
        for name in goto or [follower.name for follower in code.graph.followers(code.graph_step(step.name).name)]:
            if name != e.BRANCH_END and step.name not in arrivals.setdefault(name, []):
                arrivals[name].append(step.name)
    joins = {name: arrived for name, arrived in arrivals.items() if len(code.graph_step(name).after) > 1}
    due = arrivals.keys() - joins.keys()
    if joins:
        due |= set(_free(_Paths(steps), due, joins))
    return e.Routed(
        next=[name for name in steps if name in due],
        joins={name: arrived for name, arrived in joins.items() if name not in due},
    )


def _free(paths: "_Paths", running: set[str], joins: Mapping[str, list[str]]) -> Iterator[str]:
    """In a loop, joins can all reach each other. Then the earliest in the loop goes first."""
    order = [name for name in paths.order if name in joins]
    sources = {name: paths.may_reach(name) for name in order}
    for index, name in enumerate(order):
        upstream = [other for other in order[index + 1 :] if name not in sources[other]]
        awaited = paths.in_this_pass(name) if paths.is_complete(name, joins[name]) else sources[name]
        if awaited.isdisjoint([*running, *order[:index], *upstream]):
            yield name


class _Paths:
    """The ways from step to step."""

    def __init__(self, steps: Mapping[str, GraphStep]) -> None:
        self._steps, self.order = steps, _in_order(steps)
        self._anywhere = [name for name, step in steps.items() if _may_go_anywhere(step)]
        self._sources = {name: set(step.after) for name, step in steps.items()}
        for name, step in steps.items():
            for target in step.goes_to:
                self._sources[target].add(name)

    def is_complete(self, join: str, arrived: Iterable[str]) -> bool:
        return set(self._steps[join].after) <= set(arrived)

    def may_reach(self, join: str) -> set[str]:
        return self._leading_to([join, *self._anywhere])

    def in_this_pass(self, join: str) -> set[str]:
        """Those that reach it without turning back so far that all the steps which it follows can run again."""
        forward = [self._leading_to([name], self._turns) for name in self._steps[join].after]
        passes = {name: back for name, back in self._turns.items() if all(back & steps for steps in forward)}
        return self._leading_to([join], passes)

    @cached_property
    def _turns(self) -> dict[str, set[str]]:
        """For each step that closes a loop, those that it goes back to."""
        return {
            name: self._leading_to([name]).intersection(goes_to, self.order[: index + 1])
            for index, name in enumerate(self.order)
            if (goes_to := self._steps[name].goes_to)
        }

    def _leading_to(self, names: list[str], without: Mapping[str, set[str]] = {}) -> set[str]:
        """These steps, and all from which one can be reached. `without` has the edges to leave out, by source."""
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += (source for source in self._sources[name] if name not in without.get(source, ()))
        return found


def _in_order(steps: Mapping[str, GraphStep]) -> list[str]:
    """As declared, except that a step follows those that it comes `after`."""
    ordered: list[str] = []
    seen: set[str] = set()
    waiting = [(name, False) for name in reversed(list(steps))]
    while waiting:
        name, is_next = waiting.pop()
        if is_next:
            ordered.append(name)
        elif name not in seen:
            seen.add(name)
            waiting += [(name, True), *((earlier, False) for earlier in reversed(steps[name].after))]
    return ordered


def _may_go_anywhere(step: GraphStep) -> bool:
    """`goes_to` is optional. Where it is left out, a join had better run late than twice."""
    if step.goes_to or step.agent:
        return False
    function = inspect.unwrap(step.function)
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return True
    return "Goto" in (*code.co_names, *code.co_freevars) or "Goto" in str(function.__annotations__.get("return"))
