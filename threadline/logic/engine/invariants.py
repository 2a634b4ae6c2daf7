"""A program's invariants are checked where its code is, and recorded, so that readers need none of it."""

from typing import Any

from threadline.errors import explain
from threadline.journal import entries as e
from threadline.journal.values import brief, clean
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.programs.program import Invariant
from threadline.logic.views import values


def check(draft: Draft) -> None:
    """Raises Stop for one that doesn't return."""
    if not draft.entries or draft.found is None or not draft.found.invariants:
        return
    state = draft.state
    try:
        with user_code("Checking the saved state failed"):
            subject = draft.graph.shape.state(state.values) if state.kind == "graph" else values(state)
    except Stop:  # a state that doesn't fit its model is reported as the session's error
        return
    for number, invariant in enumerate(draft.found.invariants, 1):
        name = getattr(invariant, "__name__", "<lambda>").replace("<lambda>", f"#{number}")
        with user_code(f"The invariant {name} failed"):
            detail = _breach(invariant, subject)
        if detail and name not in draft.state.broken:
            draft.emit(e.InvariantBroken(name=name, detail=brief(clean(detail), 500)))
        elif not detail and name in draft.state.broken:
            draft.emit(e.InvariantMended(name=name))


def _breach(invariant: Invariant, subject: Any) -> str | None:
    """An invariant may return a truth value, or use `assert` and return None."""
    try:
        result = invariant(subject)
        return None if result is None or result else (invariant.__doc__ or "it returned false")
    except Exception as error:
        return explain(error)
