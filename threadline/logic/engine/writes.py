"""The writes that wait to be merged into a graph's state: a round's updates, answers, and those kept aside."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from threadline.journal import changes, entries as e
from threadline.journal.records import OpenAsk
from threadline.logic.engine.draft import Code
from threadline.logic.engine.migration import Values
from threadline.logic.engine.old_writes import Carrier
from threadline.logic.programs import merging
from threadline.logic.programs.shape import Write
from threadline.logic.snapshots import Pending


def of_answer(code: Code, ask: OpenAsk, value: Any) -> Pending:
    wait = code.state.waits.open.get(ask.id) or code.frame.pause(ask.id)
    model = (wait and wait.fields) or code.graph.shape.fields
    return Pending(ask.tool or "answer", ask.into or "", value, model, ask.id)


def of_kept(code: Code) -> list[Pending]:
    return [Pending(write.writer, write.field, write.value, None, write.ask) for write in code.frame.kept_writes]


def entries(code: Code, pending: Sequence[Pending]) -> list[e.Entry]:
    """Those that merge the writes into the state, or keep them aside."""
    made, kept = merge(code, code.frame.values, pending)
    return [*made, *(e.WriteKept(field=w.field, value=w.value, writer=w.writer, ask=w.ask) for w in kept)]


def answer_changes(code: Code, ask: OpenAsk, value: Any) -> list[e.Entry]:
    return entries(code, [of_answer(code, ask, value)])


def merge(code: Code, values: Values, pending: Sequence[Pending]) -> tuple[list[e.Changed], list[Pending]]:
    """The effects on values that fit today's model, and the writes for which it has no field."""
    shape = code.graph.shape
    writes: dict[int, list[Write]] = {}  # by id, since two may be equal
    by_model: dict[str, list[Pending]] = defaultdict(list)
    for write in pending:
        if shape.matches(write.model) and write.field in shape.fields:
            value = shape.as_update(write.field, write.value) if write.ask else write.value
            writes[id(write)] = [Write(write.writer, {write.field: value})]
        else:
            by_model[repr(write.model or write.field)].append(write)
    made: list[e.Changed] = []
    kept: list[Pending] = []
    for group in by_model.values():
        values = changes.detached(values)
        taken = {name for given in writes.values() for write in given for name in write.update} - shape.reducers.keys()
        carrier = Carrier(code, values, group)
        for change in carrier.carry(taken | {change.field for change in made if group[0].model}):
            changes.apply(values, change)
            made.append(change)
        writes |= carrier.passed
        kept += carrier.kept
    in_order = [write for given in pending for write in writes.get(id(given), ())]
    return made + merging.merge(shape, values, in_order), kept
