"""Bringing a graph's saved state, and writes that other code made, to today's model. Nothing is lost on the way."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from threadline.journal import changes, entries as e
from threadline.logic.engine import migration
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.programs.shape import Misfit, Write
from threadline.logic.programs.spelling import Fields


def fit(draft: Draft) -> None:
    """By the graph's migration, then by defaults, and then with the writes that waited for their fields."""
    state, shape = draft.state, draft.graph.shape
    if not draft.fitted or not shape.matches(state.fields):
        draft.emit_all(_fitting(draft)[0])
        draft.fitted = True
    if state.fields != shape.fields == defined_fields(draft):  # only the spelling is new
        draft.emit(e.Migrated(fields=shape.fields))


def defined_fields(code: Code) -> Fields:
    """Today's fields, spelled as the session's definition spells them."""
    definition, shape = code.state.definition, code.graph.shape
    return shape.short_fields if definition and definition.fields == shape.short_fields else shape.fields


def fitted_values(code: Code) -> dict[str, Any]:
    """The values as `fit` will leave them. A step may be planned by one deploy, and run by the next."""
    state = code.state
    if code.graph.shape.matches(state.fields) and not state.kept_writes:
        return dict(state.values)
    return _fitting(code)[1]


def _fitting(code: Code) -> tuple[list[e.Entry], dict[str, Any]]:
    """The entries that fit the state, and the values after them."""
    state, shape = code.state, code.graph.shape
    entries: list[e.Entry] = []
    values = changes.detached(state.values)
    if not shape.matches(state.fields) or not _valid(code):
        with user_code("The saved state can't be used"):
            after = migration.migrated(code, values)
            kept = migration.to_keep(code, partial(migration.migrated, code), values, after, {})
            if state.fields is None:  # an input that was taken unchecked, whose nested keys may be mistakes
                kept = [path for path in kept if len(path) == 1]
            try:
                made = shape.assign(values, after, "migration", kept)
            except Misfit as misfit:
                raise Misfit(f"{misfit}. Give the field a default, or the graph a `migrate` function") from None
        entries += [e.Migrated(fields=defined_fields(code)), *_applied(values, made)]
    return entries + _merge_kept_writes(code, values), values


def _valid(code: Code) -> bool:
    with user_code("Checking the saved state failed"):
        try:
            code.graph.shape.parse(code.state.values)
        except Misfit:
            return False
    return True


def _applied(values: dict[str, Any], made: list[e.Changed]) -> list[e.Changed]:
    for change in made:
        changes.apply(values, change)
    return made


def _merge_kept_writes(code: Code, values: dict[str, Any]) -> list[e.Entry]:
    """Those whose fields today's model has, in the order in which they were made. `values` takes them in."""
    kept = [
        (write, *migration.redirected(code, values, {write.field: write.value})) for write in code.state.kept_writes
    ]
    waiting = {write.field for write, _, left in kept if left}
    due = [(write, update) for write, update, _ in kept if write.field not in waiting]
    if not due:
        return []
    fields = list(dict.fromkeys(write.field for write, _ in due))
    entries: list[e.Entry] = [e.KeptWritesMerged(fields=fields)]
    for ask, together in groupby(due, key=lambda pair: pair[0].ask):
        writes = [Write(write.writer, _as_update(code, update) if ask else update) for write, update in together]
        with user_code(
            f"The write that was kept for {', '.join(fields)} can't be merged, and an edit would replace it"
        ):
            entries += _applied(values, code.graph.shape.merge(values, writes))
    return entries


def _as_update(code: Code, answers: Mapping[str, Any]) -> dict[str, Any]:
    return {name: code.graph.shape.as_update(name, answer) for name, answer in answers.items()}


def _keep(left: Mapping[str, Any], writer: str, ask: str | None = None) -> list[e.WriteKept]:
    return [e.WriteKept(field=name, value=value, writer=writer, ask=ask) for name, value in left.items()]


def answer_changes(code: Code, ask: str, into: str, value: Any, writer: str) -> list[e.Entry]:
    update, left = migration.redirected(code, code.state.values, {into: value})
    made = code.graph.shape.merge(code.state.values, [Write(writer, _as_update(code, update))])
    return [*made, *_keep(left, writer, ask)]


def update_changes(code: Code, updates: Mapping[str, Mapping[str, Any]], foreign: Collection[str]) -> list[e.Entry]:
    """The effects of a round's updates, by step. `foreign` are the steps that may have run with another model."""
    values, writes, kept = code.state.values, [], []
    for writer, given in updates.items():
        update, left = migration.redirected(code, values, given)
        paths = []
        if writer in foreign:
            written = values | update
            found = migration.to_keep(code, partial(migration.migrated, code), written, written, {})
            paths = [path for path in found if path[0] in update]
        writes.append(Write(writer, update, paths))
        kept += _keep(left, writer)
    return [*code.graph.shape.merge(values, writes), *kept]
