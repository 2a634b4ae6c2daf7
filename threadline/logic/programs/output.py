"""Typed answers from a model."""

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from threadline.errors import explain
from threadline.journal.values import clean

Output = TypeVar("Output", bound=BaseModel)

_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


def parse_output(model: type[Output], text: str) -> Output:
    """Raises ValidationError. Models that have no JSON mode often put a code fence round their answer."""
    fenced = _FENCED.fullmatch(text)
    return model.model_validate_json(fenced[1] if fenced else text)


def repair_request(error: ValidationError) -> str:
    return clean(f"That answer doesn't fit the required JSON schema ({explain(error)}). Reply with only the JSON.")
