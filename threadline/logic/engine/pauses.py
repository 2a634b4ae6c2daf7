"""Opening the wait for an `Ask`, a `Wait` or a `Sleep` that a step returned, and writing its answer."""

from typing import Any

from threadline.journal import entries as e
from threadline.journal.values import brief, same
from threadline.logic.engine import events, votes, writes
from threadline.logic.engine.draft import Draft, user_code
from threadline.logic.step import Step
from threadline.logic.waits import Wait


def proceed(draft: Draft) -> None:
    """For the merged steps of the draft's frame."""
    frame = draft.frame
    _write_answers(draft)
    for wait in list(frame.pauses):
        if wait.ask and votes.is_outdated(frame, wait):
            draft.emit(e.Decided(ask=wait.ask.id, verdict="withdraw", reason="What it covers has changed."))
        if wait.ask is None:
            _open_for_frame(draft, wait)
    _write_answers(draft)


def _write_answers(draft: Draft) -> None:
    for ask, value in draft.frame.answered():
        with user_code(f"The answer to ask {ask.id} can't be written"):
            changes = writes.answer_changes(draft, ask, value)
        draft.emit_all([e.AnswerWritten(ask=ask.id), *changes])


def _open_for_frame(draft: Draft, wait: Wait) -> None:
    assert wait.question
    details: dict[str, Any] = {"tool": wait.asker}
    if wait.question.covers:
        covered = draft.frame.covered(wait)
        details |= {"covers": list(covered), "arguments": covered}
        if wait.first_shown is not None and not same(covered, wait.first_shown):  # the step's words may be out of date
            details["question"] = f"This has changed to {brief(covered, 300)} since it was asked: {wait.question.text}"
    if wait.again:  # the graph has gone on by the first answer, so this one can only confirm it
        details |= {"kind": "approval", "cause": "changed", "into": None, "default": "reject"}
    _open(draft, wait.question, details)


def open_for_result(draft: Draft, step: Step) -> None:
    """For a tool or an item."""
    assert step.question
    question = step.question
    by_message = draft.state.kind == "agent" and question.kind == "question" and question.approvers is None
    by_message &= not step.traits.pauses  # which may be an approval, and so not the customer's to give
    _open(draft, question, {"step": step.id, "tool": step.name, "arguments": step.arguments, "by_message": by_message})


def _open(draft: Draft, question: e.Question, details: dict[str, Any]) -> None:
    usual = {
        "kind": question.kind,
        "cause": "step",
        "question": question.text,
        "into": question.into,
        "event": question.event,
        "deadline": question.until,
        "default": "answer" if question.has_default else "approve" if question.kind == "sleep" else "reject",
        "default_value": question.default,
    }
    within = None if question.until else question.deadline
    events.take_kept(draft, draft.ask(within=within, approvers=question.approvers, **usual | details))
