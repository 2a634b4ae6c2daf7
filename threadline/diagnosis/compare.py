"""Comparing two sessions, or a session and its fork."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import deepcopy
from difflib import SequenceMatcher
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Any, Literal

from threadline.diagnosis.excerpts import texts
from threadline.diagnosis.transcript import Kind, Line, Transcript
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Record, Status, Usage
from threadline.journal.values import as_text, fingerprint
from threadline.logic import views
from threadline.logic.hosting import OTHER_VALUES
from threadline.logic.programs import files
from threadline.logic.state import State

if TYPE_CHECKING:  # a workflow may import this module's types, and its sandbox refuses the client
    from threadline.api.client import Client

__all__ = ["Comparison", "Item", "compare"]

_MAX_TEXT = 4000  # characters, where there is no difference to be seen
_MAX_WORK = 2_000_000  # pairs of equal lines. Past it, the commonest lines don't anchor an alignment.
_COUNTED = {"call": "{}", "step": "{}", "once": "{}", "item": "items of {}", "undo": "undo {}"}

Pair = tuple[int | None, int | None]
Replaced = dict[tuple[int, str], Any]  # what edits replaced, by checkpoint and field


class Item(Record):
    """One thing that a session did, such as a message, a call, a result, a decision or a change."""

    kind: Kind
    """What sort of thing, such as "user", "call", "result", "decision" or "change"."""
    name: str
    """The tool, step or field that it is about."""
    text: str
    """Its content: whole in a row that differs, and elsewhere its start, if it is long."""
    checkpoint: str
    """The checkpoint that holds it."""
    place: str = ""
    """The subgraph or item, as in "pay_all[17]/kyc"."""
    replaces: str | None = None
    """For an edit, the value before it."""


class Row(Record):
    """What the two sessions did at one point. A side is None where only the other did something."""

    left: Item | None
    """What session `a` did."""
    right: Item | None
    """What session `b` did."""
    same: bool
    """Whether the two match."""

    @property
    def is_pair(self) -> bool:
        """Whether both sides did the same kind of thing, so that their texts can be held against each other."""
        return bool(self.left and self.right and self.left.kind == self.right.kind)


class StateDifference(Record):
    """A field whose last value differs between the two sessions."""

    field: str
    """The field's name."""
    left: Any
    """Its value in session `a`. None if that has no such field."""
    right: Any
    """Its value in session `b`."""
    absent: Literal["left", "right"] | None = None
    """The side that has no such field, which tells it from one whose value is None."""

    def texts(self) -> tuple[str, str]:
        """Both values as a reader is shown them."""
        left, right = texts(self.left, self.right)
        return (
            "(no such field)" if self.absent == "left" else left,
            "(no such field)" if self.absent == "right" else right,
        )


class Side(Record):
    """One session's totals."""

    id: str
    """The session's id."""
    program: str
    """Its program's name."""
    version: str
    """The version of its program's definition."""
    status: Status
    """Its status."""
    calls: dict[str, int]
    """How many calls it made, by tool, graph step or `ctx.once` call, and as "items of NAME" and "undo NAME"."""
    usage: Usage
    """Its tokens, a fork's shared past included."""
    cost: float | None
    """In US dollars. None if a price is unknown."""
    labels: dict[str, str] = {}
    """Its labels."""


class Comparison(Record):
    """Two sessions, aligned row by row."""

    a: str
    """The left session's id."""
    b: str
    """The right session's id."""
    rows: list[Row]
    """What they did, in order."""
    divergence: int | None
    """The index of the first row that differs, if one does."""
    state: list[StateDifference]
    """The fields whose last values differ."""
    left: Side
    """The totals of `a`."""
    right: Side
    """The totals of `b`."""


async def compare(client: "Client", a: str, b: str) -> Comparison:
    """Align what two sessions did. It needs neither a worker nor the server.

    Args:
        client: Reads the store.
        a: One session's id.
        b: The other's.
    """
    left, right = await client.session(a).checkpoints(), await client.session(b).checkpoints()
    return await asyncio.to_thread(compare_journals, a, left, b, right)


