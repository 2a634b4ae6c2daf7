"""A value in its own JSON form, with aliases, as a model or a person is shown it."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_jsonable_python

from threadline.journal.values import MAX_DEPTH, key_text, plain


def own_json(value: Any, _depth: int = 0, **options: Any) -> Any:
    """`options` are those of pydantic's dumps. Raises ValueError."""
    if _depth > MAX_DEPTH:
        return plain(value, _depth)
    if isinstance(value, BaseModel):
        with suppress(ValueError):  # bytes that aren't text
            return plain(value.model_dump(mode="json", by_alias=True, warnings=False, **options), _depth)
        return plain(value.model_dump(by_alias=True, warnings=False, **options), _depth)
    if is_pydantic_dataclass(type(value)):
        with suppress(ValueError):
            return plain(to_jsonable_python(value, by_alias=True, **options), _depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(zip(map(key_text, value), _each(value.values(), _depth, options), strict=True))
    return _each(value, _depth, options) if isinstance(value, list | tuple | deque) else plain(value, _depth)


def _each(items: Any, depth: int, options: dict[str, Any]) -> list[Any]:
    return [own_json(item, depth + 1, **options) for item in items]
