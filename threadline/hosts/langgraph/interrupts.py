"""Gives each `interrupt()` its own answer, or notes its question."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_TASK_ID
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.types import _interrupt_id
from pydantic import ValidationError

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import questions
from threadline.hosts.langgraph.codec import decode
from threadline.hosts.langgraph.frames import FRAME, Frame
from threadline.hosts.langgraph.messages import latest_calls
from threadline.hosts.langgraph.notes import Question
from threadline.journal.values import dumps, fingerprint, same
from threadline.logic.programs.adapter import Paused

_UNANSWERED = object()
_MAX_CHANGES = 2
_TIME_OR_ID = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d?:\d\d(:\d\d(\.\d+)?)?|\b\d{10}(\d{3})*(\.\d+)?\b|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)


class Interrupts:
    """Of one try at a task. It takes the place of the counter by which `interrupt()` finds its answer."""

    def __init__(self, frame: Frame, config: RunnableConfig) -> None:
        own = config["configurable"]
        self._frame, self._namespace = frame, own["checkpoint_ns"]
        self._resumes = frame.execution.notes.resumes.get(own[CONFIG_KEY_TASK_ID], [])
        self._answers: list[Any] = []
        scratchpad = replace(own[CONFIG_KEY_SCRATCHPAD], interrupt_counter=self._index, resume=self._answers)
        self.config: RunnableConfig = {**config, "configurable": own | {CONFIG_KEY_SCRATCHPAD: scratchpad}}

    @property
    def is_waiting(self) -> bool:
        notes = self._frame.execution.notes
        return any(questions.is_waiting(notes, key) for key in (self._frame.key, self._imported()) if key)

    def _imported(self) -> str | None:
        """The key of the question on which the task had stopped in another saver. Older releases gave all one id."""
        notes = self._frame.execution.notes
        ids = (_interrupt_id(self._namespace, place) for place in (len(self._resumes), 0) if notes.imported)
        return next((id for id in ids if id in notes.questions), None)

    def _index(self) -> int:
        # Applications import `interrupt` by name, so it can't be wrapped, and it passes its arguments to nothing else.
        given = sys._getframe(1).f_locals
        frame = FRAME.get() or self._frame
        frame.check()
        schema = given["adapter"].json_schema() if given["adapter"] else given["response_schema"]
        question = questions.of_interrupt(frame.key, frame.node, given["value"], schema, latest_calls(frame.input))
        with frame.execution.lock:
            answer = self._answer(frame, question)
            if answer is _UNANSWERED:
                frame.pause()
                return sys.maxsize
            self._answers.append(decode(answer, "The answer"))
            return len(self._answers) - 1

    def _answer(self, frame: Frame, question: Question) -> Any:
        execution = frame.execution
        # After a deploy the middleware may ask about other calls, which mustn't get these decisions.
        reviewed = question.reviewed
        key = f"{frame.key} interrupt {fingerprint(reviewed)[:16] if reviewed else frame.count('interrupt')}"
        if execution.notes.imported:
            place = execution.place(f"{frame.task} interrupts", key)
            if place < len(self._resumes):
                return self._resumes[place]
            imported = self._imported() if place == len(self._resumes) else None
            if imported and execution.notes.questions[imported].reviewed == reviewed:
                key = imported
        known = execution.notes.questions.setdefault(key, question)
        frame.last_question, execution.is_changed = key, True
        if known.answered and not reviewed and not _is_same(known, question):
            _ask_changed(frame, key, known, question)
            return _UNANSWERED
        return known.answer if known.answered else _UNANSWERED


def _is_same(known: Question, question: Question) -> bool:
    """A time or an id may be the point of a question, so it is ignored only once it has changed twice."""
    if same(known.value, question.value):
        return True
    before, now = (_TIME_OR_ID.sub("", dumps(asked.value)) for asked in (known, question))
    return known.changes > 0 and before == now


def _ask_changed(frame: Frame, key: str, known: Question, question: Question) -> None:
    is_endless = known.changes >= _MAX_CHANGES
    question.round, question.changes = known.round + 1, 0 if is_endless else known.changes + 1
    question.problem = "The question has changed since it was answered."
    frame.execution.notes.questions[key] = question
    if is_endless:
        raise frame.execution.fail(
            DefinitionError(
                f'"{frame.node}" gives interrupt() another value each time it runs, so no answer holds. '
                "Make that value in an earlier node, a @task or a tool."
            )
        )


@contextmanager
def pausing(frame: Frame) -> Iterator[None]:
    """Around a task's or a tool's code. Whatever came of that after a pause is dropped, and `frame.paused` says so."""
    is_ours = frame.graph and frame.graph.is_ours
    try:
        yield
    except Paused:
        frame.pause()
    except Exception as error:
        if frame.paused:
            return
        if is_ours and isinstance(error, GraphInterrupt):
            _ask_to_go_on(frame, error)
        elif not (is_ours and is_invalid_resume(error) and _ask_again(frame, error)):
            raise
        frame.pause()


def _ask_to_go_on(frame: Frame, error: GraphInterrupt) -> None:
    """One that was raised without `interrupt()` takes no answer."""
    values = [interrupt.value for interrupt in error.args[0]]
    question = questions.of_interrupt(frame.key, frame.node, values[0] if len(values) == 1 else values, None, ())
    with frame.execution.lock:
        known = frame.execution.notes.questions
        before = known.get(key := f"{frame.key} raised")
        known[key] = question.model_copy(update={"takes_answer": False, "round": before.round + 1 if before else 0})
        frame.execution.is_changed = True


def _ask_again(frame: Frame, error: Exception) -> bool:
    with frame.execution.lock:
        question = frame.execution.notes.questions.get(frame.last_question or "")
        if question is None:
            return False
        problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        question.problem = f"The last answer didn't fit: {problem}."
        question.round, question.answered = question.round + 1, False
        frame.execution.is_changed = True
    return True
