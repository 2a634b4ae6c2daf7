"""Every feature that the journal's records and the signals have, and every default, as a format names them."""

import json
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from threadline.journal.checkpoint import Checkpoint
from threadline.logic.engine.signals import SIGNALS


def _parts(annotation):
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _parts(argument)


def records():
    """A checkpoint, and all that it can hold."""
    found = [Checkpoint]
    for record in found:
        record.model_rebuild()
        for field in record.model_fields.values():
            inner = (
                part for part in _parts(field.annotation) if isinstance(part, type) and issubclass(part, BaseModel)
            )
            found += [part for part in dict.fromkeys(inner) if part not in found]
    return found


def default_of(field):
    """As JSON, or None for a field that has none."""
    fixed = not field.is_required() and not field.default_factory
    return json.dumps(to_jsonable_python(field.default, exclude_none=True)) if fixed else None


def features():
    """Each with its default, where it is a field that has one."""
    owners = {record.__name__: record for record in records()}
    owners |= {f"signal {name}": payload for name, (payload, _) in SIGNALS.items()}
    found = dict.fromkeys(owners)
    for owner, model in owners.items():
        for name, field in model.model_fields.items():
            found[f"{owner}.{name}"] = default_of(field)
            choices = [part for part in _parts(field.annotation) if get_origin(part) is Literal]
            found |= dict.fromkeys(f"{owner}.{name}={value}" for part in choices for value in get_args(part))
    return found
