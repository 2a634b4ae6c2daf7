"""A program's invariants are checked where its code is, and recorded, so that readers need none of it."""

from typing import Any

from threadline.errors import explain
from threadline.journal import entries as e
from threadline.journal.values import brief, clean
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.programs.program import Invariant
from threadline.logic.views import values


def check(draft: Draft) -> None:
    """Those of the draft's frame. Raises Stop for one that doesn't return."""
    state, frame = draft.state, draft.frame
    program = draft.graph if frame.owner else draft.found
    if not draft.entries or program is None or not program.invariants:
        return
    if state.maps and not frame.owner and not any(map(_may_matter, draft.entries)):
        return  # or each item would cost as much as the whole list
    try:
        with user_code("Checking the saved state failed"):
            subject = draft.graph.shape.state(frame.values) if state.kind == "graph" else values(state)
    except Stop:  # a state that doesn't fit its model is reported as the session's error
        return
    place = f" in {state.steps[frame.owner].place}" if frame.owner else ""
    for number, invariant in enumerate(program.invariants, 1):
        name = getattr(invariant, "__name__", "<lambda>").replace("<lambda>", f"#{number}") + place
        with user_code(f"The invariant {name} failed"):
            detail = _breach(invariant, subject)
        if detail and name not in state.broken:
            draft.emit(e.InvariantBroken(name=name, detail=brief(clean(detail), 500)))
        elif not detail and name in state.broken:
            draft.emit(e.InvariantMended(name=name))


def _may_matter(entry: e.Entry) -> bool:
    return isinstance(entry, e.Defined | e.Forked | e.Resumed) or (isinstance(entry, e.Changed) and not entry.frame)


def _breach(invariant: Invariant, subject: Any) -> str | None:
    """An invariant may return a truth value, or use `assert` and return None."""
    try:
        result = invariant(subject)
        return None if result is None or result else (invariant.__doc__ or "it returned false")
    except Exception as error:
        return explain(error)
