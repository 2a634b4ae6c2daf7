"""Typed answers from a model."""

import re
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from threadline.errors import explain
from threadline.journal.values import clean, loads, plain, revive
from threadline.logic.thinking import split_thought
from threadline.logic.typed.outside import own_json

Output = TypeVar("Output", bound=BaseModel)

_THOUGHT = re.compile(r"\s*<(thinking|thought|reasoning)>.*?</\1>|(?!\s*[{\[\"`]).*?</think>", re.DOTALL)
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


def parse_output(model: type[Output], text: str) -> Output:
    """Raises ValidationError."""
    return model.model_validate_json(_json_in(text))


def as_output(answer: BaseModel, text: str) -> Any:
    """Its JSON, with the keys that its own class reads: `Box(**view.output)` must give it back."""
    model, by_name, by_alias = type(answer), plain(answer), own_json(answer, round_trip=True)

    def read(form: Any, **options: Any) -> Any:
        with suppress(Exception):
            return plain(model.model_validate(revive(form), strict=False, **options))

    wanted = read(by_name, by_name=True, by_alias=False)
    forms = (by_name, by_alias, loads(_json_in(text)))  # the last for aliases that serve only for validation
    return next((form for form in forms if read(form) == wanted), by_alias)


def _json_in(text: str) -> str:
    """Models that have no JSON mode put reasoning before their answer, or a fence round it."""
    text = split_thought(text)[1]
    if thought := _THOUGHT.match(text):  # no JSON begins so, which allows looser forms than a reply in prose does
        text = text[thought.end() :]
    fenced = _FENCED.fullmatch(text)
    return fenced[1] if fenced else text


def repair_request(error: ValidationError) -> str:
    return clean(f"That answer doesn't fit the required JSON schema ({explain(error)}). Reply with only the JSON.")
