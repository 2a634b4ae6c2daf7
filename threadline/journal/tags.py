"""Tags: what a saved value says of its Python type, where JSON and the declared type together don't settle it.

An object takes the tag as one more key. Any other value is wrapped, under `VALUE`. docs/format.md lists them.
"""

from collections.abc import Iterator
from typing import Any

from threadline.journal.values import ATOMS, key_text

TAG, VALUE, ZONE, PRIVATE = "$python", "$value", "$zone", "$private"
KEYS = frozenset({TAG, VALUE, ZONE, PRIVATE})
OF = "$of"  # in a write that is taken as it is: the name of the class that validated it

AS_IS = "as is"  # it has been validated, and validating it again would change it
SAVED = "saved"  # in a write: a field's value in the form that the state holds
GIVEN = "given"  # of an argument with no saved form: what the model sent, which is validated when it runs
PAIRS = "dict"  # a list of keys with their values
UNSAVED = "unsaved"  # in a write: it has no form that comes back equal

FEATURE, FORMAT = "tagged value", 2  # in `formats.FORMATS`


def wrapped(tag: str, value: Any) -> dict[str, Any]:
    return {TAG: tag, VALUE: value}


def tag_of(value: Any) -> str | None:
    """None too for a user's own key of that name, which release 1.0 may have saved."""
    if not isinstance(value, dict) or not isinstance(tag := value.get(TAG), str):
        return None
    return tag if VALUE in value or tag == AS_IS or ":" in tag else None


def is_wrapped(value: Any) -> bool:
    return tag_of(value) is not None and VALUE in value


def has_tags(value: Any) -> bool:
    if isinstance(value, dict):
        return tag_of(value) is not None or (
            not ATOMS.issuperset(map(type, value.values())) and any(map(has_tags, value.values()))
        )
    return isinstance(value, list) and not ATOMS.issuperset(map(type, value)) and any(map(has_tags, value))


def tags_in(value: Any) -> Iterator[str]:
    if has_tags(value):
        yield from filter(None, [tag_of(value)])
        for part in value.values() if isinstance(value, dict) else value:
            yield from tags_in(part)


def untagged(value: Any) -> Any:
    """A copy as readers are given it."""
    if isinstance(value, list):
        return [untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_wrapped(value):
        return {key: untagged(item) for key, item in value.items() if key not in KEYS or not tag_of(value)}
    inner = untagged(value[VALUE])
    return {key_text(key): item for key, item in inner} if value[TAG] == PAIRS else inner


class _Bearer:
    """A value that remembers the wrapper which it was taken out of."""

    wrapper: dict[str, Any]


_BEARERS = {kind: type(kind.__name__, (kind, _Bearer), {}) for kind in (str, int, float, list, dict)}


def unwrapped(value: Any) -> Any:
    """For a migration, which expects plain values. `rewrapped` gives back the tags of those that it only moved."""
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_wrapped(value):
        return {key: unwrapped(item) for key, item in value.items()}
    if type(inner := untagged(value)) not in _BEARERS:
        return inner
    bearer = _BEARERS[type(inner)](inner)
    bearer.wrapper = value
    return bearer


def rewrapped(value: Any) -> Any:
    if isinstance(value, _Bearer) and value == untagged(value.wrapper):
        return value.wrapper
    if isinstance(value, list):
        return [rewrapped(item) for item in value]
    return {key: rewrapped(item) for key, item in value.items()} if isinstance(value, dict) else value
