"""Typed answers from a model."""

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from threadline.errors import explain
from threadline.journal.values import clean
from threadline.logic.thinking import split_thought

Output = TypeVar("Output", bound=BaseModel)

_THOUGHT = re.compile(r"\s*<(thinking|thought|reasoning)>.*?</\1>|(?!\s*[{\[\"`]).*?</think>", re.DOTALL)
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


def parse_output(model: type[Output], text: str) -> Output:
    """Raises ValidationError. Models that have no JSON mode put reasoning before their answer, or a fence round it."""
    text = split_thought(text)[1]
    if thought := _THOUGHT.match(text):  # no JSON begins so, which allows looser forms than a reply in prose does
        text = text[thought.end() :]
    fenced = _FENCED.fullmatch(text)
    return model.model_validate_json(fenced[1] if fenced else text)


def repair_request(error: ValidationError) -> str:
    return clean(f"That answer doesn't fit the required JSON schema ({explain(error)}). Reply with only the JSON.")
