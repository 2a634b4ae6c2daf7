"""The bodies of requests: the keys of the signals that are a sender's to set, and no others."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import HTTPException
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from threadline.errors import Refused
from threadline.journal import tags
from threadline.journal.records import IfBusy
from threadline.journal.values import MAX_DEPTH, dumps
from threadline.logic import labels
from threadline.logic.chat_form import read_conversation
from threadline.logic.engine import events

MAX_VALUES = 2_000_000  # in a body. Sending takes time by their number, not by their size.
_MAX_KEYS = 100  # far more than any route takes


def _check_shape(given: dict[str, Any]) -> None:
    if len(given) > _MAX_KEYS:  # or each would get an error of its own
        raise ValueError(f"it has {len(given):,} keys, and the route takes only those in openapi.json")
    level: list[Any] = [given]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        level = [
            part
            for value in level
            if isinstance(value, (dict, list))
            for part in (value.values() if isinstance(value, dict) else value)
        ]
        if (count := count + len(level)) > MAX_VALUES:
            raise HTTPException(413, f"The body has over {MAX_VALUES:,} values. Send a reference to what is large.")
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    by: str | None = Field(default=None, max_length=200, description='Default: who signed in, else "http".')

    @model_validator(mode="before")
    @classmethod
    def _is_plain(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        _check_shape(given)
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


# Lists fail fast: an error for each of a million items takes a gigabyte.
Names = Annotated[list[str], Field(fail_fast=True)]
Program = Annotated[
    str | None, Field(min_length=1, max_length=200, description="Needed only if the session doesn't exist yet.")
]
MessageId = Annotated[
    str | None, Field(min_length=1, max_length=255, description="One that the session has seen is dropped.")
]
Labels = Annotated[
    dict[str, Any],  # or each of a million wrong values would get an error
    _checked(labels.checked),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": labels.MAX_LABELS}),
    Field(description="A new session gets them. One that exists must have them."),
]


class Breakpoints(Body):
    pause_before: Names | None = Field(default=None, description="Names of steps or tools. An empty list clears them.")
    pause_after: Names | None = None


class MessageBody(Breakpoints):
    text: str
    program: Program = None
    labels: Labels = {}
    message_id: MessageId = None
    images: Annotated[list[Annotated[str, Field(pattern="^(https?://|data:)")]], Field(fail_fast=True)] = []
    context: dict[str, Any] | None = Field(default=None, description="What tools read as `ctx.context`.")
    if_busy: IfBusy = Field(default="queue", description="During a turn: wait for its end, join it, or end it.")
    history: Annotated[list[dict[str, Any]], Field(fail_fast=True), _checked(read_conversation)] | None = Field(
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
    labels: Labels = {}
    message_id: MessageId = None


class NotifyBody(Body):
    event: Annotated[str, Field(min_length=1, max_length=events.MAX_NAME), _checked(events.check_name)]
    value: Any = None
    program: Program = None
    labels: Labels = {}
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
    roles: Names = []
    asked_at: AwareDatetime | None = Field(
        default=None, strict=False, description="That of the ask which the person saw. Any other ask refuses it."
    )


class ApproveBody(DecisionBody):
    arguments: dict[str, Any] | None = Field(default=None, description="They replace the model's, whole.")


class RejectBody(DecisionBody):
    reason: str | None = None


class AnswerBody(DecisionBody):
    value: Any
