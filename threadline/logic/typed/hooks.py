"""The validators and serializers that a model or a dataclass declares."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, TypeAdapter, WrapValidator

from threadline.logic.typed import hints

_VALIDATED = AfterValidator(lambda value: value)


def _declared(kind: type, *groups: str) -> Iterator[Any]:
    decorators = getattr(kind, "__pydantic_decorators__", None)
    for group in groups if decorators else ():
        yield from getattr(decorators, group).values()


def _for_field(kind: type, name: str, *groups: str) -> list[Any]:
    return [found for found in _declared(kind, *groups) if {name, "*"} & set(found.info.fields)]


def has_validator(kind: type, name: str) -> bool:
    return bool(_for_field(kind, name, "field_validators", "validators"))


def with_validators(kind: type, name: str, hint: Any) -> Any:
    """The field's hint, which shows that it has validators also where they are methods of its class."""
    return Annotated[hint, _VALIDATED] if has_validator(kind, name) else hint


def reads_others(kind: type, name: str, hint: Any) -> bool:
    """Whether a validator of the field is given the fields before it."""
    methods = [(found.func, found.info.mode == "wrap") for found in _for_field(kind, name, "field_validators")]
    annotated = [(item.func, isinstance(item, WrapValidator)) for item in hints.split(hint)[1] if hasattr(item, "func")]
    return bool(_for_field(kind, name, "validators")) or any(
        _required(function) > 1 + wraps for function, wraps in methods + annotated
    )


def _required(function: Callable[..., Any]) -> int:
    with suppress(TypeError, ValueError):  # a built-in may have no signature
        return sum(given.default is given.empty for given in inspect.signature(function).parameters.values())
    return 1


def sees_whole(kind: type) -> bool:
    """Whether the class has code that is given more than one field."""
    if any(_declared(kind, "model_validators", "root_validators")) or hasattr(kind, "__post_init__"):
        return True
    if issubclass(kind, BaseModel) and (kind.__pydantic_post_init__ or kind.__pydantic_custom_init__):
        return True
    return any(reads_others(kind, name, hint) for name, hint in hints.members(kind).items())


def serializes(kind: type, name: str, hint: Any) -> bool:
    return bool(_for_field(kind, name, "field_serializers")) or has_serializer(hints.split(hint)[1])


def serializes_whole(kind: type) -> bool:
    return any(_declared(kind, "model_serializers"))


def has_serializer(metadata: Iterable[Any]) -> bool:
    """A validator passes on its type's own serializer, which is no serializer of the user's."""
    for item in metadata:
        with suppress(Exception):  # it isn't for text, and so is a constraint
            schema = TypeAdapter(Annotated[str, item]).core_schema
            if schema["type"] == "json" or (schema.get("serialization") and schema["type"] != "function-plain"):
                return True
    return False
