"""Which format a record needs, and reading what other releases wrote. docs/format.md has the rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from threadline.errors import NewerFormat

Document = dict[str, Any]

SIGNAL_STAMP = "$format"  # the key in a signal's payload


@dataclass(frozen=True)
class Format:
    """What a format adds to the one before.

    adds: its features, each of which an older release would misread. They are named as in "Waited" (a record),
        "OpenAsk.count" (a field that isn't at its default), "Planned.kind=map" (a value of a field),
        "signal notify" and "signal approve.roles".
    upgrade: turns an entry of the format before into one of this. It must leave alone what is right already,
        since a new entry that uses no feature of this format is stamped with an older one.
    """

    adds: frozenset[str] = frozenset()
    upgrade: Callable[[Document], Document] | None = None


FORMATS: dict[int, Format] = {1: Format()}


def latest() -> int:
    """The highest format that this release reads."""
    return max(FORMATS)


def features(value: object) -> Iterator[str]:
    """Those that a record, or a list of records, uses. Users' own values are plain JSON, and use none."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from features(item)
    elif isinstance(value, BaseModel):
        fields = type(value).model_fields
        given = {name: item for name, item in value if item != fields[name].default}
        yield from _features(type(value).__name__, given)
        yield from features([item for name, item in given.items() if fields[name].annotation is not Any])


def signal_features(name: str, payload: Mapping[str, Any]) -> Iterator[str]:
    return _features(f"signal {name}", payload)


def _features(owner: str, fields: Mapping[str, Any]) -> Iterator[str]:
    yield owner
    for name, value in fields.items():
        yield f"{owner}.{name}"
        if isinstance(value, str) and len(value) <= 64:
            yield f"{owner}.{name}={value}"


def newer_features(used: Iterable[str], than: int = 1) -> dict[str, int]:
    """Those of the features that came after a format, each with its own."""
    added = {feature: number for number, format in FORMATS.items() if number > than for feature in format.adds}
    return {feature: added[feature] for feature in used if feature in added} if added else {}


def lowest(used: Iterable[str]) -> int:
    """The lowest format that has all these features."""
    return max(newer_features(used).values(), default=1)


def stamp(value: object) -> Document:
    """The key to put in a record's JSON. Format 1 has none, except in a checkpoint."""
    number = lowest(features(value))
    return {"format": number} if number > 1 else {}


def require(number: int, what: str) -> None:
    if number > latest():
        raise NewerFormat(
            f"{what} in format {number}, and this threadline reads up to format {latest()}. Upgrade threadline."
        )


def upgraded(entries: list[Document], number: int) -> list[Document]:
    """Entries that were stamped with a format, as the latest has them."""
    for later, format in sorted(FORMATS.items()):
        if later > number and format.upgrade:
            entries = [format.upgrade(entry) for entry in entries]
    return entries
