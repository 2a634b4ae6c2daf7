"""A graph's rounds: steps run side by side on one state, then their updates merge and the next are chosen."""

from contextlib import suppress

from threadline.journal import entries as e
from threadline.logic.engine import fitting, limits, routing, writes
from threadline.logic.engine.draft import Draft, Stop, user_code
from threadline.logic.step import Step


def proceed(draft: Draft) -> None:
    state = draft.state
    if not state.active:
        if state.kept_writes:
            with suppress(Stop):  # the next start is refused with the cause
                fitting.fit(draft)
        return
    graph = draft.graph
    fitting.fit(draft)
    if not state.routed:
        draft.emit(e.Routed(next=[step.name for step in graph.steps.values() if step.start]))
    if state.round:
        finished = [state.steps[id] for id in state.round]
        if not all(step.result for step in finished):
            return
        _merge(draft, finished)
    _ask_questions(draft)
    for ask, value in list(state.answers.values()):
        with user_code(f"The answer to ask {ask.id} can't be written"):
            changes = writes.answer_changes(draft, ask, value)
        draft.emit_all([e.AnswerWritten(ask=ask.id), *changes])
    if state.asking:
        return
    if not state.next:
        draft.emit(e.TurnEnded())
    elif limits.allow(draft, state.graph_steps, graph.limits.steps or limits.GRAPH_STEPS):
        for step in [draft.graph_step(name) for name in state.next]:
            draft.plan("agent" if step.agent else "graph", step.name)


def _merge(draft: Draft, finished: list[Step]) -> None:
    pending, routed = writes.of_round(draft), routing.route(draft, finished)
    with user_code(f"The update of {' and '.join(step.name for step in finished)} can't be merged"):
        changes = writes.entries(draft, pending)
    draft.emit_all([*changes, routed])


def _ask_questions(draft: Draft) -> None:
    for step in list(draft.state.questions):
        assert isinstance(step.result, e.Finished) and step.result.question
        question = step.result.question
        draft.ask(
            kind="question",
            cause="step",
            tool=step.name,
            question=question.text,
            into=question.into,
            within=question.deadline,
            default="answer" if question.has_default else "reject",
            default_value=question.default,
        )
