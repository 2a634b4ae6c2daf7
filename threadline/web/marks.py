"""Two texts side by side, with what differs marked and long equal stretches folded."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from threadline.diagnosis.compare import Row
from threadline.diagnosis.excerpts import Stretch, shared_start, stretches, visible

_AROUND = 100  # equal characters on each side of a difference
_MAX_MARKED = 4000  # characters of one difference
_MAX_STRETCHES = 200


class Piece(NamedTuple):
    kind: Literal["same", "differs", "fold"]
    text: str = ""
    left_out: int = 0  # characters


class Cell(NamedTuple):
    pieces: list[Piece]
    replaces: list[Piece] | None = None  # for an edit


def marked(left: str, right: str, whole: bool) -> tuple[list[Piece], list[Piece]]:
    parts = stretches(left, right)
    return list(_pieces(parts, 0, whole)), list(_pieces(parts, 1, whole))


def equal_start(before: str | None, after: str | None) -> int:
    """How much of two long texts to leave out, so that they are not cut before they differ."""
    if before is None or after is None or max(len(before), len(after)) <= _MAX_MARKED:
        return 0
    same = shared_start(before, after)
    return same - _AROUND if same > 2 * _AROUND else 0


def cells(row: Row, whole: bool) -> list[Cell]:
    """What stands alone is not marked, since all of it differs. An edit is marked against what it replaced."""
    if row.is_pair and row.left and row.right and not row.same:
        return [Cell(pieces) for pieces in marked(row.left.text, row.right.text, whole)]
    found = []
    for item in (row.left, row.right):
        if item and item.replaces is not None and not row.same:
            before, after = marked(item.replaces, item.text, whole)
            found.append(Cell(after, before))
        else:
            found.append(Cell(list(_folded("same", item.text if item else "", whole or row.same, _MAX_MARKED // 2))))
    return found


def _pieces(parts: Sequence[Stretch], side: int, whole: bool) -> Iterator[Piece]:
    most = len(parts) if whole else _MAX_STRETCHES
    for part in parts[:most]:
        if part.differs:
            for piece in _folded("differs", part[side], whole, _MAX_MARKED // 2):
                yield piece._replace(text=visible(piece.text, keep="\n").replace("\n", "↵\n"))
        else:
            yield from _folded("same", part[side], whole, _AROUND)
    if rest := sum(len(part[side]) for part in parts[most:]):
        yield Piece("fold", left_out=rest)


def _folded(kind: Literal["same", "differs"], text: str, whole: bool, half: int) -> Iterator[Piece]:
    if whole or len(text) <= 2 * half + _AROUND:
        yield from [Piece(kind, text)] if text else []
    else:
        yield from (Piece(kind, text[:half]), Piece("fold", left_out=len(text) - 2 * half), Piece(kind, text[-half:]))