def compare_journals(a: str, left: Sequence[Checkpoint], b: str, right: Sequence[Checkpoint]) -> Comparison:
    """The same for two journals that have been read already."""
    lines = Transcript(left).lines(), Transcript(right).lines()
    keys = [[((line.place, line.kind), line.name, fingerprint(line.value)) for line in side] for side in lines]
    replaced: tuple[Replaced, Replaced] = {}, {}
    first, first_state = _side(a, _fold(left, lines[0], replaced[0]), left, lines[0])
    second, second_state = _side(b, _fold(right, lines[1], replaced[1]), right, lines[1])
    rows = [
        Row(left=_short_item(lines[0][i], replaced[0]), right=_short_item(lines[1][j], replaced[1]), same=True)
        if i is not None and j is not None and keys[0][i] == keys[1][j]
        else _difference(None if i is None else lines[0][i], None if j is None else lines[1][j], replaced)
        for (start, other), (end, other_end) in pairwise(_anchors(*lines))
        for i, j in _moved(_align(keys[0][start:end], keys[1][other:other_end]), start, other)
    ]
    return Comparison(
        a=a,
        b=b,
        rows=rows,
        divergence=next((index for index, row in enumerate(rows) if not row.same), None),
        state=[
            StateDifference(
                field=name,
                left=first_state.get(name),
                right=second_state.get(name),
                absent="left" if name not in first_state else "right" if name not in second_state else None,
            )
            for name in first_state | second_state
            if fingerprint(first_state.get(name, ())) != fingerprint(second_state.get(name, ()))
            or (name in first_state) != (name in second_state)
        ],
        left=first,
        right=second,
    )


def item(line: Line) -> Item:
    """A transcript's line as a reader is shown it."""
    return _short_item(line, {})


def _short_item(line: Line, replaced: Replaced) -> Item:
    op, value = _content(line)
    before = _before(line, replaced)
    return _item(line, _cut(op + as_text(value)), before and _cut(before))


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}… [{len(text) - _MAX_TEXT} more characters]"


def _item(line: Line, text: str, replaces: str | None) -> Item:
    seq = str(line.checkpoint)
    return Item(kind=line.kind, name=line.name, text=text, checkpoint=seq, place=line.place, replaces=replaces)


def _before(line: Line, replaced: Replaced) -> str | None:
    """What an edit replaced, written as the edit is."""
    if line.kind != "edit" or "set" not in line.value or (key := (line.checkpoint, line.name)) not in replaced:
        return None
    return f"set {texts(line.value['set'], replaced[key])[1]}"


def _content(line: Line) -> tuple[str, Any]:
    """For a change, how it was made. Then the value."""
    if line.kind in ("change", "edit"):
        ((op, value),) = line.value.items()
        return f"{op} ", value
    return "", "" if line.value is None and line.kind == "call" else line.value


def _difference(left: Line | None, right: Line | None, replaced: tuple[Replaced, Replaced]) -> Row:
    (first_op, first), (second_op, second) = (_content(line) if line else ("", "") for line in (left, right))
    first, second = texts(first, second)
    return Row(
        left=_item(left, first_op + first, _before(left, replaced[0])) if left else None,
        right=_item(right, second_op + second, _before(right, replaced[1])) if right else None,
        same=False,
    )


def _fold(checkpoints: Sequence[Checkpoint], lines: Sequence[Line], replaced: Replaced) -> State:
    """The last state. On the way it notes what each edit replaced."""
    state, edited = State(), defaultdict[int, list[str]](list)
    for line in (line for line in lines if line.kind == "edit" and not line.place):
        edited[line.checkpoint].append(line.name)
    for checkpoint in checkpoints:
        if names := edited.get(checkpoint.seq):
            values = state.values if state.kind == "graph" else views.values(state) | {"agent": state.agent}
            for name in values.keys() & set(names):
                replaced[checkpoint.seq, name] = deepcopy(files.abridged(values[name]))
        state.add(checkpoint)
    return state


def _side(
    id: str, state: State, checkpoints: Sequence[Checkpoint], lines: Sequence[Line]
) -> tuple[Side, dict[str, Any]]:
    usage = Usage()
    for entry in (entry for checkpoint in checkpoints for entry in checkpoint.entries):
        if spent := getattr(getattr(entry, "reply", None) or getattr(entry, "fault", None), "usage", None):
            usage += spent
    values = views.values(state)
    if state.kind == "agent":  # the rows are its messages
        hosted = {OTHER_VALUES: values[OTHER_VALUES]} if OTHER_VALUES in values else {}
        values = {"context": values.get("context", {}), "reply": state.reply, "output": state.output} | hosted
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
        labels=state.labels,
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
