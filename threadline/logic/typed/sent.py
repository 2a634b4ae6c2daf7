"""What a sender adds to a value's JSON. It doesn't know the declared types, so the worker decides what is needed."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from threadline.journal import tags
from threadline.journal.values import key_text
from threadline.logic.typed import hints
from threadline.logic.typed.exact import fields_of, is_default, tagged


class _Instance(dict[str, Any]):
    """The fields of a model or a dataclass, which its class may have validated."""

    def __init__(self, record: Any) -> None:
        self.kind, held = type(record), fields_of(record)
        if isinstance(record, BaseModel):
            unset = held.keys() - record.model_fields_set
            held = {k: v for k, v in held.items() if k not in unset or not is_default(self.kind, k, v)}
        super().__init__(held)


def as_input(given: Any) -> Any:
    """A graph's input may be an instance of its state's class."""
    return _Instance(given) if hints.is_record(type(given)) else given


def exact_form(value: Any, bare: Any, by_field: bool = True) -> Any:
    """The value with tags, or None if it needs none. `bare` is its plain form."""
    if by_field and isinstance(value, Mapping):
        form = {key_text(name): tagged(item, bare[key_text(name)]) for name, item in value.items()}
    else:
        form = tagged(value, bare)
    if isinstance(value, _Instance) and (hints.field_infos(value.kind) or hasattr(value.kind, "__post_init__")):
        form = {name: tags.wrapped(tags.AS_IS, item) | {tags.OF: value.kind.__name__} for name, item in form.items()}
    return form if tags.has_tags(form) and not tags.has_tags(bare) else None
