"""Writes to the state's fields: their effect, and their short form, which leaves out what the state holds already."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from threadline.journal import deltas, entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.values import dumps

FORMAT = 2  # the first that has the short form
MIN_SAVING = 2048  # characters. Less isn't worth locking the first release out of a session.


def apply(values: dict[str, Any], entry: e.Changed) -> None:
    """Give it a whole entry. A field's container is copied on `set` since it then grows in place, and no inner one."""
    match entry.op, entry.value:
        case "set", list() | dict():
            values[entry.field] = entry.value.copy()
        case "append", _ if isinstance(values[entry.field], list):
            values[entry.field] += entry.value if isinstance(entry.value, list) else [entry.value]
        case "append", str():
            values[entry.field] += entry.value
        case "merge", dict() if isinstance(values[entry.field], dict):
            values[entry.field].update(entry.value)
        case "merge", dict():  # into the sentence that stands for a lost value
            pass
        case "remove", _:
            del values[entry.field]
        case _:
            values[entry.field] = entry.value


def detached(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that `apply` can change, or that stays as it is when `apply` changes the original."""
    return {name: value.copy() if isinstance(value, list | dict) else value for name, value in values.items()}


def shortened(entry: e.Changed | e.Finished, values: Mapping[str, Any]) -> e.Changed | e.Finished:
    """A change or a graph step's end, in the short form if that saves enough. `values` are those before it."""
    if (size := len(dumps(entry.value))) <= MIN_SAVING:
        return entry
    delta = deltas.diff(_base(entry, values), entry.value)
    if delta is None or size - len(dumps(delta)) <= MIN_SAVING:
        return entry
    return entry.model_copy(update={"value": None, "delta": delta})


def whole(entry: e.Entry, values: Mapping[str, Any]) -> e.Entry:
    """Undo `shortened`. Whoever reads the `value` of a change, or of a graph step's end, calls this first."""
    if not isinstance(entry, e.Changed | e.Finished) or entry.delta is None:
        return entry
    value = deltas.patch(_base(entry, values), entry.delta)
    if isinstance(entry, e.Finished) and isinstance(value, dict):
        value = detached(value)
    return entry.model_copy(update={"value": value, "delta": None})


def _base(entry: e.Changed | e.Finished, values: Mapping[str, Any]) -> Any:
    return values.get(entry.field) if isinstance(entry, e.Changed) else values


class Expander:
    """Makes a checkpoint's entries whole. Give it every checkpoint of a journal, in order."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, Any]] = defaultdict(dict)  # by frame
        self._frames: dict[str, str] = {}  # of the steps that are not in the session's own

    def expand(self, checkpoint: Checkpoint) -> Checkpoint:
        entries = []
        for stored in checkpoint.entries:
            frame = self._frames.pop(stored.step, e.MAIN) if isinstance(stored, e.Finished) else e.MAIN
            values = self._values[stored.frame if isinstance(stored, e.Changed) else frame]
            entries.append(entry := whole(stored, values))
            if isinstance(entry, e.Changed):
                apply(values, entry)
            elif isinstance(entry, e.Planned) and entry.frame:
                self._frames[entry.step] = entry.frame
        return checkpoint if entries == checkpoint.entries else checkpoint.model_copy(update={"entries": entries})


def expanded(journal: Iterable[Checkpoint]) -> list[Checkpoint]:
    """A journal from its start, with every entry whole."""
    return list(map(Expander().expand, journal))
