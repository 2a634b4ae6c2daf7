"""Bringing a graph's saved state, and writes that other code made, to today's model. Nothing is lost on the way."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from threadline.journal import changes, entries as e, tags
from threadline.journal.values import same
from threadline.logic.engine import migration, writes
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.programs import assigning
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.shape import Misfit
from threadline.logic.programs.spelling import Fields


def fit(draft: Draft) -> None:
    """By the graph's migration, then by defaults, and then with the writes that waited for their fields."""
    frame, shape = draft.frame, draft.graph.shape
    if frame.owner in draft.unfitted or not shape.matches(frame.fields):
        draft.emit_all(_fitting(draft)[0])
        draft.unfitted.discard(frame.owner)
    if frame.fields != shape.fields == defined_fields(draft):  # only the spelling is new
        draft.emit(e.Migrated(fields=shape.fields))


def defined_fields(code: Code) -> Fields:
    """Today's fields, spelled as the session's definition spells them."""
    definition, shape = code.state.graph_definition(code.frame.graph), code.graph.shape
    return shape.short_fields if definition and definition.fields == shape.short_fields else shape.fields


def fitted_values(code: Code) -> dict[str, Any]:
    """The values as `fit` will leave them. A step may be planned by one deploy, and run by the next."""
    frame = code.frame
    if code.graph.shape.matches(frame.fields) and not frame.kept_writes:
        return dict(frame.values)
    return _fitting(code)[1]


def _fitting(code: Code) -> tuple[list[e.Entry], dict[str, Any]]:
    """The entries that fit the state, and the values after them."""
    frame, shape = code.frame, code.graph.shape
    entries: list[e.Entry] = []
    values = changes.detached(frame.values)
    if not shape.matches(frame.fields) or not _valid(code):
        with user_code("The saved state can't be used"):
            given = migration.to_migrate(code, values)
            after = migration.migrated(code, given)
            kept = migration.to_keep(code, partial(migration.migrated, code), given, after, {})
            try:
                if frame.fields is None:  # an input that was taken unchecked, whose nested keys may be mistakes
                    after = shape.simplest({}, shape.named(tags.untagged(after)), after)
                    kept = [path for path in kept if len(path) == 1 and path[0] in after]
                made = assignments(code, after, "migration", kept, after if frame.fields is None else ())
            except Misfit as misfit:
                raise Misfit(f"{misfit}. Give the field a default, or the graph a `migrate` function") from None
        entries += [e.Migrated(fields=defined_fields(code)), *_applied(values, made)]
    return entries + _merge_kept_writes(code, values), values


def assignments(
    code: Code, wanted: Mapping[str, Any], writer: str, kept: Collection[Path], given: Collection[str]
) -> list[e.Changed]:
    """Defaults that are filled in beside something hidden are marked: they may stand where a renamed key was."""
    saved, holders = code.frame.values, {path[0] for path in kept if len(path) > 1}
    hides = any(len(path) == 1 for path in kept)

    def only_defaults(name: str) -> bool:
        if name in wanted:
            return name in holders and name in saved and same(wanted[name], saved[name])
        return hides and name not in saved

    made = assigning.assign(code.graph.shape, saved, wanted, writer, kept, given)
    return [c.model_copy(update={"writer": e.DEFAULT}) if only_defaults(c.field) else c for c in made]


def _valid(code: Code) -> bool:
    with user_code("Checking the saved state failed"):
        try:
            code.graph.shape.parse(code.frame.values)
        except Misfit:
            return False
    return True


def _applied(values: dict[str, Any], made: list[e.Changed]) -> list[e.Changed]:
    for change in made:
        changes.apply(values, change)
    return made


def _merge_kept_writes(code: Code, values: dict[str, Any]) -> list[e.Entry]:
    """Those whose fields today's model has. `values` takes them in."""
    fields: list[str] = []
    made: list[e.Changed] = []
    pending = writes.of_kept(code)
    for name in dict.fromkeys(write.field for write in pending):
        with user_code(f"The write that was kept for {name} can't be merged, and an edit would replace it"):
            merged, waiting = writes.merge(code, values, [write for write in pending if write.field == name])
        if not waiting:
            fields.append(name)
            made += _applied(values, merged)
    return [e.KeptWritesMerged(fields=fields), *made] if fields else []
