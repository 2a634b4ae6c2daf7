"""What an attempt at a hosted step takes from the session's state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from threadline.errors import DefinitionError
from threadline.journal.entries import MAIN
from threadline.journal.records import Message
from threadline.journal.values import revive
from threadline.logic.engine.draft import Code
from threadline.logic.programs.hosted import Hosted
from threadline.logic.step import Step


@dataclass(frozen=True)
class KnownCall:
    key: str
    step: str
    name: str
    call_id: str | None
    arguments: tuple[dict[str, Any] | None, ...]  # all that it has had, from the model and from approvers
    ahead: bool
    is_used: bool  # it has had an attempt
    is_unsteady: bool  # it came in place of a call with other arguments

    @classmethod
    def of(cls, step: Step) -> "KnownCall":
        planned = step.planned
        assert planned.inline
        return cls(
            key=planned.inline.key,
            step=step.id,
            name=step.name,
            call_id=planned.call_id,
            arguments=(planned.arguments, *step.asked_with, step.arguments),
            ahead=planned.inline.ahead,
            is_used=bool(step.attempts),
            is_unsteady=planned.inline.instead_of is not None,
        )


@dataclass(frozen=True)
class Start:
    """It stands in for the step's job until whoever runs the attempt has given it a way to the journal."""

    program: Hosted
    saved: Any
    saves: int
    begins: bool
    imported: bool
    messages: Sequence[Message]
    input: Mapping[str, Any]
    calls: Sequence[KnownCall]

    @classmethod
    def of(cls, code: Code) -> "Start":
        state, hosting = code.state, code.state.hosting
        thread = state.threads.get(MAIN) if hosting.begins else None
        return cls(
            program=code.hosted,
            saved=hosting.saved,
            saves=hosting.saves,
            begins=hosting.begins,
            imported=hosting.imported,
            messages=thread.messages[hosting.known :] if thread else [],
            input=revive(hosting.input),
            calls=[KnownCall.of(step) for step in state.hosted_calls() if not step.planned.guards],
        )

    async def __call__(self, *_: object) -> NoReturn:
        raise DefinitionError(f'"{self.program.name}" is hosted, and its steps run only in a session.')
