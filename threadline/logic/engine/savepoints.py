"""A hosted framework's state, as entries that hold only what is new."""

from collections.abc import Iterator, Mapping
from typing import Any

from threadline.journal import deltas, entries as e
from threadline.journal.values import same
from threadline.logic.engine.draft import Draft
from threadline.logic.hosting import OTHER_VALUES
from threadline.logic.programs.adapter import Savepoint
from threadline.logic.step import Step


def entries(draft: Draft, savepoint: Savepoint, step: Step | None) -> list[e.Entry]:
    """With no step, for an edit."""
    state, writer = draft.state, step.name if step else "edit"
    before = state.threads[e.MAIN].messages if state.kind == "agent" else []
    messages = list(savepoint.messages) if state.kind == "agent" else []
    pairs = enumerate(zip(before, messages, strict=False))
    keeps = next((index for index, (old, new) in pairs if old != new), min(len(before), len(messages)))
    delta = deltas.diff(state.hosting.saved, savepoint.saved)
    saved = e.Saved(
        framework=draft.hosted.adapter.framework,
        step=step.id if step else None,
        agent=savepoint.agent,
        value=savepoint.saved if delta is None else None,
        delta=delta,
        keeps=keeps,
        messages=messages[keeps:],
        next=list(dict.fromkeys(savepoint.next)),
    )
    if state.kind == "graph":
        return [saved, *_changes(state.values, savepoint.values, writer)]
    shown = {OTHER_VALUES: state.values[OTHER_VALUES]} if OTHER_VALUES in state.values else {}
    return [saved, *_changes(shown, {OTHER_VALUES: dict(savepoint.values)} if savepoint.values else {}, writer)]


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], writer: str) -> Iterator[e.Changed]:
    for field in sorted(before.keys() - after.keys()):
        yield e.Changed(field=field, op="remove", writer=writer)
    for field, new in after.items():
        old = before.get(field)
        if field in before and same(old, new):
            continue
        if old and isinstance(old, list) and isinstance(new, list) and same(new[: len(old)], old):
            yield e.Changed(field=field, op="append", value=new[len(old) :], writer=writer)
        elif old and isinstance(old, dict) and isinstance(new, dict) and list(new)[: len(old)] == list(old):
            merged = {key: item for key, item in new.items() if key not in old or not same(old[key], item)}
            yield e.Changed(field=field, op="merge", value=merged, writer=writer)
        else:
            yield e.Changed(field=field, op="set", value=new, writer=writer)
