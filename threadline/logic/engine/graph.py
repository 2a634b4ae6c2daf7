"""A graph's rounds: steps run side by side on one state, then their updates merge and the next are chosen."""

from contextlib import suppress

from threadline.journal import entries as e
from threadline.logic.engine import fitting, invariants, limits, maps, pauses, results, routing, undoing, writes
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.step import Step


def proceed(draft: Draft) -> None:
    """In the draft's frame."""
    frame = draft.frame
    if not draft.state.active:
        if frame.kept_writes:
            with suppress(Stop):  # the next start is refused with the cause
                fitting.fit(draft)
        return
    if frame.aborted:
        undoing.proceed(draft)
        return
    graph = draft.graph
    fitting.fit(draft)
    if not frame.routed:
        draft.emit(e.Routed(next=[step.name for step in graph.steps.values() if step.start]))
    steps = [draft.state.steps[id] for id in frame.round]
    for step in steps:
        maps.refresh(draft, step)
    if steps and all(step.result for step in steps):
        _merge(draft, steps)
    pauses.proceed(draft)
    if frame.round or frame.pauses:
        return
    if frame.owner:
        invariants.check(draft)
    if not frame.next:
        draft.emit(e.Settled(step=frame.owner, cause="graph") if frame.owner else e.TurnEnded())
        return
    max_steps = {graph.name if frame.owner else None: graph.limits.steps or limits.GRAPH_STEPS}
    if limits.allow(draft, frame.graph_steps, max_steps, frame.owner):
        for declared in [draft.graph_step(name) for name in frame.next]:
            draft.plan(declared.kind, declared.name)


def _merge(draft: Draft, finished: list[Step]) -> None:
    pending, routed = results.of_round(draft), routing.route(draft, finished)
    with user_code(f"The update of {' and '.join(step.name for step in finished)} can't be merged"):
        changes = writes.entries(draft, pending)
    draft.emit_all([*changes, routed])
