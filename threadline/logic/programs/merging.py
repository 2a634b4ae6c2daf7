"""Merging updates into a graph's state, as the smallest effects."""

import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from threadline.journal import tags
from threadline.journal.entries import Changed
from threadline.journal.values import plain, same
from threadline.logic.programs import hidden, reducers
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.shape import Shape, Values, Write
from threadline.logic.typed.fields import Misfit

Source = tuple[Any, Any]  # a value with its hidden keys, and without them


def merge(shape: Shape, values: Values, writes: Sequence[Write]) -> list[Changed]:
    """The effects of updates that were made side by side, merged in order."""
    with shape.fitting():
        return _merge(shape, shape.without_past(values), writes)


def _merge(shape: Shape, values: dict[str, Any], writes: Sequence[Write]) -> list[Changed]:
    # For each field with hidden keys: its values that have them, each beside what the model sees of it.
    sources: dict[str, list[Source]] = defaultdict(list)
    seen: dict[str, Any] = {}
    if paths := shape.hidden_keys(values):
        seen = shape.forms(shape.parse(values), {str(path[0]) for path in paths}, values)
        sources.update({name: [(values[name], form)] for name, form in seen.items()})
    totals = reducers.Totals(shape.typed, shape.rules, values | seen)
    owners: dict[str, str] = {}
    written: list[tuple[str, str, Any, list[Source]]] = []  # with the field's value, or a log's new items
    for writer, update, kept in writes:
        shape.check_known(update)
        for name, form in hidden.without(dict(update), kept).items():
            if name not in shape.reducers and owners.setdefault(name, writer) != writer:
                raise Misfit(
                    f'"{owners[name]}" and "{writer}" both wrote "{name}", which has no reducer. '
                    f"Give it one, as in Annotated[list[str], operator.add], or let one step write it"
                )
            written.append(
                (writer, name, _write(shape, totals, name, form), _source(shape, values, update, name, kept))
            )
    final = _final(shape, totals)
    changes: list[Changed] = []
    known = dict(values)  # each field as the effects so far leave it
    last = {name: index for index, (_, name, *_) in enumerate(written)}
    for index, (writer, name, after, own) in enumerate(written):
        sources[name][:0] = own
        if _is_log(shape, name, values):
            changes += [Changed(field=name, op="append", value=_carried(own, after), writer=writer)] * bool(after)
            continue
        adds, before = shape.reducers.get(name) is operator.add, seen.get(name)
        if index == last[name]:
            after = final[name]
        elif after is None:
            continue
        elif adds and isinstance(after, list) and isinstance(final[name], list):
            after = final[name][: len(after)]
        if adds and isinstance(before, list) and isinstance(after, list) and after[: len(before)] == before:
            # What is added comes last, however much it looks like what is there.
            seen[name], after = after, known[name] + _carried(own, after[len(before) :])
        else:
            after = _carried(sources[name], after)
        if change := _effect(name, known.get(name), after, writer, name in shape.reducers):
            changes.append(change)
        known[name] = after
    return changes


def _is_log(shape: Shape, name: str, values: Values) -> bool:
    return name in shape.logs and isinstance(values.get(name), list)


def _write(shape: Shape, totals: reducers.Totals, name: str, form: Any) -> Any:
    """The field's form after the write. For a log, only its new items are validated, and given."""
    if name not in totals.given and _is_log(shape, name, totals.saved):
        if not isinstance(tags.untagged(form), list):
            raise Misfit(f'"{name}" is a list, so what is added to it must be a list')
        added = shape.typed.outcome(name, form, totals.saved)
        totals.saved[name] = totals.saved[name] + added
        return added
    totals.write(name, form)
    if name not in totals.given:
        return totals.saved[name]
    with suppress(ValueError):  # it is recorded only as a step on the way to the last write's
        return plain(totals.given[name]) if name in shape.reducers else None
    return None


def _final(shape: Shape, totals: reducers.Totals) -> dict[str, Any]:
    saved = {name: form for name, form in totals.saved.items() if name not in totals.given}
    state = shape.typed.validate(totals.given, saved)
    return saved | shape.typed.save_all(state, totals.given, saved)


def _source(shape: Shape, values: Values, update: Values, name: str, kept: Collection[Path]) -> list[Source]:
    paths = [path[1:] for path in kept if path[0] == name]
    if not paths or not (typed := shape.tolerating({**values, name: update[name]})):
        return []
    # With no default, which may stand for a renamed key.
    return [(update[name], shape.forms(typed, [name], values)[name])]


def _carried(sources: Sequence[Source], written: Any) -> Any:
    for saved, seen in sources:
        written = hidden.carried(saved, seen, written)
    return written


def _effect(name: str, before: Any, after: Any, writer: str, reduced: bool) -> Changed | None:
    """The smallest effect that turns one plain value into the other."""
    if before and type(before) is type(after) and before != after and not tags.is_wrapped(after):
        grows = isinstance(after, list) or (isinstance(after, str) and reduced)
        if grows and same(after[: len(before)], before):
            return Changed(field=name, op="append", value=after[len(before) :], writer=writer)
        if isinstance(after, dict) and list(after)[: len(before)] == list(before) and "$bytes" not in after:
            news = {key: item for key, item in after.items() if key not in before or not same(before[key], item)}
            return Changed(field=name, op="merge", value=news, writer=writer)
    if isinstance(after, list | dict) and same(before, after):
        return None
    return Changed(field=name, op="set", value=after, writer=writer)
