"""The bodies of requests: the keys of the signals that are a sender's to set, and no others."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from threadline.errors import Refused
from threadline.journal import tags
from threadline.journal.records import IfBusy
from threadline.journal.values import dumps, plain
from threadline.logic.chat_form import read_conversation
from threadline.logic.engine import events


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    by: str | None = Field(default=None, max_length=200, description='Who acts, for the journal. Default: "http".')

    @model_validator(mode="before")
    @classmethod
    def _is_plain(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        plain(given)  # for its limit on depth
        try:
            dumps(given).encode()
        except ValueError:
            raise ValueError("JSON has no NaN or Infinity, and UTF-8 has no lone surrogate") from None
        if tags.has_tags(given):
            raise ValueError(f'"{tags.TAG}" is how threadline saves a Python type. Send the plain JSON value')
        return given


def _checked(check: Callable[[Any], object]) -> AfterValidator:
    """What `Session` would refuse whatever the session's state is the body's fault, and gets that status."""

    def validate(value: Any) -> Any:
        try:
            check(value)
        except Refused as error:
            raise ValueError(str(error)) from None
        return value

    return AfterValidator(validate)


Program = Annotated[
    str | None, Field(min_length=1, max_length=200, description="Needed only if the session doesn't exist yet.")
]
MessageId = Annotated[
    str | None, Field(min_length=1, max_length=255, description="One that the session has seen is dropped.")
]


class Breakpoints(Body):
    pause_before: list[str] | None = Field(
        default=None, description="Names of steps or tools. An empty list clears them."
    )
    pause_after: list[str] | None = None


class MessageBody(Breakpoints):
    text: str
    program: Program = None
    message_id: MessageId = None
    images: list[Annotated[str, Field(pattern="^(https?://|data:)")]] = []
    context: dict[str, Any] | None = Field(default=None, description="What tools read as `ctx.context`.")
    if_busy: IfBusy = Field(default="queue", description="During a turn: wait for its end, join it, or end it.")
    history: Annotated[list[dict[str, Any]], _checked(read_conversation)] | None = Field(
        default=None, description="The conversation so far in Chat Completions form, for a session that has none."
    )

    @model_validator(mode="after")
    def _says_something(self) -> "MessageBody":
        if not (self.text.strip() or self.images):
            raise ValueError("a message needs some text, or an image")
        return self


class StartBody(Breakpoints):
    input: dict[str, Any] = {}
    program: Program = None
    message_id: MessageId = None


class NotifyBody(Body):
    event: Annotated[str, Field(min_length=1, max_length=events.MAX_NAME), _checked(events.check_name)]
    value: Any = None
    program: Program = None
    message_id: MessageId = None


class EditBody(Body):
    set: dict[str, Any] = Field(min_length=1)


class ForkBody(Breakpoints):
    new_id: str = Field(min_length=1, max_length=200)
    checkpoint: int | Annotated[str, Field(pattern="^[0-9]{1,12}$")] | None = Field(
        None, description="Default: the last."
    )
    set: dict[str, Any] | None = None
    repeat_effects: bool = Field(default=False, description="Go ahead though the fork may repeat or undo an effect.")


class ResumeBody(Breakpoints):
    skip: bool = Field(default=False, description="Give up the items and undos that have failed.")


class CancelBody(Body):
    reason: str | None = None


class DecisionBody(Body):
    roles: list[str] = []
    asked_at: AwareDatetime | None = Field(
        default=None, strict=False, description="That of the ask which the person saw. Any other ask refuses it."
    )


class ApproveBody(DecisionBody):
    arguments: dict[str, Any] | None = Field(default=None, description="They replace the model's, whole.")


class RejectBody(DecisionBody):
    reason: str | None = None


class AnswerBody(DecisionBody):
    value: Any
