"""A graph's rounds: steps run side by side on one state, then their updates merge and the next are chosen."""

from collections.abc import Mapping
from typing import Any

from threadline.journal import entries as e
from threadline.journal.values import plain, revive
from threadline.logic.engine import limits
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.programs.graph import Graph
from threadline.logic.programs.shape import Misfit
from threadline.logic.step import Step


def proceed(draft: Draft) -> None:
    state = draft.state
    if not state.active:
        return
    graph = draft.graph
    fit(draft)
    if not state.routed:
        draft.emit(e.Routed(next=[step.name for step in graph.steps.values() if step.start]))
    if state.round:
        finished = [state.steps[id] for id in state.round]
        if not all(step.result for step in finished):
            return
        _merge(draft, finished)
    _ask_questions(draft)
    for ask, value in list(state.answers.values()):
        with user_code(f"The answer to ask {ask.id} can't be written"):
            changes = answer_changes(draft, ask.into or "", value, ask.tool or "answer")
        draft.emit_all([e.AnswerWritten(ask=ask.id), *changes])
    if state.asking:
        return
    if not state.next:
        draft.emit(e.TurnEnded())
    elif limits.allow(draft, state.graph_steps, graph.limits.steps or limits.GRAPH_STEPS):
        for step in [draft.graph_step(name) for name in state.next]:
            draft.plan("agent" if step.agent else "graph", step.name)


def fit(draft: Draft) -> None:
    """Bring the state to its model's current shape, by the graph's migration and then by defaults."""
    state, shape = draft.state, draft.graph.shape
    if state.fields == shape.fields and (draft.fitted or _valid(draft)):
        draft.fitted = True
        return
    with user_code("The saved state can't be used"):
        try:
            changes = shape.assign(state.values, migrated(draft, state.values), "migration")
        except Misfit as misfit:
            raise Misfit(f"{misfit}. Give the field a default, or the graph a `migrate` function") from None
    draft.emit_all([e.Migrated(fields=shape.fields), *changes])
    draft.fitted = True


def _valid(draft: Draft) -> bool:
    with user_code("Checking the saved state failed"):
        try:
            draft.graph.shape.parse(draft.state.values)
        except Misfit:
            return False
    return True


def migrated(draft: Draft, values: Mapping[str, Any]) -> dict[str, Any]:
    if draft.graph.migrate is None:
        return dict(values)
    with user_code("The graph's migration failed"):
        given = revive(dict(values))
        returned = draft.graph.migrate(given)
        result: dict[str, Any] = plain(dict(given if returned is None else returned))
    return result


def _current(draft: Draft, update: dict[str, Any]) -> dict[str, Any]:
    """An update from before a field was renamed, under today's names: the migration shows where it goes."""
    values, fields = draft.state.values, draft.graph.shape.fields
    old = {name: value for name, value in update.items() if name not in fields}
    if not old or draft.graph.migrate is None:
        return update
    moved = {k: v for k, v in migrated(draft, values | old).items() if k in fields and v != values.get(k)}
    return moved | {name: value for name, value in update.items() if name in fields}


def answer_changes(draft: Draft, into: str, value: Any, writer: str) -> list[e.Changed]:
    shape = draft.graph.shape
    update = {name: shape.as_update(name, item) for name, item in _current(draft, {into: value}).items()}
    return shape.merge(draft.state.values, [(writer, update)])


def _merge(draft: Draft, finished: list[Step]) -> None:
    graph, writes = draft.graph, []
    for step in finished:
        assert step.result is not None
        update = step.result.value or {}
        if step.traits.opens_thread:
            into = draft.graph_step(step.name).into
            if into is None:
                raise Stop(f'Step "{step.name}" was an agent when it ran, and is not one now.')
            update = {into: graph.shape.as_update(into, step.result.value)}
        writes.append((step.name, _current(draft, update)))
    routed = _route(draft, graph, finished)
    with user_code(f"The update of {' and '.join(step.name for step in finished)} can't be merged"):
        changes = graph.shape.merge(draft.state.values, writes)
    draft.emit_all([*changes, routed])


def _route(draft: Draft, graph: Graph[Any], finished: list[Step]) -> e.Routed:
    joins = {name: list(arrived) for name, arrived in draft.state.joins.items()}
    chosen: list[str] = []
    for step in finished:
        goto = step.result.goto if isinstance(step.result, e.Finished) else None
        if goto == []:
            return e.Routed()
        if goto:
            chosen += goto
            continue
        for follower in graph.followers(draft.graph_step(step.name).name):
            joins[follower.name] = list(dict.fromkeys([*joins.get(follower.name, []), step.name]))
    chosen += [name for name, arrived in joins.items() if set(draft.graph_step(name).after) <= set(arrived)]
    order = {name: index for index, name in enumerate(graph.steps)}
    if joins and not chosen:  # the steps that a join still lacks were routed around, and won't come
        chosen.append(min(joins, key=order.__getitem__))
    return e.Routed(
        next=sorted(dict.fromkeys(chosen), key=lambda name: order.get(name, len(order))),
        joins={name: arrived for name, arrived in joins.items() if name not in chosen},
    )


def _ask_questions(draft: Draft) -> None:
    for name, question in list(draft.state.questions):
        draft.ask(
            kind="question",
            cause="step",
            tool=name,
            question=question.text,
            into=question.into,
            within=question.deadline,
            default="answer" if question.has_default else "reject",
            default_value=question.default,
        )
