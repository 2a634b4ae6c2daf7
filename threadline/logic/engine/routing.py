"""Which steps follow a round. A join runs once, when no live branch can still reach it.

Nothing outlives a round but its `Routed`, and a round with an open ask or breakpoint holds up the next. So the live
branches are the steps that run next, and the joins that wait.
"""

import dis
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from threadline.journal import entries as e
from threadline.journal.kinds import TRAITS
from threadline.logic.engine.draft import Code, Stop
from threadline.logic.programs.graph import GraphStep
from threadline.logic.step import Step

_NAMED = "(Goto)"  # among a join's arrivals, if a Goto named it. No step can have this name.
_DICT_OR_NONE = ("BUILD_MAP", "BUILD_CONST_KEY_MAP", "DICT_UPDATE", "LOAD_CONST")


def route(code: Code, finished: Sequence[Step]) -> e.Routed:
    steps, arrivals = code.graph.steps, {name: list(arrived) for name, arrived in code.frame.joins.items()}
    jumps: list[tuple[str, str]] = []
    for step in finished:
        goto = step.result.goto if isinstance(step.result, e.Finished) else None
        if isinstance(step.result, e.Settled) and step.result.cause == "failed":
            if (handler := code.graph_step(step.name).on_error) is None:
                raise Stop(f'Step "{step.name}" has failed, and no longer has the `on_error` that was to follow.')
            goto = [handler]
        if goto == []:
            return e.Routed()
        if goto == [e.BRANCH_END]:
            continue
        jumps += [(step.name, name) for name in goto or ()]
        for name in goto or [follower.name for follower in code.graph.followers(code.graph_step(step.name).name)]:
            arrivals[name] = list(dict.fromkeys([*arrivals.get(name, []), step.name, *([_NAMED] if goto else [])]))
    joins = {name: arrived for name, arrived in arrivals.items() if len(code.graph_step(name).after) > 1}
    due = arrivals.keys() - joins.keys()
    if joins:
        due |= _due_joins(_Paths(steps), due, joins, jumps)
    return e.Routed(
        next=[name for name in steps if name in due],
        joins={name: arrived for name, arrived in joins.items() if name not in due},
    )


def _due_joins(
    paths: "_Paths", running: set[str], joins: Mapping[str, list[str]], jumps: list[tuple[str, str]]
) -> set[str]:
    free = _unreachable(paths, running, joins)
    due = {name for name in free if set(paths.steps[name].after) <= set(joins[name])}
    named = {name for name in free if _NAMED in joins[name]}
    # A branch that loops may be waiting for the join, so it isn't waited for on a mere chance.
    if named and (any(paths.turns_back(*jump) for jump in jumps) or paths.to_anywhere().isdisjoint(running | due)):
        due |= named
    if running or due:
        return due
    return {next(name for name in paths.steps if name in (free or joins))}  # it could go anywhere, so one at a time


def _unreachable(paths: "_Paths", running: set[str], joins: Iterable[str]) -> set[str]:
    """By the edges that are declared. In a loop, joins can reach each other. Then the earliest goes first."""
    order = sorted(joins, key=paths.order.index)
    sources = {name: paths.in_this_pass(name) for name in order}
    free = set()
    for index, name in enumerate(order):
        upstream = [other for other in order[index + 1 :] if name not in sources[other]]
        if sources[name].isdisjoint([*running, *order[:index], *upstream]):
            free.add(name)
    return free


class _Paths:
    """The ways from step to step."""

    def __init__(self, steps: Mapping[str, GraphStep]) -> None:
        self.steps, self.order = steps, _in_order(steps)
        self._sources = {name: set(step.after) for name, step in steps.items()}
        for name, step in steps.items():
            for target in step.leads_to:
                self._sources[target].add(name)

    def to_anywhere(self) -> set[str]:
        """The steps that may go anywhere, and those that lead to one."""
        return self._leading_to([name for name, step in self.steps.items() if _may_go_anywhere(step)])

    def in_this_pass(self, join: str) -> set[str]:
        """Those that reach it without turning back so far that all the steps which it follows can run again."""
        forward = [self._leading_to([name], self._turns) for name in self.steps[join].after]
        passes = {name: back for name, back in self._turns.items() if all(back & steps for steps in forward)}
        return self._leading_to([join], passes)

    def turns_back(self, source: str, target: str) -> bool:
        if source not in self.steps:  # a deploy has removed it
            return False
        return self.order.index(target) <= self.order.index(source) and target in self._leading_to([source])

    @cached_property
    def _turns(self) -> dict[str, set[str]]:
        """For each step, those that it goes back to, closing a loop."""
        return {name: {to for to in step.leads_to if self.turns_back(name, to)} for name, step in self.steps.items()}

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
    """`goes_to` is optional, and a Goto can come from any call. So only `return {...}` and None rule one out."""
    if step.goes_to or TRAITS[step.kind].holds_steps:
        return False
    code = getattr(step.function, "__code__", None)
    return code is None or any(
        last.opname == "RETURN_VALUE" and (last.is_jump_target or before.opname not in _DICT_OR_NONE)
        for before, last in pairwise(dis.get_instructions(code))
    )
