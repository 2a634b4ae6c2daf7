"""Comparing two sessions, or a session and its fork."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Any

from threadline.diagnosis.transcript import Kind, Line, Transcript
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Record, Status, Usage
from threadline.journal.values import as_text, fingerprint
from threadline.logic import views
from threadline.logic.state import fold

if TYPE_CHECKING:  # a workflow may import this module's types, and its sandbox refuses the client
    from threadline.api.client import Client

__all__ = ["Comparison", "Item", "compare"]

_MAX_TEXT = 4000
_MAX_WORK = 2_000_000  # pairs of equal lines. Past it, the commonest lines don't anchor an alignment.
_COUNTED = {"call": "{}", "step": "{}", "once": "{}", "item": "items of {}", "undo": "undo {}"}

Pair = tuple[int | None, int | None]


class Item(Record):
    """One thing that a session did, such as a message, a call, a result, a decision or a change."""

    kind: Kind
    name: str
    text: str  # its start, if it is long
    checkpoint: str
    place: str = ""  # the subgraph or item, as in "pay_all[17]/kyc"


class Row(Record):
    """What the two sessions did at one point. A side is None where only the other did something."""

    left: Item | None
    right: Item | None
    same: bool


class StateDifference(Record):
    """A field whose last value differs between the two sessions."""

    field: str
    left: Any  # None where that side has no such field
    right: Any


class Side(Record):
    """One session's totals."""

    id: str
    program: str
    version: str
    status: Status
    calls: dict[str, int]  # by tool, graph step or `ctx.once` call, and as "items of NAME" and "undo NAME"
    usage: Usage  # a fork's shared past included
    cost: float | None


class Comparison(Record):
    """Two sessions, aligned row by row."""

    a: str
    b: str
    rows: list[Row]
    divergence: int | None  # the first row that differs
    state: list[StateDifference]
    left: Side
    right: Side


async def compare(client: "Client", a: str, b: str) -> Comparison:
    """Align what two sessions did. It needs neither a worker nor the server."""
    left, right = await client.session(a).checkpoints(), await client.session(b).checkpoints()
    return await asyncio.to_thread(compare_journals, a, left, b, right)


def compare_journals(a: str, left: Sequence[Checkpoint], b: str, right: Sequence[Checkpoint]) -> Comparison:
    """The same for two journals that have been read already."""
    lines = Transcript(left).lines(), Transcript(right).lines()
    keys = [[((line.place, line.kind), line.name, fingerprint(line.value)) for line in side] for side in lines]
    rows = [
        Row(
            left=None if i is None else item(lines[0][i]),
            right=None if j is None else item(lines[1][j]),
            same=i is not None and j is not None and keys[0][i] == keys[1][j],
        )
        for (start, other), (end, other_end) in pairwise(_anchors(*lines))
        for i, j in _moved(_align(keys[0][start:end], keys[1][other:other_end]), start, other)
    ]
    (first, first_state), (second, second_state) = _side(a, left, lines[0]), _side(b, right, lines[1])
    return Comparison(
        a=a,
        b=b,
        rows=rows,
        divergence=next((index for index, row in enumerate(rows) if not row.same), None),
        state=[
            StateDifference(field=name, left=first_state.get(name), right=second_state.get(name))
            for name in first_state | second_state
            if fingerprint(first_state.get(name, ())) != fingerprint(second_state.get(name, ()))
            or (name in first_state) != (name in second_state)
        ],
        left=first,
        right=second,
    )


def item(line: Line) -> Item:
    """A transcript's line as a reader is shown it."""
    if line.kind in ("change", "edit"):
        ((op, value),) = line.value.items()
        text = f"{op} {as_text(value)}"
    else:
        text = "" if line.value is None and line.kind == "call" else as_text(line.value)
    if len(text) > _MAX_TEXT:
        text = f"{text[:_MAX_TEXT]}… [{len(text) - _MAX_TEXT} more characters]"
    return Item(kind=line.kind, name=line.name, text=text, checkpoint=str(line.checkpoint), place=line.place)


def _side(id: str, checkpoints: Sequence[Checkpoint], lines: Sequence[Line]) -> tuple[Side, dict[str, Any]]:
    state = fold(checkpoints)
    usage = Usage()
    for entry in (entry for checkpoint in checkpoints for entry in checkpoint.entries):
        if spent := getattr(getattr(entry, "reply", None) or getattr(entry, "fault", None), "usage", None):
            usage += spent
    values = views.values(state)
    if state.kind == "agent":  # the rows are its messages
        values = {"context": values.get("context", {}), "reply": state.reply, "output": state.output}
        values |= {} if state.agent == state.program else {"agent": state.agent}
    calls = Counter(_COUNTED[line.kind].format(line.name) for line in lines if line.kind in _COUNTED)
    side = Side(
        id=id,
        program=state.program,
        version=state.version,
        status=state.status,
        calls=calls,
        usage=usage,
        cost=usage.cost,
    )
    return side, values


def _anchors(left: Sequence[Line], right: Sequence[Line]) -> list[tuple[int, int]]:
    """The two ends, and where an item begins on both sides. Aligning item by item keeps a large map's cost linear."""
    theirs: dict[str, deque[int]] = defaultdict(deque)
    for j, line in enumerate(right):
        if line.kind == "item":
            theirs[line.place].append(j)
    anchors = [(0, 0)]
    for i, line in enumerate(left):
        if line.kind == "item" and theirs[line.place] and (j := theirs[line.place].popleft()) > anchors[-1][1]:
            anchors.append((i, j))
    return [*anchors, (len(left), len(right))]


def _moved(pairs: Iterable[Pair], i: int, j: int) -> Iterator[Pair]:
    return ((None if x is None else i + x, None if y is None else j + y) for x, y in pairs)


def _align(a: Sequence[tuple[Hashable, ...]], b: Sequence[tuple[Hashable, ...]]) -> Iterator[Pair]:
    """Equal keys are paired first. Between those, keys that are equal without their last part, and so on."""
    start = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    yield from ((i, i) for i in range(start))
    counts = Counter(b[start:])
    crowded = sum(counts[key] for key in a[start:]) > _MAX_WORK
    for tag, *bounds in SequenceMatcher(None, a[start:], b[start:], autojunk=crowded).get_opcodes():
        i, i_end, j, j_end = (start + bound for bound in bounds)
        if tag == "replace" and len(a[i]) > 1:
            yield from _moved(_align([key[:-1] for key in a[i:i_end]], [key[:-1] for key in b[j:j_end]]), i, j)
        else:
            yield from zip_longest(range(i, i_end), range(j, j_end))
