"""What the fold remembers of a graph's earlier state models."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from threadline.journal import entries as e
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.spelling import Fields


@dataclass(frozen=True)
class Pending:
    """A write of one field, as it was made."""

    writer: str
    field: str
    value: Any
    model: Fields | None  # that of the code which made it. None for one that was kept aside.
    ask: str | None = None  # if the value is an answer


@dataclass(frozen=True)
class Snapshot:
    """The state just before a migration."""

    fields: Fields | None  # the model that it was fitted to
    types: Fields  # those of its hidden fields too
    values: dict[str, Any]
    defaults: list[Path]  # filled in, and not written since
    since: list[Pending] = field(default_factory=list)  # that model's writes which were merged after the migration


def defaults_after(marks: list[Path], values: dict[str, Any], change: e.Changed) -> list[Path]:
    """The places in a field that hold only a default, from those before a change to it."""
    if change.writer == e.DEFAULT:
        return [*marks, *_added_keys(values, {change.field: change.value}, ())]
    if change.op == "append":
        return [path for path in marks if len(path) > 1]
    if change.op == "merge":
        return [path for path in marks if len(path) > 1 and path[1] not in change.value]
    return []


def _added_keys(before: Any, after: Any, path: Path) -> Iterator[Path]:
    """At any depth, the keys that only `after` has."""
    if isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip(before, after, strict=False)):
            yield from _added_keys(old, new, (*path, index))
    elif isinstance(before, dict) and isinstance(after, dict):
        for key, item in after.items():
            yield from _added_keys(before[key], item, (*path, key)) if key in before else [(*path, key)]
