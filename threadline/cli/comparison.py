"""A comparison of two sessions, for a person at a terminal."""

from collections.abc import Iterator, Sequence

from threadline.cli.render import line, table, usage
from threadline.diagnosis.compare import Comparison, Item, Row
from threadline.diagnosis.excerpts import Stretch, stretches, visible
from threadline.journal.values import brief
from threadline.logic.labels import written
from threadline.logic.words import plural

_CONTEXT = 2  # equal rows on each side of a difference
_MAX_ROWS = 40
_WIDTH = 160  # of a text that is shown whole, and of one difference in a longer one
_AROUND = 40  # equal characters on each side of that
_MAX_STRETCHES = 8


def comparison(compared: Comparison, everything: bool) -> None:
    _Printer(compared, everything).print()


class _Printer:
    """With `everything`, every row and the whole of each text that differs."""

    def __init__(self, compared: Comparison, everything: bool) -> None:
        self._compared, self._everything = compared, everything
        self._has_cut = False

    def print(self) -> None:
        self._heading()
        self._rows()
        self._totals()
        if self._has_cut:
            line(("Long texts are cut to where they differ. For the whole, add --all", "dim"))

    def _heading(self) -> None:
        compared = self._compared
        rows, first = compared.rows, compared.divergence
        if unseen := [side.id for side in (compared.left, compared.right) if not side.program]:
            line(f"No worker has taken {' or '.join(unseen)} in yet, so there is nothing to compare.")
            return
        if first is None:
            labels = "" if compared.left.labels == compared.right.labels else " Their labels differ."
            line(f"{compared.a} and {compared.b} did the same, in {plural(len(rows), 'row')}.{labels}")
            return
        sides = ((compared.a, rows[first].left), (compared.b, rows[first].right))
        where = " and ".join(f"checkpoint {item.checkpoint} of {id}" for id, item in sides if item)
        where += next((f", in {item.place}" for _, item in sides if item and item.place), "")
        line((f"First divergence, after {plural(first, 'equal row')}: ", "bold"), where)
        line((f"- {compared.a}", "red"), "  ", (f"+ {compared.b}", "green"))

    def _rows(self) -> None:
        rows, everything = self._compared.rows, self._everything
        near = {i + step for i, row in enumerate(rows) if not row.same for step in range(-_CONTEXT, _CONTEXT + 1)}
        wanted = [index for index in range(len(rows)) if everything or index in near]
        shown = wanted if everything else wanted[:_MAX_ROWS]
        for index in shown:
            if index and not everything and index - 1 not in near:
                line(("  ⋮", "dim"))
            self._row(rows[index])
        if len(shown) < len(wanted):
            line((f"  {plural(len(wanted) - len(shown), 'more row')}: add --all", "dim"))

    def _row(self, row: Row) -> None:
        if row.same and row.left:
            _item(" ", row.left, brief(row.left.text, _WIDTH), "dim")
            return
        pair = row.is_pair and row.left and row.right and self._excerpts(row.left.text, row.right.text)
        for side, (sign, item, style) in enumerate((("-", row.left, "red"), ("+", row.right, "green"))):
            if item and pair:
                _item(sign, item, pair[side], style)
            elif item:
                before, text = self._excerpts(item.replaces or "", item.text)
                _item(sign, item, text if item.replaces is None else f"{text}  (was: {before})", style)

    def _totals(self) -> None:
        left, right = self._compared.left, self._compared.right
        totals = [(f"state: {found.field}", *self._excerpts(*found.texts())) for found in self._compared.state]
        totals += [
            (f"calls: {brief(name)}", str(left.calls.get(name, 0)), str(right.calls.get(name, 0)))
            for name in left.calls | right.calls
        ]
        if left.labels != right.labels:
            totals.append(("labels", written(left.labels) or "none", written(right.labels) or "none"))
        if left.program != right.program:
            totals.append(("program", left.program, right.program))
        totals += [("status", left.status, right.status), ("version", left.version, right.version)]
        line()
        table(("", left.id, right.id), [*totals, ("usage", usage(left.usage), usage(right.usage))], "")

    def _excerpts(self, left: str, right: str) -> tuple[str, str]:
        if not self._everything and max(len(left), len(right)) > _WIDTH:
            parts = stretches(left, right)
            shown = "".join(_cut(parts, 0)), "".join(_cut(parts, 1))
            self._has_cut |= shown != (left, right)
            left, right = shown
        # A space at the end would not be seen.
        return visible(left) + "␣" * left.endswith(" "), visible(right) + "␣" * right.endswith(" ")


def _cut(parts: Sequence[Stretch], side: int) -> Iterator[str]:
    for index, part in enumerate(parts[:_MAX_STRETCHES]):
        text, half = part[side], _WIDTH // 2 if part.differs else _AROUND
        head = text[:half] if index or part.differs else ""
        tail = text[-half:] if index < len(parts) - 1 or part.differs else ""
        yield text if len(text) <= 2 * half else f"{head}…{tail}"
    yield "…" if len(parts) > _MAX_STRETCHES else ""


def _item(sign: str, item: Item, text: str, style: str) -> None:
    name = "" if item.kind == "user" else f" {brief(item.name)}"
    place = item.place and f"{item.place}  "
    line((f"{sign} {item.checkpoint:>3}  {place}{item.kind}{name}  {text}".rstrip(), style))
