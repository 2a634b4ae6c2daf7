"""A plain value, told as its difference from another. docs/format.md has the form."""

import marshal
from collections.abc import Iterator
from itertools import chain
from typing import Any

from threadline.journal.values import same

Delta = dict[str, Any]
Part = list[int] | dict[str, Any]

LOST = "[threadline: a value was lost with its store, and this one was made from it]"

_MIN_CHARACTERS = 64  # a shorter value is no longer than a reference to it
_MAX_DEPTH = 20  # a delta is three times as deep as its value, and pydantic's depth is limited
_MAX_SEARCHES = 200  # each may read the whole text


def diff(base: Any, value: Any, depth: int = 0) -> Delta | None:
    """None where the two have nothing in common."""
    if type(base) is not type(value) or depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        found = _dict_parts(base, value, depth)
    elif isinstance(value, list):
        found = _list_parts(base, value, depth)
    elif isinstance(value, str):
        found = _text_parts(base, value)
    else:
        return None
    parts = _joined(found)
    return None if all("new" in part for part in parts) else {"of": len(base), "parts": parts}


def patch(base: Any, delta: Any) -> Any:
    """Undo `diff`. Neither is changed, and the result shares inner values with both."""
    # Either may hold the sentence that stands for a large value which is gone.
    if not (isinstance(delta, dict) and isinstance(base, str | list | dict) and isinstance(delta["parts"], list)):
        return LOST
    if len(base) != delta["of"]:
        return LOST
    items = list(base.items()) if isinstance(base, dict) else base
    pieces: list[Any] = []
    for part in delta["parts"]:
        match part:
            case [start, stop]:
                pieces.append(items[start:stop])
            case {"new": new} if type(new) is type(base):
                pieces.append(new.items() if isinstance(new, dict) else new)
            case {"at": str(key), "delta": inner} if isinstance(base, dict) and key in base:
                pieces.append([(key, patch(base[key], inner))])
            case {"at": int(index), "delta": inner} if isinstance(base, list):
                pieces.append([patch(base[index], inner)])
            case _:
                return LOST
    return "".join(pieces) if isinstance(base, str) else type(base)(item for piece in pieces for item in piece)


def _joined(parts: Iterator[Part]) -> list[Part]:
    joined: list[Part] = []
    for part in parts:
        last = joined[-1] if joined else None
        if isinstance(part, list) and isinstance(last, list) and last[1] == part[0]:
            last[1] = part[1]
        elif isinstance(part, dict) and isinstance(last, dict) and "new" in part and "new" in last:
            (last["new"].update if isinstance(last["new"], dict) else last["new"].extend)(part["new"])
        else:
            joined.append(part)
    return joined


def _inner(base: Any, value: Any, depth: int) -> Delta | None:
    delta = diff(base, value, depth + 1) if _size(value, _MIN_CHARACTERS) >= _MIN_CHARACTERS else None
    return delta if delta and (size := len(repr(delta))) < _size(value, size + 1) else None


def _size(value: Any, enough: int) -> int:
    """About as long as it is written. A large value isn't read past `enough`."""
    if not isinstance(value, list | dict):
        return len(value) + 2 if isinstance(value, str) else len(repr(value))
    size = 0
    for part in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
        if (size := size + 2 + _size(part, enough - size)) >= enough:
            break
    return max(size, 2)


def _text(value: Any) -> bytes:
    """Alike for values that are written alike, and several times quicker to make than JSON."""
    try:
        return marshal.dumps(value, 2)  # later versions depend on which objects are shared
    except ValueError:
        return repr(value).encode()


def _dict_parts(base: dict[str, Any], value: dict[str, Any], depth: int) -> Iterator[Part]:
    places = {key: index for index, key in enumerate(base)}
    for key, item in value.items():
        if key in base and same(base[key], item):
            yield [places[key], places[key] + 1]
        elif key in base and (delta := _inner(base[key], item, depth)):
            yield {"at": key, "delta": delta}
        else:
            yield {"new": {key: item}}


def _list_parts(base: list[Any], value: list[Any], depth: int) -> Iterator[Part]:
    # A few items for a long log are compared with its end only, so that they cost the same however long it is.
    first = max(0, len(base) - 16 * len(value))
    texts = {index: _text(base[index]) for index in range(first, len(base))}
    places = {text: index for index, text in reversed(texts.items())}
    following, skipped = first, 0  # the item after the last that was used, and how many new ones came since
    for item in value:
        text = _text(item)
        likely = [index for index in dict.fromkeys((following, following + skipped, len(base) - 1)) if index in texts]
        found = next((index for index in likely[:2] if texts[index] == text), places.get(text))
        part: Part | None = None if found is None else [found, found + 1]
        if part is None:
            edits = [(index, delta) for index in likely if (delta := _inner(base[index], item, depth))]
            if edits:
                found, delta = min(edits, key=lambda edit: len(repr(edit)))
                part = {"at": found, "delta": delta}
        following, skipped = (following, skipped + 1) if found is None else (found + 1, 0)
        yield part or {"new": [item]}


def _text_parts(base: str, value: str) -> Iterator[Part]:
    done = place = following = 0  # in `value`, what has its parts and where to look next; in `base`, the last match
    for _ in range(_MAX_SEARCHES):
        if len(probe := value[place : place + _MIN_CHARACTERS]) < _MIN_CHARACTERS:
            break
        if (found := base.find(probe, following)) < 0 and (found := base.find(probe)) < 0:
            place += max(_MIN_CHARACTERS, (place - done) // 4)
            continue
        back = _common_start(base[max(0, found - place + done) : found][::-1], value[done:place][::-1])
        if place - back > done:
            yield {"new": value[done : place - back]}
        length = _common_start(base[found:], value[place:])
        yield [found - back, following := found + length]
        done = place = place + length
    if done < len(value):
        yield {"new": value[done:]}


def _common_start(a: str, b: str) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low
