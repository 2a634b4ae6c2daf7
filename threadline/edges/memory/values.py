"""Checking a memory's namespace, key and value."""

from collections.abc import Sequence
from typing import Any

from threadline.errors import Refused
from threadline.journal.values import clean, dumps, plain

MAX_MEMORY_BYTES = 1024 * 1024  # as JSON
_MAX_NAME_BYTES = 512  # for a key and for a whole namespace


def as_namespace(namespace: object, *, root: bool = False) -> tuple[str, ...]:
    """`root` allows the empty namespace, which is above all others."""
    if isinstance(namespace, str) or not isinstance(namespace, Sequence) or not (namespace or root):
        raise Refused(f'A namespace is a tuple of strings, such as ("customer", "42"), not {namespace!r:.60}.')
    if not all(isinstance(part, str) and part and clean(part) == part for part in namespace):
        raise Refused(f"Each part of a namespace is a string that isn't empty. This one is {namespace!r:.80}.")
    if len("/".join(namespace).encode()) > _MAX_NAME_BYTES:
        raise Refused(f"A namespace can be {_MAX_NAME_BYTES} bytes long. This one is longer: {namespace!r:.60}")
    return tuple(namespace)


def as_key(key: object) -> str:
    """Raises Refused for what can't be a memory's key."""
    if not isinstance(key, str) or not 0 < len(clean(key).encode()) <= _MAX_NAME_BYTES:
        raise Refused(f"A memory's key is a string of 1 to {_MAX_NAME_BYTES} bytes, not {key!r:.60}.")
    return clean(key)


def as_value(value: object) -> Any:
    """A memory's value as plain JSON. Raises Refused if it has no such form, or is too large."""
    try:
        converted = plain(value)
    except ValueError as error:
        raise Refused(f"The memory can't be saved as JSON: {error}.") from None
    if (size := len(dumps(converted).encode())) > MAX_MEMORY_BYTES:
        raise Refused(
            f"The memory is {size} bytes, and the limit is {MAX_MEMORY_BYTES} (1 MiB). Save a reference to it."
        )
    return converted


def label(namespace: Sequence[str], key: str) -> str:
    return "/".join((*namespace, key))
