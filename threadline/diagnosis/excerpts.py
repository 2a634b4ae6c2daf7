"""Where two texts differ, so that a reader finds it however long they are."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from threadline.journal.values import as_text, dumps

_WORD = re.compile(r"\w{1,40}|\s+|.", re.DOTALL)
_MAX_WORDS = 1000  # on a side. Matching is quadratic, so past it all between the first and last difference is one.
_MIN_SAME = 4  # characters. Fewer, between two differences, are part of them.


class Stretch(NamedTuple):
    """A part of each text."""

    left: str
    right: str

    @property
    def differs(self) -> bool:
        return self.left != self.right


def texts(left: Any, right: Any) -> tuple[str, str]:
    """Two plain values as texts that differ only where they do: not by the order of keys, but as 1 does from "1"."""
    right = _ordered_like(left, right)
    write = as_text if isinstance(left, str) == isinstance(right, str) or as_text(left) != as_text(right) else dumps
    return write(left), write(right)


def _ordered_like(model: Any, value: Any) -> Any:
    if isinstance(model, dict) and isinstance(value, dict):
        return {key: _ordered_like(model.get(key), value[key]) for key in model | value if key in value}
    if isinstance(model, list) and isinstance(value, list):
        return [*map(_ordered_like, model, value), *value[len(model) :]]
    return value


def stretches(left: str, right: str) -> list[Stretch]:
    """Both texts whole, in parts that are equal and parts that differ, by turns."""
    found: list[Stretch] = []
    for part in _parts(left, right):
        if len(found) > 1 and part.differs and not found[-1].differs and len(found[-1].left) < _MIN_SAME:
            part = _joined(found.pop(), part)
        if found and found[-1].differs == part.differs:
            part = _joined(found.pop(), part)
        found += [part] if any(part) else []
    return found


def _joined(first: Stretch, second: Stretch) -> Stretch:
    return Stretch(first.left + second.left, first.right + second.right)


def _parts(left: str, right: str) -> Iterator[Stretch]:
    start = shared_start(left, right)
    end = shared_start(left[start:][::-1], right[start:][::-1])
    yield Stretch(left[:start], right[:start])
    middle = left[start : len(left) - end], right[start : len(right) - end]
    if max(map(len, middle)) > 40 * _MAX_WORDS:
        yield Stretch(*middle)
    else:
        yield from _matched(*map(_WORD.findall, middle))
    yield Stretch(left[len(left) - end :], right[len(right) - end :])


def shared_start(left: str, right: str) -> int:
    """How many characters both begin with, short of a word that goes on to differ."""
    same = left[: next((n for n, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), len(right))]
    in_word = re.match(r"\w", left[len(same) :][:1]) or re.match(r"\w", right[len(same) :][:1])
    begun = re.search(r"\w*\Z", same[-20:]) if in_word else None
    return len(same) - (len(begun[0]) if begun else 0)


def _matched(left: Sequence[str], right: Sequence[str]) -> Iterator[Stretch]:
    if max(len(left), len(right)) > _MAX_WORDS:
        yield Stretch("".join(left), "".join(right))
        return
    for _, i, i_end, j, j_end in SequenceMatcher(None, left, right).get_opcodes():
        if i < i_end or j < j_end:
            yield Stretch("".join(left[i:i_end]), "".join(right[j:j_end]))


def visible(text: str, keep: str = "") -> str:
    """With an escape for each character that can't be seen, but those to keep."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else json.dumps(char)[1:-1] for char in text)
